/*
 * Profiles from segments, in bounded memory: one profile at a time, of a bounded slice, with the
 * symbols kept from one query to the next. Any thread.
 */
#pragma once

#include "query/query.h"
#include "segment/segment.h"

struct query_context;

/* STORE must outlive it. */
struct query_context *query_context_new(const char *store);
void query_context_free(struct query_context *query_context);
DEFINE_CLEANUP(struct query_context *, query_context_free)

/* Wall time, without the end. */
struct slice {
    int64_t start_ns, end_ns;
};

/* The beginning of WANTED: all of it, unless that holds too many samples for one query. */
struct slice query_context_fit(const struct segment *segment, struct slice wanted);

/* Other threads wait for their turn meanwhile, so it must not use the network. */
typedef int profile_user(void *argument, const struct profile *profile);

/*
 * Returns what USE does. Idle waits are left out. -ENOENT if the file no longer has the name under
 * which it was opened.
 */
int query_context_run(struct query_context *query_context, const struct segment *segment,
                      struct slice slice, const struct query_request *request, profile_user *use,
                      void *argument);
