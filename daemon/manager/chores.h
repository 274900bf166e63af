/*
 * Keeps the control loop off the disk: one thread runs the loop's blocking work, in order. Only the
 * control thread calls these.
 */
#pragma once

#include "base/error.h"

struct event_base;
struct chores;

/* The first member of a struct that holds what the work needs. */
struct chore {
    int (*run)(struct chore *chore); /* on the other thread */
    /* Then on the control thread, with error_text() set for a failure. It frees the chore. */
    void (*finish)(struct chore *chore, int result);

    /* Private. */
    struct chore *next;
    int result;
    char *message;
};

int chores_new(struct event_base *base, struct chores **ret);

/* After chores_drain(). */
void chores_free(struct chores *chores);
DEFINE_CLEANUP(struct chores *, chores_free)

/* Callers bound the queue: each has at most one or two chores in it. */
void chores_add(struct chores *chores, struct chore *chore);

/* Blocks until all have finished, also those that finishing adds. */
void chores_drain(struct chores *chores);
