/*
 * A long window has ever more distinct stacks, but hardly more functions. So for a table of self
 * and total time, each stack is cut to its innermost frame, and the others only keep their sums.
 * All zeros is empty. Not thread-safe.
 */
#pragma once

#include "query/partial_profile.h"

/* What must be known of one of the builder's frames. */
struct frame_group {
    uint32_t group; /* a sample counts once for each, however often it is on the stack */
    bool is_named;
};

struct caller_sum {
    struct row_sums sums;
    uint32_t distance; /* the least from the innermost frame */
};

struct event_callers {
    ARRAY(struct caller_sum) by_frame;
    uint64_t frames, unnamed_frames; /* that were cut off, over all samples */
};

struct caller_sums {
    ARRAY(struct frame_group) frames; /* the caller fills this in, for all frames so far */
    ARRAY(struct event_callers) by_event;
};

void caller_sums_done(struct caller_sums *callers);

/* Cuts the stacks of PARTIAL, but those of waits, whose self time depends on the whole. */
void caller_sums_take(struct caller_sums *callers, struct partial_profile *partial);
