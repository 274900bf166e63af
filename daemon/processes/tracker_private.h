/* Shared by tracker.c, which applies records, and upkeep.c, which is the tracker's thread. */
#pragma once

#include "kernel/host_watch.h"
#include "kernel/side_band.h"
#include "processes/tracker.h"

/* Locks are taken in the order of these groups. */
struct tracker {
    struct binaries *binaries;
    pthread_t thread;
    bool started;
    int epoll_fd, doorbell;
    atomic_bool stopping, check_cpus, wants_scan;
    _Atomic uint64_t caught_up_ns, cpu_changes, scans, due_ns;

    pthread_mutex_t drain_lock;
    struct side_band band;
    struct host_watch host; /* its clock half belongs to the thread */

    pthread_rwlock_t world_lock;
    struct world world;

    pthread_mutex_t readers_lock;
    ARRAY(struct tracker_reader *) readers;
};

static inline pthread_rwlock_t *world_lock_for_writing(struct tracker *tracker)
{
    pthread_rwlock_wrlock(&tracker->world_lock);
    return &tracker->world_lock;
}
DEFINE_CLEANUP(pthread_rwlock_t *, pthread_rwlock_unlock)

/* Holds the write lock to the end of the enclosing block. */
#define SCOPED_WORLD_WRITE(tracker)                                                             \
    __attribute__((unused)) _cleanup_(pthread_rwlock_unlockp) pthread_rwlock_t *scoped_write_ = \
        world_lock_for_writing(tracker)

void tracker_wake_readers(struct tracker *tracker);

/* The time that every reader has passed. */
uint64_t tracker_horizon(struct tracker *tracker);

void *upkeep_run(void *tracker);
