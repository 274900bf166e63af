/*
 * The threads that read other processes' memory. A read may never return, as from a file on a dead
 * mount. So each process has a queue of its own, which one thread at a time works on, and a further
 * thread starts whenever a queue has to wait. Any thread.
 */
#pragma once

#include "base/clock.h"

#include <sys/types.h>

#define READERS_MAX 64
/* So that one user cannot take them all. */
#define READERS_PER_USER_MAX 8

/* A queue waits this long before it gets a new thread. */
#define READERS_PATIENCE_NS (20 * NS_PER_MS)

/* A queue counts as stuck once it has waited, or a task of it has run, this long. */
#define READER_STUCK_NS (2 * NS_PER_SEC)

struct readers;

/* The first member of a struct that holds what the task needs. */
struct reader_task {
    void (*run)(struct reader_task *task);
    /* Once, last, whether it ran or not. It may free the task, and its queue if that is empty. */
    void (*finish)(struct reader_task *task);
    struct reader_task *next; /* private */
};

/* Set the user, and leave the rest zero. */
struct reader_queue {
    uid_t user;
    struct reader_task *first, *last;
    struct reader_queue *next;
    _Atomic uint64_t waiting_ns; /* since when it has wanted a thread, or 0 */
    _Atomic uint64_t running_ns; /* since when a task of it has run, or 0 */
};

struct readers *readers_new(void);

/* Finishes the tasks that have not begun, and waits a moment for those that have. */
void readers_stop(struct readers *readers);

/* After readers_stop(), once nothing calls any more. A stuck thread is left behind. */
void readers_free(struct readers *readers);

/* After readers_stop(), the task is finished at once. */
void readers_add(struct readers *readers, struct reader_queue *queue, struct reader_task *task);

/* The same, but idle threads sleep on until readers_wake(), and then find many tasks at once. */
void readers_add_quietly(struct readers *readers, struct reader_queue *queue,
                         struct reader_task *task);
void readers_wake(struct readers *readers);

/* Starts a thread if one is due. Call it again after READERS_PATIENCE_NS while it returns true. */
bool readers_check(struct readers *readers);

bool reader_queue_is_stuck(const struct reader_queue *queue);
