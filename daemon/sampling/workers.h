/* A session's workers: one for each of its CPUs that has been online. */
#pragma once

#include "sampling/worker.h"

struct crew {
    struct worker_setup setup;
    struct cpuset cpus; /* that have a worker */
    uint64_t cpu_changes;
    bool lacks_worker;
    pthread_mutex_t lock; /* lets other threads read the list */
    ARRAY(struct worker *) workers;
};

/* These are for the session's writer, between rounds, or for its owner while there is no writer. */
int crew_start(struct crew *crew, const struct worker_setup *setup);
void crew_done(struct crew *crew);
void crew_follow_cpus(struct crew *crew);

void crew_wake(struct crew *crew);

struct crew_status {
    uint32_t cpus;      /* being sampled */
    uint64_t ring_size; /* the smallest */
    uint64_t bytes_transferred, halted_samples, throttles;
};

/* Any thread. */
struct crew_status crew_status(struct crew *crew);
