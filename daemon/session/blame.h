/* Counts the binaries in which cut stacks ended, in fixed memory. Any thread. */
#pragma once

#include "session/recorder.h"

#include <pthread.h>

/* When it is full, a new binary takes the place of the least blamed. */
#define BLAME_ENTRIES 32

struct blame {
    pthread_mutex_t lock;
    struct blamed_binary entries[BLAME_ENTRIES]; /* worst first */
};

void blame_add(struct blame *blame, const char *path, uint64_t stacks);

/* Copies the worst, and returns how many. */
size_t blame_list(struct blame *blame, struct blamed_binary *out, size_t max);
