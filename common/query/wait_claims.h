/*
 * Makes a wait that is in several files count once. A snapshot cuts waits at its edges, so equal
 * samples are not enough to go by: each moment of a wait goes to the file that claims it first.
 * Only waits from times at which files overlap are shown to it, and each takes about 120 bytes.
 * Any thread.
 */
#pragma once

#include "base/map.h"
#include "base/thread.h"
#include "input/process_history.h"

/* Initialize `lock`, and leave the rest zero. */
struct wait_claims {
    pthread_mutex_t lock;
    struct map by_wait; /* struct time_ranges */
};

struct time_ranges {
    ARRAY(struct validity) list; /* sorted and disjoint */
};

void wait_claims_done(struct wait_claims *claims);

/* Claims TIMES of the wait that KEY stands for, and sets RET to those parts that were free. */
void wait_claims_take(struct wait_claims *claims, uint64_t key, struct validity times,
                      struct time_ranges *ret);
