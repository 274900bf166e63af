/*
 * Makes a sample that is in several files count once. Only samples from times at which files
 * overlap are shown to it, and each takes about 32 bytes. Any thread.
 */
#pragma once

#include "base/map.h"
#include "base/thread.h"
#include "perfdata/parse.h"

#define DUPLICATES_SHARDS 64

struct duplicates {
    struct {
        pthread_mutex_t lock;
        struct map owners;
    } shards[DUPLICATES_SHARDS];
};

void duplicates_init(struct duplicates *duplicates);
void duplicates_done(struct duplicates *duplicates);

/* True unless another FILE has claimed the same sample. KIND tells origins and events apart. */
bool duplicates_claim(struct duplicates *duplicates, const struct parsed_sample *sample,
                      uint64_t kind, const void *file);
