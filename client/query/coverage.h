/* Works out the times that a profile covers. For the thread that runs the query. */
#pragma once

#include "query/census.h"
#include "query/plan.h"

/* Before the scan: the window, and the gaps that are known. */
void coverage_begin(struct coverage *coverage, const struct plan *plan);

/* After it: only files that were read, and have the event that is shown, count as recorded. */
void coverage_finish(struct coverage *coverage, const struct plan *plan,
                     const struct census *census, uint32_t event);
