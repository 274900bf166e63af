/*
 * The thread "ring/CPU": drains one CPU's ring, unwinds, compresses, and hands batches to the
 * queue. It sleeps until the ring passes the flush size or a round ends, never waits for a file or
 * the disk, and is not pinned: a real-time task would starve it, and isolated CPUs must stay quiet.
 */
#pragma once

#include "processes/tracker.h"
#include "sampling/plan.h"
#include "sampling/queue.h"

/* A sample waits for its binaries this long, or until its round is due; then it is stored cut. */
#define SAMPLE_WAIT_MAX_NS (8 * NS_PER_SEC)

/* All is borrowed. */
struct worker_setup {
    const struct capture_plan *plan;
    struct tracker *tracker;
    struct queue *queue;
};

struct worker;

/*
 * Between rounds. The event runs on return; -ENODEV if the CPU is offline. For a CPU that has come
 * online since the round began, IS_LATE puts the time until now on record as a gap.
 */
int worker_start(const struct worker_setup *setup, uint32_t cpu, bool is_late, struct worker **ret);

/* What it has not handed in is lost, so end the last round first. */
void worker_free(struct worker *worker);

/* The rest is for any thread. */

void worker_wake(struct worker *worker);

struct worker_status {
    uint64_t ring_size; /* 0 while the CPU is offline */
    uint64_t bytes_transferred, halted_samples, throttles;
};

struct worker_status worker_status(const struct worker *worker);
