/*
 * The query engine: from a store, or from any perf.data, to a profile.
 *
 *     query_open(&selection, &query);  query_run(query, &request, &profile);
 *
 * One thread uses a query, and it starts its own workers. Queries share nothing, so any number may
 * run at once. Nothing is printed: progress and warnings go to the selection's observer, which may
 * also cancel. Damaged input is read as far as it can be, with a warning; it is an error only if
 * nothing can be read.
 */
#pragma once

#include "query/profile.h"
#include "query/selection.h"

/* What keeps rows apart. The fewer, the smaller and faster. */
enum profile_dimension {
    PROFILE_BY_PID = 1 << 0,
    PROFILE_BY_TID = 1 << 1,
    PROFILE_BY_PROCESS_NAME = 1 << 2,
    PROFILE_BY_THREAD_NAME = 1 << 3,
    PROFILE_BY_CPU = 1 << 4,
    PROFILE_BY_CGROUP = 1 << 5, /* with unit, container and pod */
    PROFILE_BY_HOST = 1 << 6,
    PROFILE_ADDRESSES = 1 << 7, /* a frame for each address, not one for each function */
    /* Stacks are empty, and no symbol is read. Stack copies are not unwound. */
    PROFILE_NO_FRAMES = 1 << 8,
    PROFILE_BY_SESSION = 1 << 9,
    /* Weights are to be summed over time, so no host is scaled to the time that others recorded. */
    PROFILE_TOTALS = 1 << 10,
};

#define QUERY_BUCKETS_MAX (1024 * 1024)

struct query_request {
    unsigned dimensions; /* enum profile_dimension */
    uint64_t step_ns;    /* of the time buckets, or 0 */
    /* Saves sorting texts, code and contexts. Only with one thread is the order repeatable. */
    bool any_order;
};

enum query_outcome {
    QUERY_DONE,
    QUERY_NO_MATCH, /* there is a filter, and no sample passes it: the profile has no rows */
};

struct query;

/* Finds the sources and settles the window. The selection must outlive the query. */
int query_open(const struct selection *selection, struct query **ret);
void query_free(struct query *query);
DEFINE_CLEANUP(struct query *, query_free)

/* As in the coverage of its profiles. */
void query_window(const struct query *query, int64_t *ret_start_ns, int64_t *ret_end_ns);

/*
 * An enum query_outcome and the profile, or a failure. May be called again, also after it was
 * cancelled. A window in which the machine was idle gives no rows.
 */
int query_run(struct query *query, const struct query_request *request, struct profile **ret);
