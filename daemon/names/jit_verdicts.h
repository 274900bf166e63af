/*
 * Which processes' anonymous code is stored at its real address: that of those with a perf map,
 * which stock perf reads by address. The names thread finds out, and workers look it up.
 */
#pragma once

#include "base/array.h"

#include <pthread.h>
#include <stdatomic.h>

struct jit_verdict {
    uint64_t image;
    uint64_t until_ns; /* later samples should have it looked into again */
    bool has_perf_map;
};

struct jit_verdicts {
    pthread_mutex_t lock;
    ARRAY(struct jit_verdict) list; /* by image */
    _Atomic uint64_t maps_found;
};

/* One worker's, so that it takes no lock when warm. All zeros is empty. */
struct jit_verdict_cache {
    uint64_t maps_found;
    struct jit_verdict slots[64];
};

void jit_verdicts_init(struct jit_verdicts *verdicts);
void jit_verdicts_done(struct jit_verdicts *verdicts);

/* An image that has had a perf map keeps that verdict. */
void jit_verdicts_set(struct jit_verdicts *verdicts, struct jit_verdict verdict);

/* For a sample at TIME_NS. An image that nobody has looked into has no map, until time 0. */
struct jit_verdict jit_verdicts_get(struct jit_verdicts *verdicts, struct jit_verdict_cache *cache,
                                    uint64_t image, uint64_t time_ns);
