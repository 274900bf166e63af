#include "views/listing.h"

#include "base/error.h"
#include "base/text.h"
#include "export/marks.h"
#include "views/summary.h"
#include "views/table.h"

#include <fnmatch.h>
#include <math.h>

/* Longer names are no typing mistakes, and comparing them costs the square of their length. */
#define SUGGESTED_NAME_MAX 200

/* A kind or a waker that has at least this much of a row is named without its share. */
#define CAUSE_SHARE_UNSAID 0.9

/* Counting self and total time. */

struct counter {
    struct breakdown *breakdown;
    const struct grouping *grouping;
    const struct profile *profile;
    const bool *focused; /* by function; NULL without a focus */
    bool shows_callees;
    uint32_t truncated, no_caller, itself; /* groups, with a focus */
    const struct profile_row **last_seen;  /* by group */
    struct wait_causes *causes;            /* NULL without waits */
    bool causes_by_total;
};

static void breakdown_done(struct breakdown *breakdown)
{
    array_free(&breakdown->rows);
}

static void count_in(const struct counter *counter, uint32_t group, const struct profile_row *row,
                     uint32_t distance)
{
    struct breakdown_row *figures = &counter->breakdown->rows.items[group];
    bool is_first = counter->last_seen[group] != row;

    if (counter->causes && (counter->causes_by_total ? is_first : distance == 0))
        wait_causes_add(counter->causes, group, &counter->profile->contexts.items[row->context],
                        row->period);
    figures->distance = MIN(figures->distance, distance);
    if (distance == 0)
        amount_add(&figures->self, row);
    if (is_first)
        amount_add(&figures->total, row);
    counter->last_seen[group] = row;
}

static bool is_focused(const struct counter *counter, uint32_t frame)
{
    return counter->focused && counter->focused[counter->profile->frames.items[frame].function];
}

static void count_frames(const struct counter *counter, const struct profile_row *row,
                         uint32_t first)
{
    const struct profile_stack *stack = &counter->profile->stacks.items[row->stack];
    uint32_t site = counter->focused ? first : wait_sites_self(&counter->grouping->sites, row);
    uint32_t distance = 0;

    for (uint32_t i = site; i < stack->depth; i++) {
        if (is_focused(counter, stack->frames[i]))
            continue;
        count_in(counter, counter->grouping->group_of[stack->frames[i]], row, distance++);
    }
    /* What carries a wait out has no self time, and is listed after the callers of its site. */
    for (uint32_t i = site; i-- > first;)
        count_in(counter, counter->grouping->group_of[stack->frames[i]], row, distance++);
    if (distance == 0)
        count_in(counter, stack->truncated ? counter->truncated : counter->no_caller, row, 0);
}

/* FIRST is the innermost focused frame. In a recursion, what the outer ones call counts in total.
 */
static void count_callees(const struct counter *counter, const struct profile_row *row,
                          uint32_t first)
{
    const struct profile_stack *stack = &counter->profile->stacks.items[row->stack];
    const uint32_t *group_of = counter->grouping->group_of;
    uint32_t last = stack->depth - 1;

    if (first == 0)
        count_in(counter, counter->itself, row, 0);
    for (uint32_t i = first; i-- > 0;)
        count_in(counter, group_of[stack->frames[i]], row, first - 1 - i);
    while (!is_focused(counter, stack->frames[last]))
        last--;
    for (uint32_t i = first + 1; i < last; i++)
        if (!is_focused(counter, stack->frames[i]))
            count_in(counter, group_of[stack->frames[i]], row, last - i);
}

static void count_row(const struct counter *counter, const struct profile_row *row)
{
    const struct profile_stack *stack = &counter->profile->stacks.items[row->stack];
    uint32_t first = 0;

    while (counter->focused && first < stack->depth && !is_focused(counter, stack->frames[first]))
        first++;
    if (first == stack->depth)
        return;
    amount_add(&counter->breakdown->counted, row);
    if (!counter->grouping->key->of_frame)
        count_in(counter, counter->grouping->group_of[row->context], row, 0);
    else if (counter->shows_callees)
        count_callees(counter, row, first);
    else
        count_frames(counter, row, first);
}

/* A focus, as the functions that it marks. */
struct marks {
    const bool *functions;
    bool shows_callees;
};

/* PROFILE must be the grouping's latest. MARKS may be all zeros. */
static void breakdown_count(struct breakdown *breakdown, struct grouping *grouping,
                            const struct profile *profile, struct marks marks, bool by_total)
{
    _cleanup_(wait_causes_done) struct wait_causes causes = {0};
    struct counter counter = {
        .breakdown = breakdown,
        .grouping = grouping,
        .profile = profile,
        .focused = marks.functions,
        .shows_callees = marks.shows_callees,
        .causes = profile->event->has_waits ? &causes : NULL,
        .causes_by_total = by_total,
    };

    if (marks.functions) {
        counter.itself = grouping_add_mark(grouping, "[self]");
        counter.truncated = grouping_add_mark(grouping, MARK_TRUNCATED);
        counter.no_caller = grouping_add_mark(grouping, "[no caller]");
    }
    array_reserve(&breakdown->rows, grouping->groups.count + 1);
    for (uint32_t group = 0; group < grouping->groups.count; group++)
        array_push(&breakdown->rows,
                   (struct breakdown_row){.group = group, .distance = UINT32_MAX});
    counter.last_seen = xcalloc(grouping->groups.count, sizeof(*counter.last_seen));
    array_for_each (row, &profile->rows)
        count_row(&counter, row);
    if (grouping->key->of_frame)
        array_for_each (caller, &profile->callers)
            count_in(&counter, grouping->group_of[caller->frame], &caller->sums, caller->distance);
    free(counter.last_seen);
    array_for_each (row, &breakdown->rows)
        row->cause = counter.causes ? wait_causes_find(&causes, row->group) : row->cause;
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

/*
 * Marks the functions called NAME, with or without parameters, or else those
 * that match it as a glob. The caller frees the array. With none, the message names the nearest.
 */
static int mark_functions(const struct profile *profile, const char *name, bool **ret)
{
    _cleanup_free_ bool *marked = xcalloc(profile->functions.count, sizeof(*marked));
    bool found = false;

    for (size_t i = 0; i < profile->functions.count; i++) {
        const char *rest = text_after_prefix(profile->functions.items[i].name, name);

        marked[i] = rest && (*rest == '\0' || *rest == '(');
        found |= marked[i];
    }
    /* Only now is it a glob, because C++ and Go have names such as "operator*" and "(*T).Get". */
    for (size_t i = 0, count = found ? 0 : profile->functions.count; i < count; i++) {
        marked[i] = fnmatch(name, profile->functions.items[i].name, FNM_NOESCAPE) == 0;
        found |= marked[i];
    }
    if (!found)
        return no_such_function(profile, name);
    *ret = take_ptr(&marked);
    return 0;
}

/* What both tables share. */

static bool is_by_waker(const struct listing *listing)
{
    return listing->key == &group_by_waker || listing->key == &group_by_waker_pid;
}

/* Those that say what a group waited for, unless that is the group itself. */
static void add_cause_columns(const struct listing *listing, struct table *table)
{
    if (listing->key != &group_by_wait)
        table_add_column(table, "WAIT", COLUMN_TEXT, 0);
    if (listing->key != &group_by_waker_pid)
        table_add_column(table, is_by_waker(listing) ? "PID" : "WAKER", COLUMN_TEXT, 0);
}

static void add_cause_cell(struct table *table, struct buffer *text, double share)
{
    if (text->size && share < CAUSE_SHARE_UNSAID)
        buffer_printf(text, " %.0f%%", 100 * share);
    table_add_cell(table, STYLE_PLAIN, buffer_text(text));
    text->size = 0;
}

static void add_cause_cells(const struct listing *listing, struct table *table,
                            const struct wait_cause *cause)
{
    _cleanup_(buffer_done) struct buffer text = {0};

    if (listing->key != &group_by_wait) {
        buffer_append_text(&text, cause->wait ?: "");
        add_cause_cell(table, &text, cause->wait_share);
    }
    if (listing->key == &group_by_waker_pid)
        return;
    if (cause->wait && !is_by_waker(listing))
        buffer_append_text(&text, cause->waker);
    if (cause->wait && cause->waker_pid >= 0)
        buffer_printf(&text, is_by_waker(listing) ? "%d" : "[%d]", cause->waker_pid);
    add_cause_cell(table, &text, is_by_waker(listing) ? 1 : cause->waker_share);
}

static void set_cause(json_object *row, const struct wait_cause *cause)
{
    if (!cause->wait)
        return;
    json_set_text(row, "wait", cause->wait);
    json_set_double(row, "wait_share", cause->wait_share);
    if (!*cause->waker)
        return;
    json_set_text(row, "waker", cause->waker);
    json_set_double(row, "waker_share", cause->waker_share);
    if (cause->waker_pid >= 0)
        json_set_int(row, "waker_pid", cause->waker_pid);
}

/* The columns that name a group. They come last, since their widths vary most. */
static void listing_add_columns(const struct listing *listing, struct table *table)
{
    table_add_column(table, listing->key->title, COLUMN_NAME, 0);
    if (listing->key->detail_title)
        table_add_column(table, listing->key->detail_title, COLUMN_NOTE, 1);
}

static void listing_add_cells(const struct listing *listing, struct table *table,
                              const struct group *group)
{
    table_add_cell(table, group->kernel ? STYLE_KERNEL : STYLE_PLAIN, group->name);
    if (listing->key->detail_title)
        table_add_cell(table, STYLE_FAINT,
                       listing->key->detail_field ? group->detail : group->binary);
}

/* Appends {"name", "binary", …} to ROWS, and returns it. */
static json_object *listing_add_json(const struct listing *listing, json_object *rows,
                                     const struct group *group)
{
    json_object *row = json_append(rows, json_new_object());

    json_set_text(row, "name", group->name);
    json_set_text(row, "binary", group->binary);
    if (listing->key->of_frame)
        json_set_bool(row, "kernel", group->kernel);
    if (listing->key->detail_field)
        json_set_text(row, listing->key->detail_field, group->detail);
    return row;
}

/* Prints the table, and says so if it has no rows or only some of COUNT. */
static void listing_print(const struct listing *listing, struct table *table, size_t count,
                          const struct terminal *terminal)
{
    _cleanup_free_ char *note = NULL;

    fputc('\n', terminal->out);
    if (count == 0) {
        fputs("No samples.\n", terminal->out);
        return;
    }
    table_print(table, terminal);
    if (count <= listing->limit)
        return;
    note = xasprintf("and %s more; --limit 0 shows all", format_count(count - listing->limit).text);
    terminal_write(terminal, STYLE_FAINT, note);
    fputc('\n', terminal->out);
}

/* The table of one profile. */

void report_done(struct report *report)
{
    grouping_done(&report->grouping);
    breakdown_done(&report->breakdown);
}

static int compare_report_rows(const void *left, const void *right, void *context)
{
    const struct breakdown_row *a = left, *b = right;
    const struct report *report = context;
    const struct group *groups = report->grouping.groups.items;
    int self = COMPARE(b->self.period, a->self.period);
    int total = COMPARE(b->total.period, a->total.period);
    int order = report->listing.by_total ? total ?: self : self ?: total;

    /* Functions that only call one another have equal figures, and are listed as a chain. */
    return order ?: COMPARE(a->distance, b->distance) ?: group_compare(&groups[a->group], &groups[b->group]);
}

int report_build(struct report *report, const struct profile *profile,
                 const struct listing *listing, struct focus focus)
{
    _cleanup_free_ bool *focused = NULL;
    size_t kept = 0;

    if (focus.function) {
        int r = mark_functions(profile, focus.function, &focused);

        if (r < 0)
            return r;
    }
    report->profile = profile;
    report->listing = *listing;
    report->is_focused = focus.function && listing->key->of_frame;
    grouping_add_profile(&report->grouping, listing->key, profile);
    breakdown_count(&report->breakdown, &report->grouping, profile,
                    (struct marks){focused, focus.shows_callees}, listing->by_total);

    array_for_each (row, &report->breakdown.rows)
        if (row->total.samples)
            report->breakdown.rows.items[kept++] = *row;
    report->breakdown.rows.count = kept;
    if (kept)
        qsort_r(report->breakdown.rows.items, kept, sizeof(struct breakdown_row),
                compare_report_rows, report);
    return 0;
}

/* Only code has a total that differs from its self time. */
static bool has_totals(const struct report *report)
{
    return report->listing.key->of_frame != NULL;
}

static void add_report_columns(const struct report *report, struct table *table)
{
    const char *rate = measures[measure_of(report->profile)].column;
    const char *self = report->is_focused ? "DIRECT" : has_totals(report) ? "SELF" : "SHARE";
    bool has_waits = report->profile->event->has_waits;

    table_add_column(table, self, COLUMN_NUMBER, 0);
    table_add_column(table, rate, COLUMN_NUMBER, 2);
    table_add_column(table, has_waits ? "TIME" : "SAMPLES", COLUMN_NUMBER, 4);
    if (has_totals(report)) {
        table_add_column(table, "  TOTAL", COLUMN_NUMBER, 0);
        table_add_column(table, rate, COLUMN_NUMBER, 3);
    }
    if (has_waits)
        add_cause_columns(&report->listing, table);
    listing_add_columns(&report->listing, table);
}

static void add_amount(const struct report *report, struct table *table,
                       const struct amount *amount, bool is_sort_key)
{
    const struct profile *profile = report->profile;
    double share = measure_in(MEASURE_SHARE, amount, profile);
    enum measure measure = measure_of(profile);
    enum style style = amount->samples ? STYLE_PLAIN : STYLE_FAINT;

    table_add_cell(table, is_sort_key && share >= 0.05 ? STYLE_HEADING : style,
                   measure_format(MEASURE_SHARE, share).text);
    table_add_cell(table, style,
                   measure_format(measure, measure_in(measure, amount, profile)).text);
}

void report_print(const struct report *report, const struct terminal *terminal)
{
    const struct listing *listing = &report->listing;
    _cleanup_(table_done) struct table table = {0};
    bool has_waits = report->profile->event->has_waits;

    add_report_columns(report, &table);
    for (size_t i = 0; i < MIN(report->breakdown.rows.count, listing->limit); i++) {
        const struct breakdown_row *row = &report->breakdown.rows.items[i];

        add_amount(report, &table, &row->self, !listing->by_total);
        table_add_cell(
            &table, STYLE_FAINT,
            (has_waits ? format_duration(row->self.period) : format_count(row->self.samples)).text);
        if (has_totals(report))
            add_amount(report, &table, &row->total, listing->by_total);
        if (has_waits)
            add_cause_cells(listing, &table, &row->cause);
        listing_add_cells(listing, &table, &report->grouping.groups.items[row->group]);
    }
    listing_print(listing, &table, report->breakdown.rows.count, terminal);
}

void report_print_json(const struct report *report)
{
    const struct profile *profile = report->profile;
    enum measure measure = measure_of(profile);
    _cleanup_json_ json_object *object = json_new_object();
    json_object *rows;

    summary_set_json(object, profile);
    json_set_text(object, "by", report->listing.key->name);
    rows = json_set(object, "rows", json_new_array());
    for (size_t i = 0; i < MIN(report->breakdown.rows.count, report->listing.limit); i++) {
        const struct breakdown_row *row = &report->breakdown.rows.items[i];
        json_object *entry =
            listing_add_json(&report->listing, rows, &report->grouping.groups.items[row->group]);

        json_set_uint(entry, "self", row->self.samples);
        json_set_uint(entry, "total", row->total.samples);
        json_set_uint(entry, "self_period", row->self.period);
        json_set_uint(entry, "total_period", row->total.period);
        if (measure_is_of_time(measure)) {
            bool is_cores = measure == MEASURE_CORES;

            json_set_double(entry, is_cores ? "self_cores" : "self_threads",
                            measure_in(measure, &row->self, profile));
            json_set_double(entry, is_cores ? "total_cores" : "total_threads",
                            measure_in(measure, &row->total, profile));
        }
        set_cause(entry, &row->cause);
    }
    json_print(object);
}

/* The table of two profiles. */

void diff_done(struct diff *diff)
{
    grouping_done(&diff->grouping);
    array_free(&diff->rows);
}

static double change_of(struct diff_pair pair)
{
    return pair.current - pair.base;
}

static int compare_diff_rows(const void *left, const void *right, void *context)
{
    const struct diff_row *a = left, *b = right;
    const struct diff *diff = context;
    const struct group *groups = diff->grouping.groups.items;
    int self = COMPARE(fabs(change_of(b->self)), fabs(change_of(a->self)));
    int total = COMPARE(fabs(change_of(b->total)), fabs(change_of(a->total)));
    int order = diff->listing.by_total ? total ?: self : self ?: total;

    return order ?: COMPARE(a->distance, b->distance) ?: group_compare(&groups[a->group], &groups[b->group]);
}

static struct diff_pair pair_of(const struct comparison *sides, const struct amount *base,
                                const struct amount *current)
{
    return (struct diff_pair){measure_in(sides->measure, base, sides->base),
                              measure_in(sides->measure, current, sides->current)};
}

void diff_build(struct diff *diff, const struct comparison *sides, const struct listing *listing)
{
    const struct group_key *key =
        listing->key == &group_by_function ? &group_by_function_name : listing->key;
    _cleanup_(breakdown_done) struct breakdown current = {0};
    _cleanup_(breakdown_done) struct breakdown base = {0};
    static const struct breakdown_row absent = {.distance = UINT32_MAX};

    diff->sides = *sides;
    diff->listing = *listing;

    /* The current side goes first, so that a function is shown with the binary it is in now. */
    grouping_add_profile(&diff->grouping, key, sides->current);
    breakdown_count(&current, &diff->grouping, sides->current, (struct marks){0},
                    listing->by_total);
    grouping_add_profile(&diff->grouping, key, sides->base);
    breakdown_count(&base, &diff->grouping, sides->base, (struct marks){0}, listing->by_total);

    array_for_each (then, &base.rows) {
        const struct breakdown_row *now =
            then->group < current.rows.count ? &current.rows.items[then->group] : &absent;
        struct diff_row row = {then->group, MIN(then->distance, now->distance),
                               pair_of(sides, &then->self, &now->self),
                               pair_of(sides, &then->total, &now->total), now->cause};

        if (change_of(listing->by_total ? row.total : row.self) < 0)
            row.cause = then->cause;
        if (then->total.samples || now->total.samples)
            array_push(&diff->rows, row);
    }
    if (diff->rows.count)
        qsort_r(diff->rows.items, diff->rows.count, sizeof(struct diff_row), compare_diff_rows,
                diff);
}

static void add_change(struct table *table, enum measure measure, double change)
{
    struct short_text size = measure_format(measure, fabs(change));
    char text[sizeof(size) + 1];

    if (streq(size.text, measure_format(measure, 0).text))
        table_add_cell(table, STYLE_FAINT, size.text);
    else
        table_add_cell(table, change > 0 ? STYLE_GREW : STYLE_SHRANK,
                       text_format(text, sizeof(text), "%c%s", change > 0 ? '+' : '-', size.text));
}

static void add_ratio(struct table *table, struct diff_pair pair)
{
    char text[32] = "";

    if (pair.base > 0 && pair.current >= 10 * pair.base)
        text_format(text, sizeof(text), "x%.0f", pair.current / pair.base);
    else if (pair.base > 0 && pair.current > 0)
        text_format(text, sizeof(text), "%+.0f%%", 100 * change_of(pair) / pair.base);
    else if (pair.base > 0 || pair.current > 0)
        text_copy(text, sizeof(text), pair.base > 0 ? "gone" : "new");
    table_add_cell(table, STYLE_FAINT, text);
}

void diff_print(const struct diff *diff, const struct terminal *terminal)
{
    const struct listing *listing = &diff->listing;
    _cleanup_(table_done) struct table table = {0};
    enum measure measure = diff->sides.measure;
    bool has_waits = diff->sides.current->event->has_waits;

    table_add_column(&table, "DELTA", COLUMN_NUMBER, 0);
    table_add_column(&table, "BASE", COLUMN_NUMBER, 2);
    table_add_column(&table, "CURRENT", COLUMN_NUMBER, 0);
    table_add_column(&table, "CHANGE", COLUMN_NUMBER, 3);
    if (has_waits)
        add_cause_columns(listing, &table);
    listing_add_columns(listing, &table);
    for (size_t i = 0; i < MIN(diff->rows.count, listing->limit); i++) {
        const struct diff_row *row = &diff->rows.items[i];
        struct diff_pair pair = listing->by_total ? row->total : row->self;

        add_change(&table, measure, change_of(pair));
        table_add_cell(&table, STYLE_PLAIN, measure_format(measure, pair.base).text);
        table_add_cell(&table, STYLE_PLAIN, measure_format(measure, pair.current).text);
        add_ratio(&table, pair);
        if (has_waits)
            add_cause_cells(listing, &table, &row->cause);
        listing_add_cells(listing, &table, &diff->grouping.groups.items[row->group]);
    }
    listing_print(listing, &table, diff->rows.count, terminal);
}

void diff_print_json(const struct diff *diff)
{
    _cleanup_json_ json_object *object = json_new_object();
    json_object *rows;

    json_set_text(object, "unit", measures[diff->sides.measure].json);
    json_set_text(object, "by", diff->listing.key->name);
    summary_set_json(json_set(object, "base", json_new_object()), diff->sides.base);
    summary_set_json(json_set(object, "current", json_new_object()), diff->sides.current);
    rows = json_set(object, "rows", json_new_array());
    for (size_t i = 0; i < MIN(diff->rows.count, diff->listing.limit); i++) {
        const struct diff_row *row = &diff->rows.items[i];
        json_object *entry =
            listing_add_json(&diff->listing, rows, &diff->grouping.groups.items[row->group]);

        json_set_double(entry, "base", row->self.base);
        json_set_double(entry, "current", row->self.current);
        json_set_double(entry, "delta", change_of(row->self));
        json_set_double(entry, "base_total", row->total.base);
        json_set_double(entry, "current_total", row->total.current);
        json_set_double(entry, "delta_total", change_of(row->total));
        set_cause(entry, &row->cause);
    }
    json_print(object);
}
