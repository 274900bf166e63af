/* The table of self and total time. One thread. */
#pragma once

#include "views/breakdown.h"
#include "views/listing.h"

/* All zeros is empty. It borrows the profile. */
struct report {
    const struct profile *profile;
    struct listing listing;
    bool of_callers;
    struct grouping grouping;
    struct breakdown breakdown; /* sorted, without the groups that have no samples */
};

void report_done(struct report *report);

/* CALLEE is NULL, or the function whose callers are wanted. It fails only if that is unknown. */
int report_build(struct report *report, const struct profile *profile,
                 const struct listing *listing, const char *callee);

void report_print(const struct report *report, const struct terminal *terminal);

/* The caller owns the result. */
json_object *report_to_json(const struct report *report);
