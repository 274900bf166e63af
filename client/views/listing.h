/*
 * What the tables of groups have in common: their options, name columns and last line. A listing
 * owns nothing. Any thread.
 */
#pragma once

#include "base/json.h"
#include "views/grouping.h"
#include "views/table.h"

struct listing {
    const struct group_key *key;
    bool by_total; /* sort by total time, not self time */
    size_t limit;  /* of rows; SIZE_MAX for all */
};

/* The columns and cells that name a group. They come last, since their widths vary most. */
void listing_add_columns(const struct listing *listing, struct table *table, const char *title);
void listing_add_cells(const struct listing *listing, struct table *table,
                       const struct group *group);

/* Appends {"name", "binary", …} to ROWS, and returns it. */
json_object *listing_add_json(const struct listing *listing, json_object *rows,
                              const struct group *group);

/* Prints the table, and says so if it has no rows or only some of COUNT. */
void listing_print(const struct listing *listing, struct table *table, size_t count,
                   const struct terminal *terminal);
