/* How long work in the library reports to its caller, and how the caller cancels it. */
#pragma once

#include "base/log.h"

#include <stdatomic.h>

/* All zeros hears nothing and cancels nothing. */
struct observer {
    /* Called on any thread of the work, perhaps on several at once. */
    struct log_redirect warnings;
    /*
     * Called often, on the thread that began the work. DONE runs from 0 to 1 in each STAGE, and a
     * NULL stage ends one. Returning false cancels the work, which fails with -ECANCELED.
     */
    bool (*progress)(void *context, const char *stage, double done);
    void *context;
};

/* One stage. Any thread may advance it; the one that began the work reports it. */
struct progress {
    const struct observer *observer;
    const char *stage;
    uint64_t total;
    _Atomic uint64_t done;
};

void progress_start(struct progress *progress, const struct observer *observer, const char *stage,
                    uint64_t total);
void progress_advance(struct progress *progress, uint64_t amount);

/* 0, or -ECANCELED. */
int progress_report(struct progress *progress);
void progress_done(struct progress *progress);
