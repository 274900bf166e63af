/* Reading what a trigger watches. The files are the kernel's, so nothing blocks. Any thread. */
#pragma once

#include "triggers/rule.h"

/* Two counters of one unit that only grow: the time that was busy or stalled, and all time. */
struct gauge_reading {
    uint64_t part, whole;
};

int gauge_read(enum trigger_source source, struct gauge_reading *ret);

/* TEXT is the beginning of the source's file, read at NOW_NS. False if it makes no sense. */
bool gauge_parse(enum trigger_source source, const char *text, uint64_t now_ns,
                 struct gauge_reading *ret);
