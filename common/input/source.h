/*
 * One file, opened, with all its context read: ready for its samples to be looked up in any order.
 * It does not change once it is open, so any number of threads may use it.
 */
#pragma once

#include "base/progress.h"
#include "input/problems.h"
#include "input/process_history.h"
#include "segment/segment.h"
#include "unwind/arch.h"

/* All are borrowed, and outlive the source. */
struct source_environment {
    struct pool *pool;
    struct problems *problems;
    struct progress *progress; /* of reading a file without an index; may be NULL */
};

struct source {
    char *name; /* for messages */
    uint64_t size;
    /* A file of ours has only the first, and one of perf's the second. A converted one has both. */
    struct segment *segment;
    struct recording *recording;
    bool is_indexed; /* samples are read by the segment's index, not from a stream */

    const struct events *events;
    struct events stored_events;
    /* If not, the history's times count samples: the first sample is at 1. */
    bool is_timed;
    struct process_history *history;
    struct labels labels; /* with "host" */

    struct span span;
    /* Only with a recording. */
    struct span life; /* the span, widened to its context: a program may sleep before it samples */
    struct gaps gaps;
    bool clock_estimated;
};

/* FD, a regular file or a `--threads` folder, is borrowed for the call. */
int source_open(int fd, const char *name, const struct source_environment *environment,
                struct source **ret);

/* Takes over SEGMENT, also on failure. */
int source_from_segment(struct segment *segment, const char *name,
                        const struct source_environment *environment, struct source **ret);
void source_free(struct source *source);
DEFINE_CLEANUP(struct source *, source_free)

/*
 * False for what is read like a file of perf's: a conversion, or an uncompressed snapshot that has
 * lost its index, since bare records have no chunk headers to rebuild it from.
 */
bool source_is_stored(const struct segment *segment);

/* What a sample chunk that cannot be read leaves. */
struct gap source_damage_gap(const struct source *source, const struct segment_chunk *chunk);

/* The architecture of the registers in the samples of ATTR. */
enum unwind_arch source_arch(const struct source *source, const struct perf_event_attr *attr);

/* Whether the unwinder knows the machine that it was recorded on. */
bool source_can_be_unwound(const struct source *source);

bool event_is_clock(const struct perf_event_attr *attr);

/*
 * The time between the samples of a clock, and 0 for any other event. Even cycles are no measure of
 * time: the kernel meets a frequency only on average, and over idle time too.
 */
uint64_t clock_period_ns(const struct perf_event_attr *attr);
