/*
 * What a result covers, and what it lacks: the head of every table, page and JSON object. One
 * thread at a time.
 */
#pragma once

#include "base/json.h"
#include "base/labels.h"
#include "base/string_list.h"
#include "query/profile.h"
#include "views/terminal.h"

/* All zeros is empty. It owns its strings. A newline in a field begins another line of it. */
struct summary {
    struct labels fields;
    struct string_list warnings;
};

void summary_done(struct summary *summary);

/* Adds the window, samples, use, stacks and gaps. */
void summary_add_profile(struct summary *summary, const struct profile *profile);

/* Adds the same for both sides of a comparison. */
void summary_add_comparison(struct summary *summary, const struct profile *base,
                            const struct profile *current);

/* Returns the number of lines that it took. */
size_t summary_print(const struct summary *summary, const struct terminal *terminal);

/* Sets "start_us", "end_us", "samples", "events", "gaps" and their kin. */
void summary_set_json(json_object *object, const struct profile *profile);
