#include "commands/analysis.h"

#include "base/error.h"
#include "base/text.h"

struct report_options {
    const char *callers_of, *callees_of;
};

static const struct flag report_flags[] = {
    {"callers", 0, "FUNCTION", "count only its samples, and list what called it", flag_text,
     offsetof(struct report_options, callers_of)},
    {"callees", 0, "FUNCTION", "count only its samples, and list what it called", flag_text,
     offsetof(struct report_options, callees_of)},
    {0},
};

static void add_focus(struct summary *summary, const struct report *report, struct focus focus)
{
    const struct amount *amount = &report->breakdown.counted;
    enum measure measure = measure_of(report->profile);
    _cleanup_free_ char *name = text_printable(focus.function);
    _cleanup_free_ char *text = xasprintf(
        "of %s, which is on the stack in %s (%s)", name,
        measure_format(MEASURE_SHARE, measure_in(MEASURE_SHARE, amount, report->profile)).text,
        measure_describe(measure, measure_in(measure, amount, report->profile)).text);

    labels_set(&summary->fields, focus.shows_callees ? "Callees" : "Callers", text);
}

static int show(const struct invocation *call, const struct analysis *analysis,
                const struct profile *profile, const struct listing *listing, struct focus focus)
{
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_(report_done) struct report report = {0};
    struct terminal terminal = terminal_describe(stdout);
    int r = report_build(&report, profile, listing, focus);

    if (r < 0)
        return r;
    if (call->json) {
        report_print_json(&report);
        return 0;
    }
    analysis_summarise(&summary, &analysis->selection, profile);
    if (focus.function)
        add_focus(&summary, &report, focus);
    summary_print(&summary, &terminal);
    report_print(&report, &terminal);
    return 0;
}

/* Whole stacks are kept only where the table needs them. */
static unsigned dimensions_of(const struct listing *listing, const struct selection *selection,
                              struct focus focus)
{
    const struct group_key *key = listing->key;

    if (focus.function || key->needs_lines || selection_time(selection) != TIME_CPU)
        return listing_dimensions(listing);
    return listing_dimensions(listing) |
           (streq(key->name, "binary") ? PROFILE_SUM_CALLERS_BY_BINARY
                                       : PROFILE_SUM_CALLERS_BY_FUNCTION);
}

static int run_report(struct invocation *call)
{
    _cleanup_(analysis_done) struct analysis analysis = {0};
    _cleanup_(profile_freep) struct profile *profile = NULL;
    struct listing listing = {0};
    struct report_options options = {0};
    struct focus focus;
    const struct flag_group groups[] = {
        {.title = "Table", .flags = listing_flags, .target = &listing},
        {.flags = report_flags, .target = &options},
        {0},
    };
    int r = analysis_parse(&analysis, call, groups);

    if (r <= 0)
        return r;
    if (options.callers_of && options.callees_of)
        return fail(-EUSAGE, "--callers and --callees are two tables; ask for one at a time");
    focus = (struct focus){options.callers_of ?: options.callees_of, options.callees_of != NULL};
    listing_set_defaults(&listing, call->json ? SIZE_MAX : LISTING_DEFAULT_LIMIT,
                         &analysis.selection);
    r = analysis_attach(&analysis, call);
    if (r < 0)
        return r;
    r = analysis_query(
        &analysis.selection,
        (struct query_request){.dimensions = dimensions_of(&listing, &analysis.selection, focus)},
        NULL, &profile);
    if (r < 0)
        return r;
    return show(call, &analysis, profile, &listing, focus);
}

const struct command report_command = {
    .name = "report",
    .synopsis = "[NAME | -i PATH...] [WINDOW] [FILTER] [--by KEY] [--callers|--callees NAME]",
    .summary = "show a table of self and total time",
    .details =
        KEYS_HELP "SELF is time in the function itself, and TOTAL adds all that it calls. With\n"
                  "--callers, DIRECT is the time that a caller spent calling FUNCTION itself.\n"
                  "With --callees, it is the time in the calls that FUNCTION itself made.\n"
                  "The table has 30 rows unless --limit is given; --json has all.\n"
                  "\n"
                  "Examples:\n"
                  "  perfctl report --last 10m --by unit\n"
                  "  perfctl report --around 03:12 --unit nginx --callers malloc\n"
                  "  perfctl report --around 03:12 --unit nginx --waits\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_report,
};
