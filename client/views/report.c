#include "views/report.h"

#include "views/summary.h"

void report_done(struct report *report)
{
    grouping_done(&report->grouping);
    breakdown_done(&report->breakdown);
}

static int compare_rows(const void *left, const void *right, void *context)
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
                 const struct listing *listing, const char *callee)
{
    _cleanup_free_ bool *callees = NULL;
    size_t kept = 0;

    if (callee) {
        int r = breakdown_find_callees(profile, callee, &callees);

        if (r < 0)
            return r;
    }
    report->profile = profile;
    report->listing = *listing;
    report->of_callers = callee && listing->key->of_frame;
    grouping_add_profile(&report->grouping, listing->key, profile);
    breakdown_count(&report->breakdown, &report->grouping, profile, callees);

    array_for_each (row, &report->breakdown.rows)
        if (row->total.samples)
            report->breakdown.rows.items[kept++] = *row;
    report->breakdown.rows.count = kept;
    if (kept)
        qsort_r(report->breakdown.rows.items, kept, sizeof(struct breakdown_row), compare_rows,
                report);
    return 0;
}

/* Only code has a total that differs from its self time. */
static bool has_totals(const struct report *report)
{
    return report->listing.key->of_frame != NULL;
}

static void add_columns(const struct report *report, struct table *table)
{
    const char *rate = measure_title(measure_of(report->profile));
    const char *self = report->of_callers ? "DIRECT" : has_totals(report) ? "SELF" : "SHARE";

    table_add_column(table, self, COLUMN_NUMBER, 0);
    table_add_column(table, rate, COLUMN_NUMBER, 2);
    table_add_column(table, "SAMPLES", COLUMN_NUMBER, 4);
    if (has_totals(report)) {
        table_add_column(table, "  TOTAL", COLUMN_NUMBER, 0);
        table_add_column(table, rate, COLUMN_NUMBER, 3);
    }
    listing_add_columns(&report->listing, table, report->listing.key->title);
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

    add_columns(report, &table);
    for (size_t i = 0; i < MIN(report->breakdown.rows.count, listing->limit); i++) {
        const struct breakdown_row *row = &report->breakdown.rows.items[i];

        add_amount(report, &table, &row->self, !listing->by_total);
        table_add_cell(&table, STYLE_FAINT, format_count(row->self.samples).text);
        if (has_totals(report))
            add_amount(report, &table, &row->total, listing->by_total);
        listing_add_cells(listing, &table, &report->grouping.groups.items[row->group]);
    }
    listing_print(listing, &table, report->breakdown.rows.count, terminal);
}

json_object *report_to_json(const struct report *report)
{
    const struct profile *profile = report->profile;
    json_object *object = json_new_object(), *rows;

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
        if (profile->event->has_cpu_time) {
            json_set_double(entry, "self_cores", measure_in(MEASURE_CORES, &row->self, profile));
            json_set_double(entry, "total_cores", measure_in(MEASURE_CORES, &row->total, profile));
        }
    }
    return object;
}
