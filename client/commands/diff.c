#include "commands/analysis.h"

#include "base/error.h"
#include "base/text.h"
#include "store/catalog.h"
#include "web/flame.h"

#include <sys/stat.h>

struct diff_options {
    struct selection_paths base;
    const char *base_since, *base_until;
    bool relative;
    const char *page;
    struct listing listing;
};

/* All zeros is empty. */
struct sides {
    struct selection base_selection, current_selection; /* shallow copies */
    struct profile *base, *current;
    bool base_is_outside_window;
};

static const struct flag diff_flags[] = {
    {"base", 0, "PATH", "a file, bundle or folder (may be repeated)", flag_path_list,
     offsetof(struct diff_options, base)},
    {"base-since", 0, "TIME", "where the base's window begins", flag_text,
     offsetof(struct diff_options, base_since)},
    {"base-until", 0, "TIME", "where it ends", flag_text,
     offsetof(struct diff_options, base_until)},
    {"relative", 0, NULL, "compare shares of each side, not CPU cores", flag_switch,
     offsetof(struct diff_options, relative)},
    {"output", 'o', "FILE", "write a flame graph in place of the table", flag_text,
     offsetof(struct diff_options, page)},
    {0},
};

static void diff_options_done(struct diff_options *options)
{
    array_free(&options->base.list);
}

static void sides_done(struct sides *sides)
{
    profile_freep(&sides->base);
    profile_freep(&sides->current);
}

static bool reads_standard_input(const struct selection_paths *paths)
{
    array_for_each (path, &paths->list)
        if (streq(*path, "-"))
            return true;
    return false;
}

/* Only these keys can shape a flame graph too. */
static enum path_root root_of(const struct listing *listing)
{
    if (listing->key == &group_by_wait)
        return PATH_ROOT_WAIT;
    return listing->key == &group_by_waker ? PATH_ROOT_WAKER : PATH_ROOT_THREAD;
}

static bool names_base(const struct diff_options *options)
{
    return options->base.list.count || options->base_since || options->base_until;
}

static int check_options(const struct diff_options *options, const struct analysis *analysis,
                         bool json)
{
    const struct selection *selection = &analysis->selection;
    const struct listing *listing = &options->listing;
    bool has_own_source = options->base.list.count > 0;

    if (!names_base(options) && !analysis->window.around)
        return fail(-EUSAGE, "nothing to compare with; add --around TIME, --base PATH, or "
                             "--base-since TIME --base-until TIME");
    if (reads_standard_input(&selection->inputs) &&
        (!has_own_source || reads_standard_input(&options->base)))
        return fail(-EUSAGE, "standard input cannot be read twice; save it to a file first");
    if (!options->page)
        return 0;
    if (json || (listing->key && root_of(listing) == PATH_ROOT_THREAD) || listing->limit ||
        listing->by_total)
        return fail(-EUSAGE, "--json, --by, --sort and --limit shape the table, but -o writes a "
                             "flame graph; leave one or the other out");
    return result_check_page_path(options->page);
}

/* Sampling rates may differ, but unlike events have no common unit. */
static int choose_measure(const struct sides *sides, bool relative, enum measure *ret)
{
    const struct profile_event *base = sides->base->event, *current = sides->current->event;

    if (relative)
        *ret = MEASURE_SHARE;
    else if (base->has_cpu_time && current->has_cpu_time)
        *ret = MEASURE_CORES;
    else if (streq(base->name, current->name))
        *ret = measure_of(sides->current);
    else
        return fail(-EINVAL,
                    "cannot compare %s with the base's %s; choose one event with --event, or "
                    "compare shares with --relative",
                    current->name, base->name);
    return 0;
}

/* A pipe can be read only once, so it is not looked at. Like a bundle, it holds one session. */
static bool holds_several_sessions(const struct selection_paths *paths)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    const char *seen = NULL;
    struct stat status;

    array_for_each (path, &paths->list) {
        if (streq(*path, "-") || stat(*path, &status) < 0)
            continue;
        if (S_ISDIR(status.st_mode))
            (void)catalog_add_folder(&catalog, *path);
        else if (S_ISREG(status.st_mode))
            catalog_add_file(&catalog, *path);
    }
    array_for_each (entry, &catalog.entries) {
        if (!entry->summary.session[0])
            continue;
        if (seen && !streq(seen, entry->summary.session))
            return true;
        seen = entry->summary.session;
    }
    return false;
}

static void split_at_middle(struct window *before, struct window *after)
{
    before->until = after->since =
        instant_add(before->since, instant_distance(&before->since, &before->until) / 2);
}

/* A filter may match on one side only: that is a program that began or ended. */
static int query_sides(struct sides *sides, const struct analysis *analysis,
                       const struct diff_options *options)
{
    struct query_request request = {
        .dimensions = options->page
                          ? FLAME_DIMENSIONS | path_root_dimensions(root_of(&options->listing))
                          : listing_dimensions(&options->listing),
    };
    struct selection *base = &sides->base_selection, *current = &sides->current_selection;
    struct profile *profile = NULL;
    int r;

    *base = *current = analysis->selection;
    if (!names_base(options))
        split_at_middle(&base->window.bounds, &current->window.bounds);
    r = analysis_run(current, request, options->page ? flame_step_for : NULL, &profile);
    if (r < 0)
        return r;
    sides->current = take_ptr(&profile);
    if (options->base_since || options->base_until) {
        bool has_both = options->base_since && options->base_until;
        const struct window_options window = {
            .since = options->base_since,
            .until = options->base_until,
            .span_ns = has_both ? 0 : analysis->window.span_ns,
        };

        r = window_options_select(&window, analysis->access.cut_wall_ns, &base->window);
        if (r < 0)
            return fail_context(r, "base");
    }
    if (options->base.list.count) {
        base->inputs = options->base;
        if (base->session && !holds_several_sessions(&options->base))
            base->session = NULL;
    }
    r = analysis_run(base, request, NULL, &profile);
    /* A base from another time is what the window is to be compared with. */
    if (r == -ERANGE && options->base.list.count && !options->base_since && !options->base_until &&
        !reads_standard_input(&base->inputs)) {
        base->window = (struct selection_window){0};
        sides->base_is_outside_window = true;
        r = analysis_run(base, request, NULL, &profile);
    }
    sides->base = profile;
    if (r == QUERY_NO_MATCH && sides->current->coverage.samples == 0 &&
        sides->current->coverage.waits_left_out == 0)
        r = analysis_fail_no_match(&base->filter, sides->base);
    return r < 0 ? fail_context(r, "base") : 0;
}

static char *title_of(const struct sides *sides, const struct selection *selection)
{
    _cleanup_free_ char *base = analysis_title(&sides->base_selection, sides->base);
    _cleanup_free_ char *current = analysis_title(selection, sides->current);

    if (sides->base_is_outside_window)
        return xasprintf("%s, against all of %s, which has nothing in the window", current, base);
    return streq(base, current) ? take_ptr(&current) : xasprintf("%s, against %s", current, base);
}

static int write_page(const struct comparison *comparison, const char *title, enum path_root root,
                      const char *path)
{
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_(output_done) struct output output = {0};
    struct flame flame = {
        title, &summary, comparison->current, comparison->base, comparison->measure, root};
    int r = result_open(&output, path, "a web page");

    if (r < 0)
        return r;
    summary_add_comparison(&summary, comparison->base, comparison->current);
    flame_write(&flame, output.stream);
    return result_commit(&output, path, &summary);
}

static void add_unit(struct summary *summary, enum measure measure, const struct listing *listing)
{
    const char *time = listing->by_total ? ", with callees" : ", without callees";
    _cleanup_free_ char *text =
        xasprintf("%s%s", measures[measure].description, listing->key->of_frame ? time : "");

    labels_set(&summary->fields, "Figures", text);
}

static void show_table(const struct comparison *comparison, const char *title,
                       const struct listing *listing, bool json)
{
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_(diff_done) struct diff diff = {0};
    struct terminal terminal = terminal_describe(stdout);

    diff_build(&diff, comparison, listing);
    if (json) {
        diff_print_json(&diff);
        return;
    }
    labels_set(&summary.fields, "Source", title);
    summary_add_comparison(&summary, comparison->base, comparison->current);
    add_unit(&summary, comparison->measure, listing);
    summary_print(&summary, &terminal);
    diff_print(&diff, &terminal);
}

static int compare(const struct analysis *analysis, const struct diff_options *options, bool json)
{
    _cleanup_(sides_done) struct sides sides = {0};
    _cleanup_free_ char *title = NULL;
    struct comparison comparison;
    int r = query_sides(&sides, analysis, options);

    if (r < 0)
        return r;
    comparison = (struct comparison){.base = sides.base, .current = sides.current};
    r = choose_measure(&sides, options->relative, &comparison.measure);
    if (r < 0)
        return r;
    title = title_of(&sides, &analysis->selection);
    if (options->page)
        return write_page(&comparison, title, root_of(&options->listing), options->page);
    show_table(&comparison, title, &options->listing, json);
    return 0;
}

static int run_diff(struct invocation *call)
{
    _cleanup_(diff_options_done) struct diff_options options = {0};
    _cleanup_(analysis_done) struct analysis analysis = {0};
    const struct flag_group groups[] = {
        {.flags = diff_flags, .target = &options},
        {.title = "Table", .flags = listing_flags, .target = &options.listing},
        {0},
    };
    int r = analysis_parse(&analysis, call, groups);

    if (r <= 0)
        return r;
    r = check_options(&options, &analysis, call->json);
    if (r < 0)
        return r;
    listing_set_defaults(&options.listing, call->json ? SIZE_MAX : LISTING_DEFAULT_LIMIT,
                         &analysis.selection);
    r = analysis_attach(&analysis, call);
    if (r < 0)
        return r;
    return compare(&analysis, &options, call->json);
}

const struct command diff_command = {
    .name = "diff",
    .synopsis = "[NAME | -i PATH...] [WINDOW] [FILTER] [BASE] [--relative] [-o FILE.html]",
    .summary = "show what grew and shrank since another time or recording",
    .details = KEYS_HELP
    "BASE is --base PATH, a window of the same source (--base-since, --base-until),\n"
    "or both. WINDOW applies to --base too, if that recorded then, and so do filters.\n"
    "With no BASE, --around TIME compares what came after TIME with what came before.\n"
    "Each side is averaged over its recorded time, so lengths and sampling rates\n"
    "may differ. Functions match by name.\n"
    "\n"
    "Examples:\n"
    "  perfctl diff --around 03:12\n"
    "  perfctl diff --last 5m --base-since -1h --base-until -30m\n"
    "  perfctl diff --last 1m --base-since -10m --base-until -1m --waits\n"
    "  perfctl diff -i new.data --base old.data --relative -o diff.html\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_diff,
};
