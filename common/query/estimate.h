/*
 * CPU use over a long time, from the footers and indexes of segments. No sample is read, so a week
 * takes as long as listing it. A chunk's samples are taken to be evenly spread, and so are those of
 * a segment that is much shorter than a step. Any thread.
 */
#pragma once

#include "query/profile.h"
#include "query/selection.h"

/*
 * 1 and a profile with a row for each bucket, and no stacks or contexts. Unless the event is a
 * clock, its weights count samples. 0 if the samples have to be read, as for a filter, or are so
 * few that they may as well be.
 */
int query_estimate(const struct selection *selection, uint64_t step_ns, struct profile **ret);
