#include "views/timeline.h"

#include "base/text.h"
#include "views/figures.h"
#include "views/summary.h"
#include "views/table.h"

#define TOP_PRINTED 3
#define NAME_WIDTH 32
#define BAR_WIDTH 20

void timeline_done(struct timeline *timeline)
{
    grouping_done(&timeline->grouping);
    array_free(&timeline->steps);
}

static void offer_group(struct timeline_step *step, struct timeline_group entry)
{
    size_t at = step->top_count;

    for (; at > 0 && step->top[at - 1].amount.period < entry.amount.period; at--)
        if (at < TIMELINE_TOP_MAX)
            step->top[at] = step->top[at - 1];
    if (at < TIMELINE_TOP_MAX)
        step->top[at] = entry;
    step->top_count = MIN(step->top_count + 1, TIMELINE_TOP_MAX);
}

/* Counts the rows from FIRST to END. BY_GROUP is all zeros before and after. */
static void count_step(struct timeline *timeline, struct timeline_step *step, size_t first,
                       size_t end, struct amount *by_group)
{
    const struct profile *profile = timeline->profile;

    for (size_t i = first; i < end; i++) {
        const struct profile_row *row = &profile->rows.items[i];

        amount_add(&step->amount, row);
        amount_add(&by_group[grouping_of_row(&timeline->grouping, profile, row)], row);
    }
    for (size_t i = first; i < end; i++) {
        uint32_t group = grouping_of_row(&timeline->grouping, profile, &profile->rows.items[i]);

        if (by_group[group].samples)
            offer_group(step, (struct timeline_group){group, by_group[group]});
        by_group[group] = (struct amount){0};
    }
}

void timeline_build(struct timeline *timeline, const struct profile *profile,
                    const struct group_key *key)
{
    _cleanup_free_ struct amount *by_group = NULL;
    size_t end = 0;

    timeline->profile = profile;
    grouping_add_profile(&timeline->grouping, key, profile);
    by_group = xcalloc(timeline->grouping.groups.count, sizeof(*by_group));
    for (uint32_t bucket = 0; bucket < profile->bucket_count; bucket++) {
        struct timeline_step step = {.range = bucket_range(profile, bucket)};
        size_t first = end;

        while (end < profile->rows.count && profile->rows.items[end].bucket == bucket)
            end++;
        step.recorded_ns = bucket_recorded_ns(profile, bucket, end > first);
        step.is_lower_bound = map_get(&profile->coverage.blind_buckets, bucket);
        count_step(timeline, &step, first, end, by_group);
        array_push(&timeline->steps, step);
    }
}

static double rate_of(const struct timeline *timeline, const struct timeline_step *step,
                      const struct amount *amount)
{
    return measure_over(measure_of(timeline->profile), amount->bucket_weight, step->recorded_ns);
}

/* NULL if all was idle. A step that was barely recorded can show any rate, and does not count. */
static const struct timeline_step *busiest_step(const struct timeline *timeline)
{
    const struct timeline_step *busiest = NULL;
    uint64_t longest = 0;
    double peak = 0;

    array_for_each (step, &timeline->steps)
        longest = MAX(longest, step->recorded_ns);
    array_for_each (step, &timeline->steps) {
        if (step->recorded_ns >= longest / 2 && rate_of(timeline, step, &step->amount) > peak) {
            peak = rate_of(timeline, step, &step->amount);
            busiest = step;
        }
    }
    return busiest;
}

/* Gaps of one cause are named once. */
static void describe_gaps(struct buffer *out, const struct coverage *coverage,
                          struct wall_range range)
{
    uint32_t seen = 0;

    array_for_each (gap, &coverage->gaps.list) {
        struct wall_range times = gap_range(coverage, gap);
        uint32_t cause = 1U << gap->cause % 32;
        bool is_before = times.end_ns <= range.start_ns && times.start_ns < range.start_ns;

        if (is_before || times.start_ns >= range.end_ns || (seen & cause))
            continue;
        buffer_printf(out, "%s%s", seen ? ", " : "[gap: ", gap_cause_name(gap->cause));
        seen |= cause;
    }
    if (seen)
        buffer_append_text(out, "]");
}

static void describe_top(struct buffer *out, const struct timeline *timeline,
                         const struct timeline_step *step)
{
    for (size_t i = 0; i < MIN(step->top_count, TOP_PRINTED); i++) {
        const struct timeline_group *entry = &step->top[i];
        _cleanup_free_ char *whole =
            text_printable(timeline->grouping.groups.items[entry->group].name);
        _cleanup_free_ char *name = terminal_shorten(whole, NAME_WIDTH);
        double percent = 100 * share_of(entry->amount.period, step->amount.period);

        if (i > 0 && percent < 1)
            return;
        buffer_printf(out, "%s%s %.0f%%", i ? ", " : out->size ? " " : "", name, percent);
    }
}

static struct short_text format_step_start(const struct profile *profile, int64_t wall)
{
    struct local_time first = local_time_at(profile->coverage.start_ns);
    struct local_time last = local_time_at(profile->coverage.end_ns), local = local_time_at(wall);
    bool dated = !streq(first.date, last.date), zoned = !streq(first.offset, last.offset);
    char fraction[8] = "";
    struct short_text out;

    if (profile->step_ns % NS_PER_SEC)
        text_format(fraction, sizeof(fraction), ".%03u",
                    (unsigned)((uint64_t)wall % NS_PER_SEC / NS_PER_MS));
    text_format(out.text, sizeof(out.text), "%s%s%s%s%s%s", dated ? local.date : "",
                dated ? " " : "", local.clock, fraction, zoned ? " " : "", zoned ? local.zone : "");
    return out;
}

static void add_step(struct table *table, const struct timeline *timeline,
                     const struct timeline_step *step, double peak, const struct terminal *terminal)
{
    const struct profile *profile = timeline->profile;
    double rate = rate_of(timeline, step, &step->amount);
    _cleanup_free_ char *bar = terminal_bar(terminal, peak > 0 ? rate / peak : 0, BAR_WIDTH);
    _cleanup_(buffer_done) struct buffer note = {0};
    enum style note_style;

    describe_gaps(&note, &profile->coverage, step->range);
    note_style = note.size ? STYLE_WARNING : STYLE_PLAIN;
    describe_top(&note, timeline, step);
    table_add_cell(table, STYLE_PLAIN, format_step_start(profile, step->range.start_ns).text);
    if (step->recorded_ns) {
        _cleanup_free_ char *text = xasprintf("%s%s", step->is_lower_bound ? ">" : "",
                                              measure_format(measure_of(profile), rate).text);

        table_add_cell(table, STYLE_PLAIN, text);
        table_add_cell(table, STYLE_BAR, bar);
    } else {
        uint64_t length = (uint64_t)step->range.end_ns - (uint64_t)step->range.start_ns;
        _cleanup_free_ char *text = xasprintf("%s not recorded", format_duration(length).text);

        table_add_cell(table, STYLE_WARNING, "-");
        table_add_cell(table, STYLE_WARNING, text);
    }
    table_add_cell(table, note_style, buffer_text(&note));
}

/* A run of steps without any recording is one row. */
static struct timeline_step take_row(const struct timeline *timeline, size_t *next)
{
    const struct timeline_step *steps = timeline->steps.items;
    struct timeline_step row = steps[(*next)++];

    while (!row.recorded_ns && *next < timeline->steps.count && !steps[*next].recorded_ns)
        row.range.end_ns = steps[(*next)++].range.end_ns;
    return row;
}

/* The flags are in a form that means the same in any zone, and needs no quotes. */
static void print_busiest(const struct timeline *timeline, const struct timeline_step *step,
                          const char *source, const struct terminal *terminal)
{
    const struct profile *profile = timeline->profile;
    uint64_t span = ALIGN_UP(profile->step_ns, 2 * NS_PER_SEC);
    int64_t middle = step->range.start_ns + (step->range.end_ns - step->range.start_ns) / 2;
    struct local_time around = local_time_at(middle);
    double rate = rate_of(timeline, step, &step->amount);

    fprintf(terminal->out, "\n%s at %s, with %s. To see why:\n",
            profile->event->has_waits ? "Highest" : "Busiest",
            format_step_start(profile, step->range.start_ns).text,
            measure_describe(measure_of(profile), rate).text);
    fprintf(terminal->out, "  perfctl flame%s --around %sT%s%.3s:%s --span %s\n", source,
            around.date, around.clock, around.offset, around.offset + 3,
            format_duration_exact(span).text);
}

void timeline_print(const struct timeline *timeline, const char *source,
                    const struct terminal *terminal)
{
    const struct timeline_step *busiest = busiest_step(timeline);
    double peak = busiest ? rate_of(timeline, busiest, &busiest->amount) : 0;
    _cleanup_(table_done) struct table table = {0};

    table_add_column(&table, "TIME", COLUMN_TEXT, 0);
    table_add_column(&table, measures[measure_of(timeline->profile)].column, COLUMN_NUMBER, 0);
    table_add_column(&table, "", COLUMN_TEXT, 1);
    table_add_column(&table, timeline->grouping.key->title, COLUMN_NOTE, 0);
    for (size_t next = 0; next < timeline->steps.count;) {
        struct timeline_step row = take_row(timeline, &next);

        add_step(&table, timeline, &row, peak, terminal);
    }
    fputc('\n', terminal->out);
    table_print(&table, terminal);
    if (busiest)
        print_busiest(timeline, busiest, source, terminal);
}

static void set_amount(json_object *object, const struct timeline *timeline,
                       const struct timeline_step *step, const struct amount *amount)
{
    enum measure measure = measure_of(timeline->profile);

    json_set_uint(object, "samples", amount->samples);
    json_set_uint(object, "period", amount->period);
    if (measure_is_of_time(measure))
        json_set_double(object, measures[measure].json, rate_of(timeline, step, amount));
}

void timeline_print_json(const struct timeline *timeline)
{
    _cleanup_json_ json_object *object = json_new_object();
    json_object *rows;

    summary_set_json(object, timeline->profile);
    json_set_text(object, "by", timeline->grouping.key->name);
    json_set_uint(object, "step_us", timeline->profile->step_ns / NS_PER_US);
    rows = json_set(object, "rows", json_new_array());
    array_for_each (step, &timeline->steps) {
        json_object *row = json_append(rows, json_new_object()), *top;

        json_set_int(row, "start_us", step->range.start_ns / (int64_t)NS_PER_US);
        json_set_int(row, "end_us", step->range.end_ns / (int64_t)NS_PER_US);
        json_set_uint(row, "recorded_us", step->recorded_ns / NS_PER_US);
        json_set_bool(row, "lower_bound", step->is_lower_bound);
        set_amount(row, timeline, step, &step->amount);
        top = json_set(row, "top", json_new_array());
        for (size_t i = 0; i < step->top_count; i++) {
            json_object *entry = json_append(top, json_new_object());

            json_set_text(entry, "name", timeline->grouping.groups.items[step->top[i].group].name);
            set_amount(entry, timeline, step, &step->top[i].amount);
        }
    }
    json_print(object);
}
