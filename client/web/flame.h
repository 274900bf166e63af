/* The flame graph: one HTML page that holds its data, script and style. Any thread. */
#pragma once

#include "query/query.h"
#include "views/figures.h"
#include "views/summary.h"

#include <stdio.h>

#define FLAME_DIMENSIONS PROFILE_BY_THREAD_NAME

/* The step with which to query the profile, for a window of this length. */
uint64_t flame_step_for(uint64_t length_ns);

struct flame {
    const char *title;
    const struct summary *summary;
    const struct profile *profile;
    /* For a comparison, or NULL. Functions then match by name, whatever their binaries. */
    const struct profile *base;
    enum measure measure; /* of a comparison */
};

/* A failed write is left in the stream's error flag. */
void flame_write(const struct flame *flame, FILE *out);
