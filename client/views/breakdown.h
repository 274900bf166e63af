/* Self and total time of each group. One thread. */
#pragma once

#include "views/figures.h"
#include "views/grouping.h"

struct breakdown_row {
    uint32_t group;
    struct amount self;  /* the group was running; or it made the call, when counting callers */
    struct amount total; /* it was anywhere on the stack; recursion counts once */
    uint32_t distance;   /* the fewest calls between it and the innermost counted frame */
};

/* All zeros is empty. */
struct breakdown {
    ARRAY(struct breakdown_row) rows; /* by group, for all groups known at the time of counting */
    struct amount counted;
};

void breakdown_done(struct breakdown *breakdown);

/*
 * PROFILE must be the grouping's latest. CALLEES is NULL, or marks functions by index: then only
 * samples with one of those on the stack count, and only the frames outside the innermost one.
 */
void breakdown_count(struct breakdown *breakdown, struct grouping *grouping,
                     const struct profile *profile, const bool *callees);

/*
 * Marks the functions called NAME, with or without parameters or a symbol version, or else those
 * that match it as a glob. The caller frees the array. With none, the message names the nearest.
 */
int breakdown_find_callees(const struct profile *profile, const char *name, bool **ret);
