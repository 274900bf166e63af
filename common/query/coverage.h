/* Works out the times that a profile covers. For the thread that runs the query. */
#pragma once

#include "input/event_set.h"
#include "query/exposure.h"

/* When at least one of some files was recording. All zeros is empty. */
struct recorded_time {
    struct wall_ranges ranges;
    /* Of the run of files with the latest origin. */
    uint64_t origin, reach_ns, elapsed_ns;
};

/* Leaves it empty. */
void recorded_time_done(struct recorded_time *time);

/* In the plan's order. */
void recorded_time_add(struct recorded_time *time, const struct planned_file *file);
void recorded_time_seal(struct recorded_time *time);
uint64_t recorded_time_total(const struct recorded_time *time);

/* Before the scan: the window, and the gaps that are known. */
void coverage_begin(struct coverage *coverage, const struct plan *plan);

/* After it: only files that were read, and have the event that is shown, count as recorded. */
void coverage_finish(struct coverage *coverage, const struct plan *plan,
                     const struct event_set *event_set, const struct exposure *exposure,
                     uint32_t event);
