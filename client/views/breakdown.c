#include "views/breakdown.h"

#include "base/error.h"
#include "base/text.h"
#include "export/marks.h"

#include <fnmatch.h>

/* Longer names are no typing mistakes, and comparing them costs the square of their length. */
#define SUGGESTED_NAME_MAX 200

struct counter {
    struct breakdown *breakdown;
    const struct grouping *grouping;
    const struct profile *profile;
    const bool *callees;
    uint32_t truncated, no_caller;        /* groups, when counting callers */
    const struct profile_row **last_seen; /* by group */
};

void breakdown_done(struct breakdown *breakdown)
{
    array_free(&breakdown->rows);
}

static void count_in(const struct counter *counter, uint32_t group, const struct profile_row *row,
                     uint32_t distance)
{
    struct breakdown_row *figures = &counter->breakdown->rows.items[group];

    figures->distance = MIN(figures->distance, distance);
    if (distance == 0)
        amount_add(&figures->self, row);
    if (counter->last_seen[group] != row)
        amount_add(&figures->total, row);
    counter->last_seen[group] = row;
}

static bool is_callee(const struct counter *counter, uint32_t frame)
{
    return counter->callees && counter->callees[counter->profile->frames.items[frame].function];
}

static void count_frames(const struct counter *counter, const struct profile_row *row,
                         uint32_t first)
{
    const struct profile_stack *stack = &counter->profile->stacks.items[row->stack];
    uint32_t distance = 0;

    for (uint32_t i = first; i < stack->depth; i++) {
        if (is_callee(counter, stack->frames[i]))
            continue;
        count_in(counter, counter->grouping->group_of[stack->frames[i]], row, distance++);
    }
    if (distance == 0)
        count_in(counter, stack->truncated ? counter->truncated : counter->no_caller, row, 0);
}

static void count_row(const struct counter *counter, const struct profile_row *row)
{
    const struct profile_stack *stack = &counter->profile->stacks.items[row->stack];
    uint32_t first = 0;

    while (counter->callees && first < stack->depth && !is_callee(counter, stack->frames[first]))
        first++;
    if (first == stack->depth)
        return;
    amount_add(&counter->breakdown->counted, row);
    if (counter->grouping->key->of_frame)
        count_frames(counter, row, first);
    else
        count_in(counter, counter->grouping->group_of[row->context], row, 0);
}

void breakdown_count(struct breakdown *breakdown, struct grouping *grouping,
                     const struct profile *profile, const bool *callees)
{
    struct counter counter = {
        .breakdown = breakdown, .grouping = grouping, .profile = profile, .callees = callees};

    if (callees) {
        counter.truncated = grouping_add_mark(grouping, MARK_TRUNCATED);
        counter.no_caller = grouping_add_mark(grouping, "[no caller]");
    }
    for (uint32_t group = 0; group < grouping->groups.count; group++)
        array_push(&breakdown->rows,
                   (struct breakdown_row){.group = group, .distance = UINT32_MAX});
    counter.last_seen = xcalloc(grouping->groups.count, sizeof(*counter.last_seen));
    array_for_each (row, &profile->rows)
        count_row(&counter, row);
    free(counter.last_seen);
}

static int no_such_function(const struct profile *profile, const char *name)
{
    struct suggestion suggestion = {.typed = name};
    const char *containing = NULL, *nearest;

    array_for_each (function, &profile->functions) {
        size_t length = strlen(function->name);

        if (length > SUGGESTED_NAME_MAX)
            continue;
        suggestion_offer(&suggestion, function->name);
        if (strstr(function->name, name) && (!containing || length < strlen(containing)))
            containing = function->name;
    }
    nearest = containing ?: suggestion.nearest;
    if (nearest)
        return fail(-ENOENT, "no stack holds a function '%s'; did you mean '%s'?", name, nearest);
    return fail(-ENOENT, "no stack holds a function '%s'; perfctl report --limit 0 lists them all",
                name);
}

int breakdown_find_callees(const struct profile *profile, const char *name, bool **ret)
{
    _cleanup_free_ bool *callees = xcalloc(profile->functions.count, sizeof(*callees));
    bool found = false;

    for (size_t i = 0; i < profile->functions.count; i++) {
        const char *rest = text_after_prefix(profile->functions.items[i].name, name);

        callees[i] = rest && (*rest == '\0' || *rest == '(' || text_after_prefix(rest, "@@"));
        found |= callees[i];
    }
    /* Only now is it a glob, because C++ and Go have names such as "operator*" and "(*T).Get". */
    for (size_t i = 0, count = found ? 0 : profile->functions.count; i < count; i++) {
        callees[i] = fnmatch(name, profile->functions.items[i].name, FNM_NOESCAPE) == 0;
        found |= callees[i];
    }
    if (!found)
        return no_such_function(profile, name);
    *ret = take_ptr(&callees);
    return 0;
}
