#include "views/summary.h"

#include "base/text.h"
#include "input/pool.h"
#include "perfdata/format.h"
#include "views/figures.h"

#include <inttypes.h>

#define GAPS_LISTED_MAX 4
/* Less than this is only the jitter with which segments tie themselves to the wall clock. */
#define SHORTEST_HOLE_NS NS_PER_MS
#define FIELD_INDENT 9
/* The streams of a session begin and end a moment apart. */
#define WAITS_RECORDED_MIN 0.95
/* Of all frames: from here on the head says whose are unnamed, and names binaries with a fifth. */
#define UNNAMED_NOTED_MIN 0.1
#define UNNAMED_LISTED_MAX 3

void summary_done(struct summary *summary)
{
    labels_done(&summary->fields);
    string_list_done(&summary->warnings);
}

static void describe_window(struct buffer *out, const struct profile *profile)
{
    int64_t start = profile->coverage.start_ns, end = profile->coverage.end_ns;
    struct local_time from = local_time_at(start), to = local_time_at(end);

    if (streq(from.date, to.date) && streq(from.zone, to.zone))
        buffer_printf(out, "%s %s to %s %s", from.date, from.clock, to.clock, to.zone);
    else
        buffer_printf(out, "%s to %s", format_time(start).text, format_time(end).text);
    buffer_printf(out, " (%s)", format_duration((uint64_t)end - (uint64_t)start).text);
}

static void describe_samples(struct buffer *out, const struct profile *profile)
{
    const struct coverage *coverage = &profile->coverage;
    struct amount all = {coverage->samples, coverage->period, coverage->weight, 0};
    _cleanup_free_ char *event = text_printable(profile->event->name);
    enum measure measure = measure_of(profile);

    buffer_printf(out, "%s of %s, %s on average", format_count(all.samples).text, event,
                  measure_describe(measure, measure_in(measure, &all, profile)).text);
}

static void describe_idle(struct buffer *out, const struct profile *profile)
{
    const struct coverage *coverage = &profile->coverage;

    if (!coverage->idle_weight) {
        buffer_append_text(out, "none left out");
        return;
    }
    buffer_printf(
        out, "%s left out, %s on average; --wait-kind all shows it",
        format_duration(coverage->idle_weight).text,
        measure_describe(MEASURE_THREADS, share_of(coverage->idle_weight, coverage->recorded_ns))
            .text);
}

/* Rounding must not turn "some" into "none". */
static void describe_share(struct buffer *out, uint64_t part, uint64_t whole, const char *what)
{
    double percent = 100 * share_of(part, whole);

    if (part && percent < 0.1)
        buffer_printf(out, "<0.1%% %s", what);
    else
        buffer_printf(out, "%.1f%% %s", percent, what);
}

static void describe_stacks(struct buffer *out, const struct profile *profile)
{
    const struct coverage *coverage = &profile->coverage;

    describe_share(out, coverage->truncated, coverage->samples, "truncated, ");
    describe_share(out, coverage->unnamed_frames, coverage->frames, "of frames unnamed");
}

static void describe_gaps(struct buffer *out, const struct profile *profile)
{
    const struct coverage *coverage = &profile->coverage;
    uint64_t length = (uint64_t)coverage->end_ns - (uint64_t)coverage->start_ns;
    uint64_t missing = length - MIN(coverage->recorded_ns, length);
    size_t count = coverage->gaps.list.count;

    if (count == 0 && missing < SHORTEST_HOLE_NS && !coverage->lost) {
        buffer_append_text(out, "none");
        return;
    }
    buffer_printf(out, "%s gap%s", count ? format_count(count).text : "no marked",
                  count == 1 ? "" : "s");
    if (missing >= SHORTEST_HOLE_NS)
        buffer_printf(out, ", %s not recorded", format_duration(missing).text);
    if (coverage->lost)
        buffer_printf(out, ", %s samples lost", format_count(coverage->lost).text);
}

static const struct field {
    const char *name;
    void (*describe)(struct buffer *out, const struct profile *profile);
    bool is_about_waits;
} fields[] = {
    {"Window", describe_window, false}, {"Samples", describe_samples, false},
    {"Idle", describe_idle, true},      {"Stacks", describe_stacks, false},
    {"Gaps", describe_gaps, false},
};

static void warn_of_gaps(struct summary *summary, const struct gaps *gaps, const char *side)
{
    size_t listed = MIN(gaps->list.count, GAPS_LISTED_MAX);

    for (size_t i = 0; i < listed; i++) {
        _cleanup_free_ char *gap = gap_describe(&gaps->list.items[i]);

        array_push(&summary->warnings, xasprintf("%sGap at %s", side, gap));
    }
    if (gaps->list.count > listed)
        array_push(&summary->warnings, xasprintf("%s%zu more gaps; perfctl timeline shows them all",
                                                 side, gaps->list.count - listed));
}

static void warn_of_other_events(struct summary *summary, const struct profile *profile,
                                 const char *side)
{
    _cleanup_(buffer_done) struct buffer others = {0};

    array_for_each (event, &profile->events)
        if (event != profile->event && event->samples)
            buffer_printf(&others, "%s%s (%s)", others.size ? ", " : "", event->name,
                          format_count(event->samples).text);
    if (others.size)
        array_push(&summary->warnings,
                   xasprintf("%sNot shown: %s; choose with --event", side, buffer_text(&others)));
}

static void warn_of_missing_waits(struct summary *summary, const struct coverage *coverage,
                                  const char *side)
{
    if (coverage->lost)
        array_push(&summary->warnings,
                   xasprintf("%sLost waits are not made up for: the figures may be too low", side));
    if (share_of(coverage->waits_recorded_ns, coverage->recorded_ns) < WAITS_RECORDED_MIN &&
        coverage->recorded_ns)
        array_push(
            &summary->warnings,
            xasprintf("%sWaits were recorded for only %s of the window, and are averaged over that",
                      side, format_duration(coverage->waits_recorded_ns).text));
    if (coverage->has_untimed_waits)
        array_push(&summary->warnings, xasprintf("%sperf has summed waits without their times: "
                                                 "they are spread over its whole recording",
                                                 side));
}

/* The builds and copies of a binary, by its name. */
struct unnamed_code {
    const struct profile_binary *binary;
    uint64_t frames;
};

struct unnamed_list {
    ARRAY(struct unnamed_code) list;
};

static int compare_unnamed(const void *left, const void *right)
{
    const struct unnamed_code *a = left, *b = right;

    return COMPARE(b->frames, a->frames) ?: strcmp(a->binary->name, b->binary->name);
}

/* Those with the most unnamed frames come first. */
static void list_unnamed(const struct profile *profile, struct unnamed_list *unnamed)
{
    _cleanup_(intern_done) struct intern names = {0};

    array_for_each (binary, &profile->binaries) {
        if (!binary->unnamed_frames)
            continue;

        uint32_t number = intern_add_text(&names, binary->name);
        if (number < unnamed->list.count)
            unnamed->list.items[number].frames += binary->unnamed_frames;
        else
            array_push(&unnamed->list, (struct unnamed_code){binary, binary->unnamed_frames});
    }
    array_sort(&unnamed->list, compare_unnamed);
}

/* NULL if there is none. */
static const char *remedy_for(const struct profile_binary *binary)
{
    const char *servers = getenv("DEBUGINFOD_URLS");

    if (streq(binary->path, JIT_NAME))
        return "have the runtime write a perf map, as node --perf-basic-prof does";
    if (streq(binary->path, KERNEL_NAME))
        return "run perfctl doctor on the host that recorded, or give its symbols with "
               "--symbol-dir";
    if (binary->path[0] != '/' || binary->name[0] == '[')
        return NULL;
    if (!binary->id.size || binary->id.is_content_key || (servers && *servers))
        return "install debug symbols, or give their folder with --symbol-dir";
    return "install debug symbols, give their folder with --symbol-dir, or set DEBUGINFOD_URLS";
}

/* Neighbours with one remedy share a line. */
static void warn_of_unnamed(struct summary *summary, const struct profile *profile,
                            const char *side)
{
    _cleanup_(array_done) struct unnamed_list unnamed = {0};
    _cleanup_(buffer_done) struct buffer names = {0};
    uint64_t all = profile->coverage.frames;
    size_t count = 0;

    if (share_of(profile->coverage.unnamed_frames, all) < UNNAMED_NOTED_MIN)
        return;
    list_unnamed(profile, &unnamed);
    array_for_each (code, &unnamed.list)
        if (count < UNNAMED_LISTED_MAX && remedy_for(code->binary) &&
            (!count || share_of(code->frames, all) >= UNNAMED_NOTED_MIN / 5))
            unnamed.list.items[count++] = *code;
    for (size_t i = 0; i < count; i++) {
        const struct unnamed_code *code = &unnamed.list.items[i];
        const char *remedy = remedy_for(code->binary);

        buffer_printf(&names, "%s%s (%.1f%%%s)", names.size ? ", " : "", code->binary->name,
                      100 * share_of(code->frames, all), names.size ? "" : " of frames");
        if (i + 1 < count && streq(remedy, remedy_for(code[1].binary)))
            continue;
        array_push(&summary->warnings,
                   xasprintf("%sNames are missing in %s: %s", side, buffer_text(&names), remedy));
        names.size = 0;
    }
}

static void add_warnings(struct summary *summary, const struct profile *profile, const char *side)
{
    warn_of_gaps(summary, &profile->coverage.gaps, side);
    if (profile->coverage.damaged)
        array_push(&summary->warnings,
                   xasprintf("%sDamaged parts of the input are left out", side));
    array_for_each (refusal, &profile->coverage.refusals)
        array_push(&summary->warnings, xasprintf("%s%s", side, *refusal));
    warn_of_unnamed(summary, profile, side);
    if (profile->coverage.thinning > 1)
        array_push(&summary->warnings,
                   xasprintf("%sThe figures are estimates from one sample in %" PRIu64
                             "; a shorter window or a filter gives exact ones",
                             side, profile->coverage.thinning));
    if (profile->coverage.clock_estimated)
        array_push(&summary->warnings,
                   xasprintf("%sThe recording has no wall clock: times are estimates", side));
    if (profile->event->has_waits)
        warn_of_missing_waits(summary, &profile->coverage, side);
    else
        warn_of_other_events(summary, profile, side);
}

void summary_add_profile(struct summary *summary, const struct profile *profile)
{
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        _cleanup_(buffer_done) struct buffer text = {0};

        if (fields[i].is_about_waits && !profile->event->has_waits)
            continue;
        fields[i].describe(&text, profile);
        labels_set(&summary->fields, fields[i].name, buffer_text(&text));
    }
    add_warnings(summary, profile, "");
}

static void add_side(struct summary *summary, const char *name, const struct profile *profile)
{
    _cleanup_(buffer_done) struct buffer text = {0};

    describe_window(&text, profile);
    buffer_append_text(&text, "\nsamples: ");
    describe_samples(&text, profile);
    if (profile->event->has_waits) {
        buffer_append_text(&text, "\nidle: ");
        describe_idle(&text, profile);
    }
    buffer_append_text(&text, "\nstacks: ");
    describe_stacks(&text, profile);
    buffer_append_text(&text, "; gaps: ");
    describe_gaps(&text, profile);
    labels_set(&summary->fields, name, buffer_text(&text));
}

void summary_add_comparison(struct summary *summary, const struct profile *base,
                            const struct profile *current)
{
    add_side(summary, "Base", base);
    add_side(summary, "Current", current);
    add_warnings(summary, base, "Base: ");
    add_warnings(summary, current, "Current: ");
}

/* A word that is wider than the terminal takes further lines. */
static size_t print_line(const struct terminal *terminal, const char *name, enum style style,
                         const char *text)
{
    _cleanup_free_ char *padded = xasprintf("%-*s", FIELD_INDENT, name);
    size_t width = FIELD_INDENT + terminal_text_width(text);

    terminal_write(terminal, STYLE_FAINT, padded);
    terminal_write(terminal, style, text);
    fputc('\n', terminal->out);
    return terminal->width ? (width - 1) / terminal->width + 1 : 1;
}

static size_t print_field(const struct terminal *terminal, const char *name, enum style style,
                          const char *text)
{
    _cleanup_free_ char *printable = text_printable(text);
    _cleanup_(buffer_done) struct buffer wrapped = {0};
    size_t lines = 0;

    text_append_wrapped(&wrapped, printable, 0, 0,
                        terminal->width > FIELD_INDENT ? terminal->width - FIELD_INDENT : SIZE_MAX);
    for (char *rest = buffer_text(&wrapped); rest; name = "")
        lines += print_line(terminal, name, style, strsep(&rest, "\n"));
    return lines;
}

size_t summary_print(const struct summary *summary, const struct terminal *terminal)
{
    size_t lines = 0;

    array_for_each (field, &summary->fields.list) {
        _cleanup_free_ char *value = xstrdup(field->value);
        const char *name = field->name;

        for (char *rest = value; rest; name = "")
            lines += print_field(terminal, name, STYLE_PLAIN, strsep(&rest, "\n"));
    }
    array_for_each (warning, &summary->warnings)
        lines += print_field(terminal, "Note", STYLE_WARNING, *warning);
    return lines;
}

static json_object *unnamed_to_json(const struct profile *profile)
{
    _cleanup_(array_done) struct unnamed_list unnamed = {0};
    json_object *list = json_new_array();

    list_unnamed(profile, &unnamed);
    array_for_each (code, &unnamed.list) {
        json_object *entry = json_append(list, json_new_object());

        json_set_text(entry, "binary", code->binary->name);
        json_set_uint(entry, "frames", code->frames);
    }
    return list;
}

void summary_set_json(json_object *object, const struct profile *profile)
{
    const struct coverage *coverage = &profile->coverage;
    enum measure measure = measure_of(profile);
    json_object *events, *hosts, *refusals;

    json_set_int(object, "start_us", coverage->start_ns / (int64_t)NS_PER_US);
    json_set_int(object, "end_us", coverage->end_ns / (int64_t)NS_PER_US);
    json_set_uint(object, "recorded_us", coverage->recorded_ns / NS_PER_US);
    json_set_bool(object, "clock_estimated", coverage->clock_estimated);
    json_set_text(object, "event", profile->event->name);
    json_set_uint(object, "samples", coverage->samples);
    json_set_uint(object, "period", coverage->period);
    if (measure_is_of_time(measure))
        json_set_double(object, measures[measure].json,
                        share_of(coverage->weight, coverage->recorded_ns));
    if (profile->event->has_waits) {
        json_set_uint(object, "idle_us", coverage->idle_weight / NS_PER_US);
        json_set_double(object, "idle_threads",
                        share_of(coverage->idle_weight, coverage->recorded_ns));
        json_set_uint(object, "waits_recorded_us", coverage->waits_recorded_ns / NS_PER_US);
    }
    json_set_uint(object, "lost", coverage->lost);
    json_set_uint(object, "stacks_truncated", coverage->truncated);
    json_set_uint(object, "frames", coverage->frames);
    json_set_uint(object, "frames_unnamed", coverage->unnamed_frames);
    json_set(object, "unnamed_in", unnamed_to_json(profile));
    json_set_uint(object, "thinning", MAX(coverage->thinning, 1));
    json_set_bool(object, "damaged", coverage->damaged > 0);

    refusals = json_set(object, "runtime_problems", json_new_array());
    array_for_each (refusal, &coverage->refusals)
        json_append(refusals, json_new_text(*refusal));
    hosts = json_set(object, "hosts", json_new_array());
    array_for_each (host, &profile->hosts)
        json_append(hosts, json_new_text(host->name));
    events = json_set(object, "events", json_new_array());
    array_for_each (event, &profile->events) {
        json_object *entry = json_append(events, json_new_object());

        json_set_text(entry, "name", event->name);
        json_set_uint(entry, "samples", event->samples);
    }
    json_set(object, "gaps", gaps_to_json(&coverage->gaps));
}
