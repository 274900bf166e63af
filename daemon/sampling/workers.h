/* A session's workers: one for each of its CPUs that has been online. */
#pragma once

#include "sampling/worker.h"

struct workers {
    struct worker_setup setup;
    struct cpuset cpus; /* that have a worker */
    uint64_t cpu_changes;
    bool lacks_worker;
    pthread_mutex_t lock; /* lets other threads read the list */
    ARRAY(struct worker *) workers;
};

/* These are for the session's writer, between rounds, or for its owner while there is no writer. */
int workers_start(struct workers *workers, const struct worker_setup *setup);
void workers_done(struct workers *workers);
void workers_follow_cpus(struct workers *workers);

void workers_wake(struct workers *workers);

struct workers_status {
    uint32_t cpus;      /* being sampled */
    uint64_t ring_size; /* the smallest */
    uint64_t bytes_transferred, halted_samples, throttles;
};

/* Any thread. */
struct workers_status workers_status(struct workers *workers);
