#include "commands/analysis.h"

#include "base/error.h"
#include "views/figures.h"
#include "views/timeline.h"

#define DEFAULT_STEPS_MAX 40
#define STEPS_MAX 100000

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

static int query_steps(const struct selection *selection, const struct timeline_options *options,
                       struct profile **ret)
{
    struct query_request request = {.dimensions = options->key->dimensions};
    _cleanup_(query_freep) struct query *query = NULL;
    uint64_t length, least;
    int64_t start, end;
    int r = query_open(selection, &query);

    if (r < 0)
        return r;
    query_window(query, &start, &end);
    length = (uint64_t)end - (uint64_t)start;
    least = bucket_step_for(length, STEPS_MAX);
    request.step_ns = options->step_ns ?: bucket_step_for(length, DEFAULT_STEPS_MAX);
    if (request.step_ns < least)
        return fail(-EUSAGE, "--step is too short for a window of %s; use %s or more",
                    format_duration(length).text, format_duration_exact(least).text);
    r = query_run(query, &request, ret);
    return r == QUERY_NO_MATCH ? subject_refuse_filter(&selection->filter, *ret) : r;
}

static void show(const struct invocation *call, const struct subject *subject,
                 const struct profile *profile, const struct group_key *key)
{
    _cleanup_(timeline_done) struct timeline timeline = {0};
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_free_ char *words = subject_words(subject, call);
    struct terminal terminal = terminal_describe(stdout);

    timeline_build(&timeline, profile, key);
    if (call->json) {
        _cleanup_json_ json_object *object = timeline_to_json(&timeline);

        json_print(object);
        return;
    }
    subject_summarise(&summary, &subject->selection, profile);
    summary_print(&summary, &terminal);
    timeline_print(&timeline, words, &terminal);
}

static int run_timeline(struct invocation *call)
{
    _cleanup_(subject_done) struct subject subject = {0};
    _cleanup_(profile_freep) struct profile *profile = NULL;
    struct timeline_options options = {.key = &group_by_comm};
    const struct flag_group groups[] = {{.flags = timeline_flags, .target = &options}, {0}};
    int r = subject_parse(&subject, call, groups);

    if (r <= 0)
        return r;
    subject.selection.lines |= options.key->needs_lines;
    r = subject_attach(&subject, call);
    if (r < 0)
        return r;
    r = query_steps(&subject.selection, &options, &profile);
    if (r < 0)
        return r;
    show(call, &subject, profile, options.key);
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
                         "  perfctl timeline --around 03:12 --step 5s --by unit\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_timeline,
};
