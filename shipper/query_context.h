/*
 * Profiles from segments, in bounded memory: one query at a time, over a bounded slice, with the
 * symbols kept from one query to the next. Any thread.
 */
#pragma once

#include "query/query.h"
#include "segment/segment.h"

struct extractor;

/* STORE must outlive it. */
struct extractor *extractor_new(const char *store);
void extractor_free(struct extractor *extractor);
DEFINE_CLEANUP(struct extractor *, extractor_free)

/* Wall time, without the end. */
struct slice {
    int64_t start_ns, end_ns;
};

/* The beginning of WANTED: all of it, unless that holds too many samples for one query. */
struct slice extractor_fit(const struct segment *segment, struct slice wanted);

/* -ENOENT if the file no longer has the name under which it was opened. */
int extractor_run(struct extractor *extractor, const struct segment *segment, struct slice slice,
                  const struct query_request *request, struct profile **ret);
