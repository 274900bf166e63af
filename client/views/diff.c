#include "views/diff.h"

#include "base/text.h"
#include "views/breakdown.h"
#include "views/summary.h"

#include <math.h>

void diff_done(struct diff *diff)
{
    grouping_done(&diff->grouping);
    array_free(&diff->rows);
}

static double change_of(struct diff_pair pair)
{
    return pair.current - pair.base;
}

static int compare_rows(const void *left, const void *right, void *context)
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
    breakdown_count(&current, &diff->grouping, sides->current, NULL);
    grouping_add_profile(&diff->grouping, key, sides->base);
    breakdown_count(&base, &diff->grouping, sides->base, NULL);

    array_for_each (then, &base.rows) {
        const struct breakdown_row *now =
            then->group < current.rows.count ? &current.rows.items[then->group] : &absent;

        if (then->total.samples || now->total.samples)
            array_push(&diff->rows,
                       (struct diff_row){then->group, MIN(then->distance, now->distance),
                                         pair_of(sides, &then->self, &now->self),
                                         pair_of(sides, &then->total, &now->total)});
    }
    if (diff->rows.count)
        qsort_r(diff->rows.items, diff->rows.count, sizeof(struct diff_row), compare_rows, diff);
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

    table_add_column(&table, "DELTA", COLUMN_NUMBER, 0);
    table_add_column(&table, "BASE", COLUMN_NUMBER, 2);
    table_add_column(&table, "CURRENT", COLUMN_NUMBER, 0);
    table_add_column(&table, "CHANGE", COLUMN_NUMBER, 3);
    listing_add_columns(listing, &table, listing->key->title);
    for (size_t i = 0; i < MIN(diff->rows.count, listing->limit); i++) {
        const struct diff_row *row = &diff->rows.items[i];
        struct diff_pair pair = listing->by_total ? row->total : row->self;

        add_change(&table, measure, change_of(pair));
        table_add_cell(&table, STYLE_PLAIN, measure_format(measure, pair.base).text);
        table_add_cell(&table, STYLE_PLAIN, measure_format(measure, pair.current).text);
        add_ratio(&table, pair);
        listing_add_cells(listing, &table, &diff->grouping.groups.items[row->group]);
    }
    listing_print(listing, &table, diff->rows.count, terminal);
}

json_object *diff_to_json(const struct diff *diff)
{
    json_object *object = json_new_object(), *rows;

    json_set_text(object, "unit", measure_name(diff->sides.measure));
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
    }
    return object;
}
