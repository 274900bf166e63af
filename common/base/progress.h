/*
 * A line on standard error for work that turns out to be long. It is drawn only on a terminal. Any
 * thread may advance it; one thread shows it.
 */
#pragma once

#include "base/macros.h"

#include <stdatomic.h>

struct progress {
    const char *title;
    uint64_t total;
    _Atomic uint64_t done;
    uint64_t next_draw_ns; /* UINT64_MAX: never */
    bool drawn;
};

void progress_start(struct progress *progress, const char *title, uint64_t total, bool quiet);
void progress_advance(struct progress *progress, uint64_t amount);
void progress_show(struct progress *progress);

/* Wipes the line. */
void progress_done(struct progress *progress);
