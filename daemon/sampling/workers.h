/*
 * A session's workers: one thread, "ring/CPU", for each of its CPUs that has been online. A worker
 * drains its CPU's ring, unwinds, compresses, and hands batches to the queue. It sleeps until the
 * ring passes the flush size or a round ends, never waits for a file or the disk, and is not
 * pinned: a real-time task would starve it, and isolated CPUs must stay quiet.
 */
#pragma once

#include "processes/tracker.h"
#include "sampling/plan.h"
#include "sampling/queue.h"

/* All is borrowed. */
struct worker_setup {
    const struct capture_plan *plan;
    struct tracker *tracker;
    struct queue *queue;
};

struct workers {
    struct worker_setup setup;
    struct cpuset cpus; /* that have a worker */
    uint64_t cpu_changes;
    bool lacks_worker;
    pthread_mutex_t lock; /* lets other threads read the list */
    ARRAY(struct worker *) list;
};

/* These are for the session's writer, between rounds, or for its owner while there is no writer. */
int workers_start(struct workers *workers, const struct worker_setup *setup);
void workers_follow_cpus(struct workers *workers);

/* What they have not handed in is lost, so end the last round first. */
void workers_done(struct workers *workers);

void workers_wake(struct workers *workers);

struct workers_status {
    uint32_t cpus;      /* being sampled */
    uint64_t ring_size; /* the smallest */
    uint64_t bytes_transferred, halted_samples, throttles;
};

/* Any thread. */
struct workers_status workers_status(struct workers *workers);
