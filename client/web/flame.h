/* The flame graph: one HTML page that holds its data, script and style. Any thread. */
#pragma once

#include "export/paths.h"
#include "query/query.h"
#include "views/figures.h"
#include "views/summary.h"

#include <stdio.h>

#define FLAME_DIMENSIONS (PROFILE_BY_THREAD_NAME | PROFILE_BY_WAIT | PROFILE_MAY_THIN)

/* The step with which to query the profile, for a window of this length. */
uint64_t flame_step_for(uint64_t length_ns);

struct flame {
    const char *title;
    const struct summary *summary;
    const struct profile *profile;
    /* For a comparison, or NULL. Functions then match by name, whatever their binaries. */
    const struct profile *base;
    enum measure measure; /* of a comparison */
    enum path_root root;
};

/*
 * Without FLAME, the page asks the server that it came from. A failed write is left in the stream's
 * error flag.
 */
void flame_write(const struct flame *flame, FILE *out);

/* Only the data: a PageData of page/data.d.ts. */
void flame_write_data(const struct flame *flame, FILE *out);

/* These set the members of a TimeData, those of a TimeRange, and "unit". */
void flame_set_time(json_object *time, const struct profile *profile);
void flame_set_range(json_object *object, struct wall_range range);
void flame_set_unit(json_object *object, const struct profile *profile);
