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
#include "query/request.h"
#include "query/selection.h"

enum query_outcome {
    QUERY_DONE,
    QUERY_NO_MATCH, /* there is a filter, and no sample passes it: the profile has no rows */
};

struct query;

/*
 * Finds the sources and fixes the window. The selection must outlive the query. Asking for waits
 * where none were recorded is -ENODATA, with the reason, unless the window may be empty.
 */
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
