/*
 * The bounded queue between a session's workers and its writer, and the protocol of rounds. A round
 * is exactly the samples of all CPUs between two cut times.
 *
 *   writer: queue_cut(), wake the workers, wait until queue_take_round() gives the round, store it,
 *           queue_release_round()
 *   worker: queue_round_limits(); store the samples before its limit, pushing batches; once all
 * before a pending cut are in, queue_finish_round()
 *
 * Limits and cuts read the clock under one lock, so no worker is ever past a cut that it has not
 * been told of. Nobody waits for the disk but the writer, and nothing else holds a round beyond the
 * deadline that comes with its cut.
 */
#pragma once

#include "perfdata/chunk.h"
#include "sampling/batch.h"

#define GAP_CAUSES (GAP_MULTIPLEXED + 1)

struct round_gap {
    enum gap_cause cause;
    uint32_t cpu;
    uint64_t start_ns, end_ns, lost;
};

struct round {
    uint64_t start_ns, end_ns;
    uint64_t deadline_ns; /* for the writer to fill in: it waits for no name beyond this */
    struct batch *batches, *last_batch;
    size_t bytes;        /* of memory */
    size_t chunks_bytes; /* of disk */
    ARRAY(struct round_gap) gaps;
};

/* A worker's place in the sequence of rounds. */
struct queue_position {
    uint64_t round, start_ns;
};

struct round_limits {
    uint64_t limit_ns;    /* take no sample from this time on */
    uint64_t cut_ns;      /* where the worker's round ends, or TIME_NEVER */
    uint64_t deadline_ns; /* from then on, no sample from before the cut may wait */
    bool is_last;         /* round */
};

struct queue;

/* WRITER_DOORBELL is borrowed. It rings when a round is complete, or large. */
struct queue *queue_new(uint32_t cpus, int writer_doorbell);
void queue_free(struct queue *queue);

/* For the writer, between rounds. */
struct queue_position queue_add_worker(struct queue *queue);
void queue_remove_worker(struct queue *queue);

/* While it is empty and its only worker has not begun: the first round starts now instead. */
struct queue_position queue_restart(struct queue *queue);

struct round_limits queue_round_limits(struct queue *queue, const struct queue_position *position);

/* Takes over the batch. If it does not fit, its samples become a gap. */
void queue_push(struct queue *queue, const struct queue_position *position, struct batch *batch);
void queue_push_gap(struct queue *queue, const struct queue_position *position,
                    struct round_gap gap);
void queue_finish_round(struct queue *queue, struct queue_position *position);

uint64_t queue_round_start(struct queue *queue);

/* The round counts as large once its chunks take this much disk, or it takes much memory. */
void queue_set_disk_space(struct queue *queue, uint64_t bytes);
bool queue_round_is_large(struct queue *queue);

void queue_cut(struct queue *queue, bool is_last, uint64_t deadline_ns);

/* False until every worker has finished the round. */
bool queue_take_round(struct queue *queue, struct round *ret);
void queue_release_round(struct queue *queue, struct round *round);

/* Adds the samples lost so far to LOST_BY_CAUSE. Any thread. */
void queue_count_lost(struct queue *queue, uint64_t lost_by_cause[GAP_CAUSES]);

/* The bytes that the queue of so many workers may hold. */
uint64_t queue_capacity(uint32_t cpus);
