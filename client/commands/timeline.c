#include "commands/analysis.h"

#include "views/timeline.h"

#define DEFAULT_STEPS_MAX 40

struct timeline_options {
    const struct group_key *key;
    uint64_t step_ns;
};

static const struct flag timeline_flags[] = {
    {"step", 0, "DURATION", "the time of one row (default: to give 40 or fewer)", flag_duration,
     offsetof(struct timeline_options, step_ns)},
    {"by", 0, "KEY", "who is named in each row (default: comm)", flag_group_key,
     offsetof(struct timeline_options, key)},
    {0},
};

static uint64_t default_step_for(uint64_t length_ns)
{
    return bucket_step_for(length_ns, DEFAULT_STEPS_MAX);
}

/* A row of the timeline needs at most the frame that a sample's self time belongs to. */
static unsigned dimensions_of(const struct group_key *key)
{
    return key->dimensions | PROFILE_MAY_THIN |
           (key->of_frame ? PROFILE_SUM_CALLERS_BY_BINARY : PROFILE_COUNT_FRAMES);
}

static void show(const struct invocation *call, const struct analysis *analysis,
                 const struct profile *profile, const struct group_key *key)
{
    _cleanup_(timeline_done) struct timeline timeline = {0};
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_free_ char *words = analysis_words(analysis, call);
    struct terminal terminal = terminal_describe(stdout);

    timeline_build(&timeline, profile, key);
    if (call->json) {
        timeline_print_json(&timeline);
        return;
    }
    analysis_summarise(&summary, &analysis->selection, profile);
    summary_print(&summary, &terminal);
    timeline_print(&timeline, words, &terminal);
}

static int run_timeline(struct invocation *call)
{
    _cleanup_(analysis_done) struct analysis analysis = {0};
    _cleanup_(profile_freep) struct profile *profile = NULL;
    struct timeline_options options = {.key = &group_by_comm};
    const struct flag_group groups[] = {{.flags = timeline_flags, .target = &options}, {0}};
    int r = analysis_parse(&analysis, call, groups);

    if (r <= 0)
        return r;
    selection_prepare_key(&analysis.selection, options.key);
    r = analysis_attach(&analysis, call);
    if (r < 0)
        return r;
    r = analysis_query(&analysis.selection,
                       (struct query_request){.dimensions = dimensions_of(options.key),
                                              .step_ns = options.step_ns},
                       default_step_for, &profile);
    if (r < 0)
        return r;
    show(call, &analysis, profile, options.key);
    return 0;
}

const struct command timeline_command = {
    .name = "timeline",
    .synopsis = "[NAME | -i PATH...] [WINDOW] [FILTER] [--step DURATION] [--by KEY]",
    .summary = "show CPU use over time, who used it, and the gaps",
    .details = KEYS_HELP "A row's use is the average over the part of it that was recorded.\n"
                         "\n"
                         "Examples:\n"
                         "  perfctl timeline --last 1h\n"
                         "  perfctl timeline --around 03:12 --step 5s --by unit\n"
                         "  perfctl timeline --last 1h --unit nginx --by wait\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_timeline,
};
