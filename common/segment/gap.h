/* Stretches with missing samples, and how they are shown. Any thread. */
#pragma once

#include "base/array.h"
#include "base/json.h"
#include "perfdata/chunk.h"
#include "segment/window.h"

/* Stored in the index. For display use span_wall_start() and span_wall_end(). */
struct gap {
    struct span span;
    uint32_t cause; /* enum gap_cause */
    uint32_t cpu;   /* or CPU_ANY */
    uint64_t lost;  /* samples known to be missing; 0 if nobody could count them */
};
_Static_assert(sizeof(struct gap) == 64, "stored");

/* All zeros is empty. */
struct gaps {
    ARRAY(struct gap) list;
};

void gaps_done(struct gaps *gaps);

/* Adds the part of GAP inside WINDOW, if any. A cut gap keeps its whole count. */
void gaps_add(struct gaps *gaps, const struct gap *gap, const struct window *window);

/* Sorts by time, and joins gaps of one cause and CPU that touch. */
void gaps_merge(struct gaps *gaps);
uint64_t gaps_lost(const struct gaps *gaps);

/* As in JSON: "daemon-down". */
const char *gap_cause_name(enum gap_cause cause);

/* [{"start_us", "end_us", "cause", "lost", and "cpu" if it is about one}] */
json_object *gaps_to_json(const struct gaps *gaps);

/* Sets "start_us" and "end_us". The end is never before the start, whatever the clock did. */
void json_set_period(json_object *object, int64_t start_wall_ns, int64_t end_wall_ns);

/* One line, which the caller frees: "2026-03-01 03:12:00 CET for 4s: queue-full, 12 lost". */
char *gap_describe(const struct gap *gap);

/* Logs a few lines that say what is missing; nothing if there are no gaps. */
void gaps_warn(const struct gaps *gaps);
