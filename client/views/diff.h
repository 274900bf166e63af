/* The table of what grew and shrank between two profiles. One thread. */
#pragma once

#include "views/figures.h"
#include "views/listing.h"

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

/* The caller owns the result. */
json_object *diff_to_json(const struct diff *diff);
