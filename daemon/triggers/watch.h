/*
 * Reads what a trigger watches, and decides when it has been above the rule's threshold for long
 * enough. The files are the kernel's, so nothing blocks. One thread.
 */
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

/* All zeros has had no reading. */
struct watch {
    struct gauge_reading last;
    uint64_t last_ns;
    uint64_t above_ns; /* how long every step has been above the threshold */
    double share;      /* in the last step */
    bool is_answered;  /* set by the caller: this stretch needs no further incident */
};

/* How often to take a reading. */
uint64_t watch_step_ns(const struct trigger_rule *rule);

/* True if an incident is due. It stays so until is_answered is set or the reading falls. */
bool watch_update(struct watch *watch, const struct trigger_rule *rule,
                  struct gauge_reading reading, uint64_t now_ns);
