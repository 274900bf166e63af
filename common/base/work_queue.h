/* A thread that runs a bounded queue of work, in order. Any thread, except where noted. */
#pragma once

#include "base/error.h"

struct work_queue;

/* The first member of a struct that holds what the work needs. */
struct work {
    int (*run)(struct work *work); /* on the queue's thread */
    /* Once afterwards, with error_text() set for a failure. It may free the work, and add more. */
    void (*finish)(struct work *work, int result);

    /* Private. */
    struct work *next;
    int result;
    char *message;
};

struct work_queue_options {
    const char *name; /* of the thread */
    size_t max;       /* of work that has been added and is not finished */
    /* finish() is called by work_queue_finish(), for an event loop, not on the queue's thread. */
    bool has_doorbell;
    /*
     * For periodic work; may be NULL. The queue's thread calls it at its start, after each work,
     * after work_queue_wake(), and at the monotonic time that it last returned (UINT64_MAX: never).
     */
    uint64_t (*tick)(void *context);
    void *context;
};

/* *RET is set before the first tick. */
int work_queue_new(const struct work_queue_options *options, struct work_queue **ret);

/* Waits for the work that is running. What has not begun is finished here, with -ECANCELED. */
void work_queue_free(struct work_queue *queue);
DEFINE_CLEANUP(struct work_queue *, work_queue_free)

/* False if the queue is full or being freed; the caller then keeps the work. */
bool work_queue_add(struct work_queue *queue, struct work *work);

void work_queue_wake(struct work_queue *queue);

/*
 * Waits until the work that was added before the call has run and, without a doorbell, is finished.
 * False at DEADLINE_NS, or when one work takes more than STEP_NS. UINT64_MAX is no limit.
 */
bool work_queue_wait(struct work_queue *queue, uint64_t step_ns, uint64_t deadline_ns);

/* With a doorbell: a descriptor that is readable when work_queue_finish() has something to do. */
int work_queue_doorbell(const struct work_queue *queue);

/* Finishes the work that has run. Only one thread calls this and work_queue_drain(). */
void work_queue_finish(struct work_queue *queue);

/* Blocks until all work is finished, also what finishing adds. */
void work_queue_drain(struct work_queue *queue);
