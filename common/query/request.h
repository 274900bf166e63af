/* What a query is to count, of the samples that its selection chose. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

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
    PROFILE_BY_WAIT = 1 << 11,  /* the kind of a wait, and whether it is idle */
    PROFILE_BY_WAKER = 1 << 12, /* the waker's name */
    PROFILE_BY_WAKER_PID = 1 << 13,
    PROFILE_BY_ESTIMATE = 1 << 14, /* whether a wait stands for others too */
    /*
     * For a table of self and total time, with memory that does not follow the window: the stacks
     * of time on a CPU keep only their innermost frame, and the others go to the profile's
     * `callers`.
     */
    PROFILE_SUM_CALLERS_BY_FUNCTION = 1 << 20,
    PROFILE_SUM_CALLERS_BY_BINARY = 1 << 21,
    /* Stacks are empty, those of waits too, but the coverage counts their frames. */
    PROFILE_COUNT_FRAMES = 1 << 22,
    /* For a picture: if the rows would take too much memory, the coverage has a `thinning`. */
    PROFILE_MAY_THIN = 1 << 23,
};

#define QUERY_BUCKETS_MAX (1024 * 1024)

struct query_request {
    unsigned dimensions; /* enum profile_dimension */
    uint64_t step_ns;    /* of the time buckets, or 0 */
    /* Saves sorting texts, code and contexts. Only with one thread is the order repeatable. */
    bool any_order;
};
