#include "commands/analysis.h"

#include "base/error.h"
#include "views/why.h"

static const struct flag why_flags[] = {
    {"base-since", 0, "TIME", "compare with the time from here, not the time around", flag_text,
     offsetof(struct window_options, since)},
    {"base-until", 0, "TIME", "where that base ends", flag_text,
     offsetof(struct window_options, until)},
    {0},
};

static void show(const struct invocation *call, const struct analysis *analysis,
                 const struct why *why)
{
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_free_ char *words = NULL;
    struct terminal terminal = terminal_describe(stdout);
    struct analysis wider = *analysis;

    /* Each finding's command names its own process and stream. */
    wider.selection.filter.comms.count = 0;
    wider.selection.waits = (struct wait_choice){0};
    words = analysis_words(&wider, call);
    if (call->json) {
        _cleanup_json_ json_object *object = why_to_json(why, words);

        json_print(object);
        return;
    }
    why_summarise(&summary, why);
    summary_print(&summary, &terminal);
    why_print(why, words, &terminal);
}

static int run_why(struct invocation *call)
{
    _cleanup_(analysis_done) struct analysis analysis = {0};
    _cleanup_(why_done) struct why why = {0};
    struct window_options base_options = {0};
    struct selection_window base = {0};
    const struct flag_group groups[] = {{.flags = why_flags, .target = &base_options}, {0}};
    int r = analysis_parse(&analysis, call, groups);

    if (r <= 0)
        return r;
    r = analysis_attach(&analysis, call);
    if (r < 0)
        return r;
    if (!base_options.since != !base_options.until)
        base_options.span_ns = analysis.window.span_ns;
    r = window_options_select(&base_options, analysis.access.cut_wall_ns, &base);
    if (r < 0)
        return fail_context(r, "base");
    r = why_run(&analysis.selection, base.is_given ? &base : NULL, &why);
    if (r < 0)
        return r;
    show(call, &analysis, &why);
    return 0;
}

const struct command why_command = {
    .name = "why",
    .synopsis = "[NAME | -i PATH...] [WINDOW] [FILTER] [--base-since TIME --base-until TIME]",
    .summary = "say what was different in a window, most important first",
    .details = "It compares CPU time and waits with the time before and after the window, and\n"
               "finds short bursts by itself. Each finding ends with a command that shows it.\n"
               "\n"
               "Examples:\n"
               "  perfctl why --around 03:12\n"
               "  perfctl why --last 10m --base-since -3h --base-until -170m\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_why,
};
