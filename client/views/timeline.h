/* Use over time, who used it, and the gaps. One thread. */
#pragma once

#include "views/figures.h"
#include "views/grouping.h"
#include "views/terminal.h"

#define TIMELINE_TOP_MAX 5

struct timeline_group {
    uint32_t group;
    struct amount amount;
};

struct timeline_step {
    struct wall_range range;
    uint64_t recorded_ns;
    bool is_lower_bound; /* some CPU has lost all its samples */
    struct amount amount;
    struct timeline_group top[TIMELINE_TOP_MAX]; /* the largest first */
    size_t top_count;
};

/* All zeros is empty. It borrows the profile. */
struct timeline {
    const struct profile *profile;
    struct grouping grouping;
    ARRAY(struct timeline_step) steps; /* by bucket */
};

void timeline_done(struct timeline *timeline);

/* PROFILE must have a step. */
void timeline_build(struct timeline *timeline, const struct profile *profile,
                    const struct group_key *key);

/* SOURCE is printable, and has the words that select the same data again, each after a space. */
void timeline_print(const struct timeline *timeline, const char *source,
                    const struct terminal *terminal);
void timeline_print_json(const struct timeline *timeline);
