#include "views/why.h"

#include "base/text.h"
#include "views/figures.h"

#define INDENT 3
#define TEXT_WIDTH_MAX 100
#define NAME_WIDTH_MAX 120
#define GAPS_LISTED_MAX 4
#define MANY_PROCESSES 10

static uint64_t length_of(struct wall_range range)
{
    return (uint64_t)(range.end_ns - range.start_ns);
}

static unsigned milliseconds_of(int64_t wall_ns)
{
    return (unsigned)((uint64_t)wall_ns % NS_PER_SEC / NS_PER_MS);
}

static void append_name(struct buffer *out, const char *before, const char *name)
{
    _cleanup_free_ char *printable = text_printable(name);
    _cleanup_free_ char *shortened = terminal_shorten(printable, NAME_WIDTH_MAX);

    buffer_printf(out, "%s%s", before, shortened);
}

static const char *activity_of(const struct finding *finding)
{
    static const char *const phrases[][2] = {
        {"", "used more CPU"},
        {"cpu", "waited for a CPU"},
        {"throttled", "was held back by its CPU quota"},
        {"disk", "waited for the disk"},
        {"memory", "waited for memory"},
        {"lock", "waited for a lock"},
        {"network", "waited on a socket"},
        {"pipe", "waited on a pipe"},
        {"sleep", "slept"},
        {"child", "waited for a child"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(phrases); i++)
        if (streq(finding->wait, phrases[i][0]))
            return phrases[i][1];
    return "waited";
}

static void describe_service(struct buffer *out, const struct why *why,
                             const struct finding *finding)
{
    const char *owner = *finding->pod ? finding->pod : finding->unit;

    append_name(out, "", finding->comm);
    if (*owner || *finding->container) {
        append_name(out, " (", *owner ? owner : finding->container);
        buffer_append_text(out, ")");
    }
    if (why->has_many_hosts)
        append_name(out, " on ", finding->host);
}

static void describe_time(struct buffer *out, const struct finding *finding)
{
    struct short_text length = format_duration(length_of(finding->during));
    bool is_earlier = finding->began_ns < finding->during.start_ns;

    buffer_printf(out, " It began at %s", local_time_at(finding->began_ns).clock);
    if (length_of(finding->during) < 10 * NS_PER_SEC)
        buffer_printf(out, ".%u", milliseconds_of(finding->began_ns) / 100);
    if (is_earlier)
        buffer_append_text(out, ", before the window,");
    if (finding->goes_on)
        buffer_append_text(out, " and did not end in the window.");
    else if (is_earlier)
        buffer_printf(out, " and ended at %s.", local_time_at(finding->during.end_ns).clock);
    else
        buffer_printf(out, " and lasted %s.", length.text);
}

static void describe_circumstances(struct buffer *out, const struct finding *finding)
{
    /* Whoever ran meanwhile is not to blame for a quota. */
    if (*finding->waker && !streq(finding->wait, "throttled")) {
        bool is_for_cpu = streq(finding->wait, "cpu");

        append_name(out, is_for_cpu ? " The CPU ran " : " It was woken by ", finding->waker);
        if (finding->waker_pid > 0)
            buffer_printf(out, " (pid %d)", finding->waker_pid);
        buffer_append_text(out, is_for_cpu ? " meanwhile." : ".");
    }
    if (finding->new_processes >= MANY_PROCESSES)
        buffer_printf(out, " At least %s processes were started.",
                      format_count(finding->new_processes).text);
    else if (finding->is_new_program && !*finding->wait)
        buffer_append_text(out, " The program had not been seen running before.");
    else if (finding->new_processes && !*finding->wait)
        buffer_append_text(out, " The process had not been seen running before.");
    if (*finding->new_build) {
        append_name(out, " A new build of ", finding->new_build);
        buffer_append_text(out, " was running.");
    }
}

static char *finding_text(const struct why *why, const struct finding *finding)
{
    _cleanup_(buffer_done) struct buffer out = {0};

    describe_service(&out, why, finding);
    buffer_printf(&out, " %s", activity_of(finding));
    if (*finding->function)
        append_name(&out, " in ", finding->function);
    array_for_each (caller, &finding->callers)
        append_name(&out, caller == finding->callers.items ? ", called from " : " in ", *caller);
    buffer_printf(&out, ": %.2f %s, up from %.2f.", finding->current,
                  *finding->wait ? "threads" : "cores", finding->base);
    describe_time(&out, finding);
    describe_circumstances(&out, finding);
    return xstrdup(buffer_text(&out));
}

static void append_time(struct buffer *out, const char *flag, int64_t wall_ns)
{
    struct local_time time = local_time_at(wall_ns);

    buffer_printf(out, " %s %sT%s", flag, time.date, time.clock);
    if (milliseconds_of(wall_ns))
        buffer_printf(out, ".%03u", milliseconds_of(wall_ns));
    buffer_printf(out, "%.3s:%s", time.offset, time.offset + 3);
}

static char *finding_command(const struct finding *finding, const char *source)
{
    _cleanup_(buffer_done) struct buffer out = {0};

    buffer_printf(&out, "perfctl diff%s%s", source, *finding->wait ? " --waits" : "");
    terminal_append_word(&out, "--comm ", finding->comm);
    append_time(&out, "--since", finding->during.start_ns);
    append_time(&out, "--until", finding->during.end_ns);
    append_time(&out, "--base-since", finding->base_range.start_ns);
    append_time(&out, "--base-until", finding->base_range.end_ns);
    buffer_append_text(&out, " --sort total -n 50");
    return text_printable(buffer_text(&out));
}

static void set_range(struct summary *summary, const char *name, struct wall_range range,
                      uint64_t recorded_ns)
{
    _cleanup_free_ char *text =
        xasprintf("%s to %s (%s recorded)", format_time(range.start_ns).text,
                  local_time_at(range.end_ns).clock, format_duration(recorded_ns).text);

    labels_set(&summary->fields, name, text);
}

void why_summarise(struct summary *summary, const struct why *why)
{
    _cleanup_free_ char *around =
        xasprintf("the time around it (%s recorded)", format_duration(why->base_recorded_ns).text);
    size_t gaps = why->gaps.list.count;

    set_range(summary, "Window", why->window, why->window_recorded_ns);
    if (why->base_is_apart)
        set_range(summary, "Base", why->base, why->base_recorded_ns);
    else
        labels_set(&summary->fields, "Base",
                   why->base_recorded_ns < NS_PER_SEC ? "the rest of the window" : around);
    for (size_t i = 0; i < MIN(gaps, GAPS_LISTED_MAX); i++) {
        _cleanup_free_ char *gap = gap_describe(&why->gaps.list.items[i]);

        array_push(&summary->warnings, xasprintf("A change may be hidden by the gap at %s", gap));
    }
    if (gaps > GAPS_LISTED_MAX)
        array_push(&summary->warnings, xasprintf("%zu more gaps; perfctl timeline shows them all",
                                                 gaps - GAPS_LISTED_MAX));
    array_for_each (note, &why->notes)
        string_list_add(&summary->warnings, *note);
}

static void print_paragraph(const struct terminal *terminal, enum style style, const char *text,
                            size_t indent)
{
    _cleanup_(buffer_done) struct buffer wrapped = {0};

    text_append_wrapped(&wrapped, text, indent, indent,
                        MIN(terminal->width ?: SIZE_MAX, TEXT_WIDTH_MAX));
    terminal_write(terminal, style, buffer_text(&wrapped));
    fputc('\n', terminal->out);
}

void why_print(const struct why *why, const char *source, const struct terminal *terminal)
{
    if (why->findings.count == 0) {
        _cleanup_free_ char *text = xasprintf(
            "Nothing differs: no service used more CPU%s than it did in the base, beyond noise. If "
            "the trouble lasted longer, name a good time with --base-since and --base-until.",
            why->has_waits ? " or waited longer" : "");

        fputc('\n', terminal->out);
        print_paragraph(terminal, STYLE_PLAIN, text, 0);
    }
    for (size_t i = 0; i < why->findings.count; i++) {
        const struct finding *finding = &why->findings.items[i];
        _cleanup_free_ char *text = finding_text(why, finding);
        _cleanup_free_ char *command = finding_command(finding, source);
        _cleanup_free_ char *paragraph =
            finding->cause == i
                ? xstrdup(text)
                : xasprintf("Probably because of %zu: %s", finding->cause + 1, text);

        fprintf(terminal->out, "\n%zu. ", i + 1);
        print_paragraph(terminal, finding->cause == i ? STYLE_HEADING : STYLE_PLAIN, paragraph,
                        INDENT);
        fprintf(terminal->out, "%*s", INDENT, "");
        terminal_write(terminal, STYLE_FAINT, command);
        fputc('\n', terminal->out);
    }
    if (why->left_out)
        fprintf(terminal->out, "\n%zu lesser change%s left out; a filter narrows the search.\n",
                why->left_out, why->left_out == 1 ? " is" : "s are");
}

static void set_optional(json_object *object, const char *key, const char *text)
{
    json_set_text(object, key, *text ? text : NULL);
}

static void set_finding(json_object *object, const struct why *why, const struct finding *finding,
                        const char *source)
{
    _cleanup_free_ char *text = finding_text(why, finding);
    _cleanup_free_ char *command = finding_command(finding, source);
    bool is_effect = &why->findings.items[finding->cause] != finding;
    json_object *callers;

    json_set_text(object, "kind", *finding->wait ? "wait" : "cpu");
    json_set_text(object, "comm", finding->comm);
    set_optional(object, "unit", finding->unit);
    set_optional(object, "container", finding->container);
    set_optional(object, "pod", finding->pod);
    set_optional(object, "host", finding->host);
    set_optional(object, "function", finding->function);
    callers = json_set(object, "callers", json_new_array());
    array_for_each (caller, &finding->callers)
        json_append(callers, json_new_text(*caller));
    set_optional(object, "wait", finding->wait);
    set_optional(object, "waker", finding->waker);
    json_set(object, "waker_pid",
             finding->waker_pid > 0 ? json_object_new_int(finding->waker_pid) : NULL);
    json_set_double(object, "base", finding->base);
    json_set_double(object, "current", finding->current);
    json_set_period(object, finding->during.start_ns, finding->during.end_ns);
    json_set_int(object, "began_us", finding->began_ns / (int64_t)NS_PER_US);
    json_set_period(json_set(object, "base_window", json_new_object()),
                    finding->base_range.start_ns, finding->base_range.end_ns);
    json_set_bool(object, "new_program", finding->is_new_program);
    json_set_uint(object, "new_processes", finding->new_processes);
    set_optional(object, "new_build", finding->new_build);
    json_set(object, "cause", is_effect ? json_object_new_uint64(finding->cause) : NULL);
    json_set_text(object, "text", text);
    json_set_text(object, "command", command);
}

json_object *why_to_json(const struct why *why, const char *source)
{
    json_object *object = json_new_object(), *findings, *notes;

    json_set_period(object, why->window.start_ns, why->window.end_ns);
    json_set_uint(object, "recorded_us", why->window_recorded_ns / NS_PER_US);
    json_set_uint(object, "base_recorded_us", why->base_recorded_ns / NS_PER_US);
    findings = json_set(object, "findings", json_new_array());
    array_for_each (finding, &why->findings)
        set_finding(json_append(findings, json_new_object()), why, finding, source);
    json_set_uint(object, "left_out", why->left_out);
    json_set(object, "gaps", gaps_to_json(&why->gaps));
    notes = json_set(object, "notes", json_new_array());
    array_for_each (note, &why->notes)
        json_append(notes, json_new_text(*note));
    return object;
}
