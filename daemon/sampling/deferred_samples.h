/*
 * Copies of the samples that cannot be stored yet, because a file is still being read or a process
 * is in doubt. The memory is fixed, and is given back when it is not needed. One thread.
 */
#pragma once

#include "kernel/ring.h"

struct deferred_samples {
    uint8_t *memory;
    size_t capacity, used, high_water;
    uint64_t released_ns; /* when it was last given back */
    uint64_t oldest_ns;   /* UINT64_MAX if it is empty */
};

void deferred_samples_init(struct deferred_samples *deferred, size_t capacity);
void deferred_samples_done(struct deferred_samples *deferred);

/* False if there is no room. */
bool deferred_samples_add(struct deferred_samples *deferred, const struct ring_sample *sample);

/* Returns whether it is done with the sample. It must not add samples. */
typedef bool deferred_sample_handler(void *context, const struct ring_sample *sample);

/* Offers every sample, in order of arrival. */
void deferred_samples_review(struct deferred_samples *deferred, deferred_sample_handler *handler,
                             void *context);
