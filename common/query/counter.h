/*
 * The inner loop of a query. A counter parses samples, filters them, finds their frames, and adds
 * them to a partial profile, which it hands to the builder when that is full. One for each thread.
 */
#pragma once

#include "input/chain.h"
#include "query/builder.h"
#include "query/duplicates.h"
#include "query/exposure.h"
#include "query/wait_claims.h"
#include "store/wait_ends.h"

/* All is borrowed. */
struct scan_task {
    const struct selection *selection;
    const struct plan *plan;
    unsigned dimensions;
    struct profile *profile; /* has its buckets, and gets the gaps that damage or expiry leaves */
    struct pool *pool;
    struct problems *problems;
    struct unwind_tables *unwind_tables;
    struct exposure *exposure;
    struct event_set *event_set;
    struct builder *builder;
};

/* What the counters of one scan share. */
struct counting {
    const struct scan_task *task;
    struct duplicates duplicates;
    struct wait_claims wait_claims;
    struct wait_ends late_ends; /* of the waits that went on past a segment */
    size_t partial_max_bytes;
};

/* An open file. Counters only read it. */
struct counted_file {
    const struct planned_file *planned;
    const struct source *source;
    struct event_use *events;
    const struct host_labels *host;
    const char *session; /* pooled; "" for a file of perf's */
    struct wait_ends wait_ends;
};

struct counter;

/* COUNTING is borrowed. */
struct counter *counter_new(struct counting *counting);
void counter_free(struct counter *counter);
DEFINE_CLEANUP(struct counter *, counter_free)

/* FILE is borrowed until the second call. */
void counter_begin_file(struct counter *counter, const struct counted_file *file);
void counter_end_file(struct counter *counter);

/*
 * A malformed sample is left out, and gives a failure after the others have been counted.
 * SAMPLES_BEFORE stands in for the time, in a file that has none.
 */
int counter_add_records(struct counter *counter, struct cursor records, uint64_t samples_before);

/* For an archive: reads the block that holds CHUNK, whose chunks can then be added. */
int counter_begin_block(struct counter *counter, const struct segment_chunk *chunk);
int counter_add_chunk(struct counter *counter, const struct segment_chunk *chunk);

/* Counts the chunks that were added. It must come before the next block, or the file's end. */
void counter_flush_block(struct counter *counter);

/* After each batch of samples. A failure is the builder's, and ends the scan. */
int counter_catch_up(struct counter *counter);

/* Hands all that was counted to the builder. */
int counter_hand_over(struct counter *counter);

void counter_add_to_coverage(const struct counter *counter, struct coverage *coverage);
