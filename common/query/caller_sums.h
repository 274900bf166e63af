/*
 * A long window has ever more distinct stacks, but hardly more functions. So for a table of self
 * and total time, each stack is cut to its innermost frame, and the others only keep their sums.
 * All zeros is empty. Not thread-safe.
 */
#pragma once

#include "query/partial_profile.h"

struct caller_sum {
    struct row_sums sums;
    uint64_t occurrences;
    uint32_t distance; /* the least from the innermost frame */
};

struct event_callers {
    ARRAY(struct caller_sum) by_frame;
};

struct caller_sums {
    /* By frame, filled in by the caller. A sample counts once for each group on its stack. */
    ARRAY(uint32_t) groups;
    bool cuts_all; /* also the innermost frame, and waits; only occurrences are kept */
    ARRAY(struct event_callers) by_event;
};

void caller_sums_done(struct caller_sums *callers);

/* Cuts the stacks of PARTIAL, but those of waits, whose self time depends on the whole. */
void caller_sums_take(struct caller_sums *callers, struct partial_profile *partial);
