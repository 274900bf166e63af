/*
 * What each row of a table waited for: the kind that took most of its time, the waker that ended
 * most of that, and which of the processes of that name. One thread.
 */
#pragma once

#include "query/profile.h"

/* It borrows its texts from the profile. All zeros is a group that has no time. */
struct wait_cause {
    const char *wait, *waker;
    double wait_share, waker_share; /* of the group's time */
    int32_t waker_pid;              /* -1 unless one process has most of the waker's share */
};

/* All zeros is empty. */
struct wait_causes {
    struct intern keys;
    ARRAY(struct cause_node) nodes; /* by key */
};

void wait_causes_done(struct wait_causes *causes);

/* CONTEXT is of a profile by wait, waker and waker's pid. */
void wait_causes_add(struct wait_causes *causes, uint32_t group,
                     const struct profile_context *context, uint64_t period);

struct wait_cause wait_causes_find(const struct wait_causes *causes, uint32_t group);
