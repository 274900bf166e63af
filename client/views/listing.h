/*
 * The tables that have a row for each group: a report of self and total time, and a diff of what
 * grew and shrank between two profiles. One thread.
 */
#pragma once

#include "views/figures.h"
#include "views/grouping.h"
#include "views/terminal.h"
#include "views/wait_causes.h"

struct listing {
    const struct group_key *key;
    bool by_total; /* sort by total time, not self time */
    size_t limit;  /* of rows; SIZE_MAX for all */
};

/* That the query needs. Those of waits make no difference to a profile that has none. */
static inline unsigned listing_dimensions(const struct listing *listing)
{
    return listing->key->dimensions | PROFILE_BY_WAIT | PROFILE_BY_WAKER | PROFILE_BY_WAKER_PID;
}

struct breakdown_row {
    uint32_t group;
    struct amount self;  /* the group was running; or, with a focus, next to that on the stack */
    struct amount total; /* it was anywhere on the stack; recursion counts once */
    uint32_t distance;   /* the fewest calls between it and the innermost counted frame */
    struct wait_cause cause; /* of the time that the rows are sorted by */
};

/* All zeros is empty. */
struct breakdown {
    ARRAY(struct breakdown_row) rows; /* by group, for all groups known at the time of counting */
    struct amount counted;
};

/* Only the samples with a function on their stack, and only the frames on one side of it. */
struct focus {
    const char *function; /* a name or a glob; NULL for all samples and frames */
    bool shows_callees;   /* in place of its callers */
};

/* All zeros is empty. It borrows the profile. */
struct report {
    const struct profile *profile;
    struct listing listing;
    bool is_focused;
    struct grouping grouping;
    struct breakdown breakdown; /* sorted, without the groups that have no samples */
};

void report_done(struct report *report);

/* It fails only if no stack has the function in focus. */
int report_build(struct report *report, const struct profile *profile,
                 const struct listing *listing, struct focus focus);

void report_print(const struct report *report, const struct terminal *terminal);
void report_print_json(const struct report *report);

struct comparison {
    const struct profile *base, *current;
    enum measure measure;
};

struct diff_pair {
    double base, current;
};

struct diff_row {
    uint32_t group, distance; /* as in a breakdown */
    struct diff_pair self, total;
    struct wait_cause cause; /* on the side that has more */
};

/* All zeros is empty. It borrows the profiles. */
struct diff {
    struct comparison sides;
    struct listing listing;
    struct grouping grouping;
    ARRAY(struct diff_row) rows; /* the largest change first, whichever its sign */
};

void diff_done(struct diff *diff);
void diff_build(struct diff *diff, const struct comparison *sides, const struct listing *listing);
void diff_print(const struct diff *diff, const struct terminal *terminal);
void diff_print_json(const struct diff *diff);
