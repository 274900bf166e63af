/* Starting threads, locking and waking. */
#pragma once

#include "base/macros.h"

#include <pthread.h>

/* The thread has NAME, a small stack, and all signals blocked. */
int thread_start(pthread_t *ret, const char *name, void *(*run)(void *), void *argument);

static inline pthread_mutex_t *mutex_acquire(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}
DEFINE_CLEANUP(pthread_mutex_t *, pthread_mutex_unlock)

/* Holds the mutex to the end of the enclosing block. */
#define SCOPED_LOCK(mutex)                                                                   \
    __attribute__((unused)) _cleanup_(pthread_mutex_unlockp) pthread_mutex_t *scoped_lock_ = \
        mutex_acquire(mutex)

/* Waits on CLOCK_MONOTONIC; false once the deadline has passed. UINT64_MAX is no deadline. */
bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns);

/* A doorbell is a descriptor that is readable from when it is rung until it is cleared. */
int doorbell_open(int *ret_fd);
void doorbell_ring(int fd);
void doorbell_clear(int fd);
