/*
 * How much of the time each host and CPU was really observed, and so what a sample stands for.
 *
 * A rate is an amount divided by the time in which it could have been seen. That time differs from
 * host to host, and from CPU to CPU where samples were lost. So each sample is scaled up to the
 * profile's recorded time, after which any rows may be added and divided by that one figure.
 */
#pragma once

#include "query/event_set.h"
#include "query/plan.h"
#include "query/profile.h"

#include <stdatomic.h>

struct exposure;

/*
 * PROFILE has its buckets, and like PLAN is borrowed. With AS_TOTALS, losses are made up for, but a
 * host is not scaled to the time that other hosts recorded.
 */
struct exposure *exposure_new(const struct plan *plan, const struct profile *profile,
                              bool as_totals);
void exposure_free(struct exposure *exposure);
DEFINE_CLEANUP(struct exposure *, exposure_free)

/* For the samples of one file, CPU and bucket. */
struct scale {
    double in_window, in_bucket;
    /* Those that are not NULL count each sample, whether or not it passes the filter. */
    atomic_uint_fast64_t *kept[4];
};

/* Any thread. */
struct scale exposure_scale(const struct exposure *exposure, const struct planned_file *file,
                            uint32_t cpu, uint32_t bucket);

/* What a scan finds unreadable: one gap, or with NULL the whole file. One thread at a time. */
void exposure_note_damage(struct exposure *exposure, const struct planned_file *file,
                          const struct gap *gap);

/* After the first scan: true if it changed the scales, so that the samples must be counted anew. */
bool exposure_revise(struct exposure *exposure);

/* Before the scan: the window, and the gaps that are known. */
void coverage_begin(struct coverage *coverage, const struct plan *plan);

/* After it: only files that were read, and have the event that is shown, count as recorded. */
void coverage_finish(struct coverage *coverage, const struct plan *plan,
                     const struct event_set *event_set, const struct exposure *exposure,
                     uint32_t event);
