/*
 * The worker of a session's wait stream: one thread, "waits". It drains the wait probe, has the
 * samples encoded like any others, and hands batches to a queue of its own. Before it finishes a
 * round, it scans for the waits that go on. The calls are for the session's writer, or for its
 * owner while there is no writer.
 */
#pragma once

#include "kernel/wait_probe.h"
#include "sampling/workers.h"

/* The most that a wait worker and its probe take, beside the queue. */
#define WAIT_WORKER_BYTES (12 * MiB)

struct wait_worker;

/* Waits are timed on return. A failure says what this host lacks. */
int wait_worker_start(const struct worker_setup *setup, struct wait_worker **ret);

/* What it has not handed in is lost, so end the last round first. */
void wait_worker_free(struct wait_worker *worker);
DEFINE_CLEANUP(struct wait_worker *, wait_worker_free)

enum wait_cut {
    WAIT_CUT_ROUTINE,
    WAIT_CUT_FOR_READER, /* so idle waits are brought up to date too */
    WAIT_CUT_SEALING,    /* and no later piece reaches back before it */
};

/* Cuts the round of the worker's queue. */
void wait_worker_cut(struct wait_worker *worker, enum wait_cut cut, bool is_last,
                     uint64_t deadline_ns);

/* After a failure of the disk: the next segment begins no earlier than TIME_NS. */
void wait_worker_begin_segment(struct wait_worker *worker, uint64_t time_ns);

/* Long waits a second that are all kept. Any thread, as is the next. */
uint32_t wait_worker_rate(const struct wait_worker *worker);
struct wait_probe_counts wait_worker_counts(struct wait_worker *worker);
