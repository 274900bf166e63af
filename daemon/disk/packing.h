/*
 * Decides what to pack, and how far back a history reaches with packing. No I/O, no clock and no
 * locks: all that it needs is passed in.
 */
#pragma once

#include "disk/session_dir.h"

/* After this many failures a segment stays as it is, until the daemon starts again. */
#define PACKING_FAILURES_MAX 3

/* A size limit, and the run of session dirs that share it. */
struct shared_limit {
    uint64_t bytes;
    struct session_dir *const *dirs;
    size_t count;
};

struct packing_input {
    struct instant now;
    struct boots *boots;
    const struct shared_limit *limits; /* the first covers all session dirs */
    size_t n_limits;
};

struct packing_choice {
    const struct session_dir *dir; /* NULL if nothing is due */
    const struct kept_segment *segment;
    bool is_urgent;     /* history is about to go for want of it */
    uint64_t due_in_ns; /* when a segment is next old enough, or UINT64_MAX */
};

struct packing_choice packing_choose(const struct packing_input *input);

/* How much history fits in the limit at the present rates; IS_PACKING if anybody packs. */
double packing_reach_ns(const struct shared_limit *limit, bool is_packing);
