/*
 * Some calls cannot be interrupted: open() on a hung mount, or reading the maps of a process that
 * is stuck on one. A timed call makes such a call on a thread that can be left behind. Any thread.
 */
#pragma once

#include "base/macros.h"

/* With this many threads left behind, timed calls fail at once. */
#define TIMED_CALLS_ABANDONED_MAX 32

struct timed_call {
    uint64_t target; /* while a timed call for it is abandoned, another fails at once */
    uint64_t patience_ns;
    void (*run)(void *data);
    void (*discard)(void *data);
    void *data;
};

/*
 * On success `run` has returned. On failure the data is no longer the caller's: `discard` is called
 * on it, perhaps much later.
 */
int timed_call_run(const struct timed_call *timed_call);
