#include "commands/analysis.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "views/progress_line.h"

#include <sys/stat.h>
#include <unistd.h>

#define OWN_GROUPS_MAX 2
#define INPUTS_NAMED_MAX 3
#define STEPS_MAX 100000

void analysis_done(struct analysis *analysis)
{
    selection_done(&analysis->selection);
    store_access_done(&analysis->access);
}

/* In "-i a.data b.data", which is what a glob gives, the second file would go unread. */
static int check_name_is_no_file(const struct selection *selection, const struct invocation *call)
{
    struct stat status;

    if (selection->inputs.list.count && call->session_named && stat(call->session, &status) == 0 &&
        S_ISREG(status.st_mode))
        return fail(-EUSAGE,
                    "%s stands where a session's name belongs; write -i before each file, or name "
                    "their folder",
                    call->session);
    return FLAGS_PARSED;
}

int analysis_parse(struct analysis *analysis, struct invocation *call, const struct flag_group *own)
{
    struct selection *selection = &analysis->selection;
    struct flag_group groups[OWN_GROUPS_MAX + 5] = {0};
    size_t count = 0;
    int r;

    for (; count < OWN_GROUPS_MAX && own[count].flags; count++)
        groups[count] = own[count];
    groups[count++] = (struct flag_group){"Source", source_flags, selection, NULL};
    groups[count++] = (struct flag_group){"Waits", wait_flags, &selection->waits, NULL};
    groups[count++] = (struct flag_group){"Window", window_flags, &analysis->window, NULL};
    groups[count] = (struct flag_group){"Filter", filter_flags, &selection->filter, NULL};
    r = command_parse(call, groups);
    return r <= 0 ? r : check_name_is_no_file(selection, call);
}

int analysis_attach(struct analysis *analysis, const struct invocation *call)
{
    struct selection *selection = &analysis->selection;
    int r;

    selection->session = call->session_named ? call->session : NULL;
    selection->observer = progress_line_observer(!selection->quiet);
    store_access_done(&analysis->access);
    if (selection->inputs.list.count) {
        /* Files need no store, but it may have their symbols. */
        selection->store = !call->store && command_find_store(call, &analysis->access) >= 0
                               ? analysis->access.path
                               : flags_store(call->store) ?: DEFAULT_STORE;
        return window_options_select(&analysis->window, 0, &selection->window);
    }
    r = command_sync_store(call, &analysis->access);
    selection->store = analysis->access.path;
    if (r >= 0 && selection_time(selection) != TIME_CPU)
        r = command_check_waits(call, &analysis->access, selection->quiet);
    return r < 0 ? r
                 : window_options_select(&analysis->window, analysis->access.cut_wall_ns,
                                         &selection->window);
}

int analysis_run(const struct selection *selection, struct query_request request,
                 step_chooser *choose_step, struct profile **ret)
{
    _cleanup_(query_freep) struct query *query = NULL;
    uint64_t length, least;
    int64_t start, end;
    int r = query_open(selection, &query);

    if (r < 0)
        return r;
    query_window(query, &start, &end);
    length = (uint64_t)end - (uint64_t)start;
    least = bucket_step_for(length, STEPS_MAX);
    if (choose_step && !request.step_ns)
        request.step_ns = choose_step(length);
    else if (choose_step && request.step_ns < least)
        return fail(-EUSAGE, "--step is too short for a window of %s; use %s or more",
                    format_duration(length).text, format_duration_exact(least).text);
    return query_run(query, &request, ret);
}

int analysis_fail_no_match(const struct filter *filter, const struct profile *profile)
{
    _cleanup_free_ char *flags = filter_describe(filter);

    if (filter_needs_cgroups(filter) && !profile->coverage.has_cgroups)
        return fail(-ESRCH,
                    "no sample matches %s: the recording has no cgroups; record with "
                    "`perf record --all-cgroups`",
                    flags);
    if (filter->by_cpu && !profile->coverage.has_cpus)
        return fail(-ESRCH,
                    "no sample matches %s: the recording has no CPU numbers; record with "
                    "`perf record --sample-cpu`",
                    flags);
    if (profile->event->has_waits)
        return fail(-ESRCH,
                    "no wait matches %s: nothing like that waited in the window; `perfctl report "
                    "--wait-kind all --by %s` shows what did",
                    flags, filter_key(filter));
    if (profile->event->samples == 0)
        return fail(-ESRCH, "no sample matches %s: %s; try a longer window", flags,
                    profile->coverage.lost ? "all samples of the window were lost"
                                           : "nothing ran in the window, which has no samples");
    return fail(-ESRCH,
                "no sample matches %s: nothing like that ran in the window, or too briefly to be "
                "among its %s samples; `perfctl report --by %s` shows what did",
                flags, format_count(profile->event->samples).text, filter_key(filter));
}

int analysis_query(const struct selection *selection, struct query_request request,
                   step_chooser *choose_step, struct profile **ret)
{
    int r = analysis_run(selection, request, choose_step, ret);

    return r == QUERY_NO_MATCH ? analysis_fail_no_match(&selection->filter, *ret) : r;
}

static void append_hosts(struct buffer *out, const struct profile *profile)
{
    _cleanup_(intern_done) struct intern names = {0};

    array_for_each (host, &profile->hosts)
        if (*host->name)
            intern_add_text(&names, host->name);
    if (intern_count(&names) == 1)
        buffer_printf(out, " on %s", (const char *)intern_data(&names, 0));
    else if (intern_count(&names) > 1)
        buffer_printf(out, " on %u hosts", intern_count(&names));
}

char *analysis_title(const struct selection *selection, const struct profile *profile)
{
    _cleanup_(buffer_done) struct buffer title = {0};
    _cleanup_free_ char *waits = wait_choice_describe(&selection->waits);
    size_t count = selection->inputs.list.count;

    if (count == 0)
        buffer_printf(&title, "session %s", selection->session ?: "default");
    for (size_t i = 0; i < MIN(count, INPUTS_NAMED_MAX); i++) {
        const char *path = selection->inputs.list.items[i];

        buffer_printf(&title, "%s%s", i ? ", " : "", streq(path, "-") ? "standard input" : path);
    }
    if (count > INPUTS_NAMED_MAX)
        buffer_printf(&title, " and %zu more", count - INPUTS_NAMED_MAX);
    append_hosts(&title, profile);
    array_for_each (host, &selection->hosts.list)
        buffer_printf(&title, "%s--host %s", host == selection->hosts.list.items ? ", " : " ",
                      *host);
    if (*waits)
        buffer_printf(&title, ", %s", waits);
    if (!filter_is_empty(&selection->filter)) {
        _cleanup_free_ char *filter = filter_describe(&selection->filter);

        buffer_printf(&title, ", %s", filter);
    }
    return text_printable(buffer_text(&title));
}

static void append_texts(struct buffer *out, const char *flag, const struct string_list *texts)
{
    array_for_each (text, texts)
        terminal_append_word(out, flag, *text);
}

static void append_filter(struct buffer *out, const struct filter *filter)
{
    _cleanup_free_ char *cpus = filter->by_cpu ? cpuset_format(&filter->cpus) : NULL;

    array_for_each (pid, &filter->pids.list)
        buffer_printf(out, " --pid %d", *pid);
    array_for_each (tid, &filter->tids.list)
        buffer_printf(out, " --tid %d", *tid);
    terminal_append_word(out, "--cpus ", cpus);
    append_texts(out, "--comm ", &filter->comms);
    append_texts(out, "--unit ", &filter->units);
    append_texts(out, "--cgroup ", &filter->cgroups);
    append_texts(out, "--container ", &filter->containers);
    append_texts(out, "--pod ", &filter->pods);
}

char *analysis_words(const struct analysis *analysis, const struct invocation *call)
{
    const struct selection *selection = &analysis->selection;
    _cleanup_(buffer_done) struct buffer words = {0};
    _cleanup_free_ char *waits = wait_choice_describe(&selection->waits);
    const char *usual_store = flags_store(NULL) ?: DEFAULT_STORE;

    terminal_append_word(&words, "", selection->session);
    if (call->store && !streq(call->store, usual_store))
        terminal_append_word(&words, "--store ", call->store);
    if (!streq(call->socket, flags_socket(NULL)))
        terminal_append_word(&words, "--socket ", call->socket);
    array_for_each (path, &selection->inputs.list)
        terminal_append_word(&words, "-i ", *path);
    array_for_each (host, &selection->hosts.list)
        terminal_append_word(&words, "--host ", *host);
    array_for_each (path, &selection->symbol_dirs.list)
        terminal_append_word(&words, "--symbol-dir ", *path);
    terminal_append_word(&words, "--event ", selection->event);
    if (selection->no_inline)
        buffer_append_text(&words, " --no-inline");
    if (*waits)
        buffer_printf(&words, " %s", waits);
    append_filter(&words, &selection->filter);
    return text_printable(buffer_text(&words));
}

void analysis_summarise(struct summary *summary, const struct selection *selection,
                        const struct profile *profile)
{
    _cleanup_free_ char *title = analysis_title(selection, profile);

    labels_set(&summary->fields, "Source", title);
    summary_add_profile(summary, profile);
}

int flag_group_key(void *field, const char *value)
{
    return group_key_find(value, field);
}

static int set_sort(void *field, const char *value)
{
    if (!streq(value, "self") && !streq(value, "total"))
        return fail(-EUSAGE, "cannot sort by '%s'; use self or total, or group with --by", value);
    *(bool *)field = streq(value, "total");
    return 0;
}

static int set_limit(void *field, const char *value)
{
    uint64_t limit;
    int r = parse_number(value, 0, UINT32_MAX, &limit);

    if (r < 0)
        return r;
    *(size_t *)field = limit ? (size_t)limit : SIZE_MAX;
    return 0;
}

const struct flag listing_flags[] = {
    {"by", 0, "KEY", "what a row is (default: function)", flag_group_key,
     offsetof(struct listing, key)},
    {"sort", 0, "self|total", "the order of the rows (default: self)", set_sort,
     offsetof(struct listing, by_total)},
    {"limit", 'n', "N", "the most rows to show; 0 for all", set_limit,
     offsetof(struct listing, limit)},
    {0},
};

static int set_root(void *field, const char *value)
{
    if (!streq(value, "wait") && !streq(value, "waker"))
        return fail(-EUSAGE, "cannot group whole stacks by '%s'; use wait or waker, or a filter",
                    value);
    *(enum path_root *)field = streq(value, "wait") ? PATH_ROOT_WAIT : PATH_ROOT_WAKER;
    return 0;
}

const struct flag root_flags[] = {
    {"by", 0, "wait|waker", "begin each stack with this; implies --waits", set_root, 0},
    {0},
};

void selection_prepare_key(struct selection *selection, const struct group_key *key)
{
    selection->lines |= key->needs_lines;
    if (key->needs_waits && selection->waits.time == TIME_CPU)
        selection->waits.time = TIME_WAITS;
}

void selection_prepare_root(struct selection *selection, enum path_root root)
{
    if (root != PATH_ROOT_THREAD)
        selection_prepare_key(selection, &group_by_wait);
}

void listing_set_defaults(struct listing *listing, size_t default_limit,
                          struct selection *selection)
{
    if (!listing->key)
        listing->key = &group_by_function;
    if (!listing->limit)
        listing->limit = default_limit;
    selection_prepare_key(selection, listing->key);
}

int result_open(struct output *output, const char *path, const char *what)
{
    if (what && output_is_stdout(path) && isatty(STDOUT_FILENO))
        return fail(-EUSAGE, "%s is not for a terminal; name a file with -o, or use a pipe", what);
    return command_open_output(output, path);
}

int result_commit(struct output *output, const char *path, struct summary *summary)
{
    struct terminal terminal = terminal_describe(output->direct ? stderr : stdout);
    _cleanup_free_ char *printable = text_printable(path);
    int r = output_commit(output);

    if (r < 0)
        return r;
    if (!streq(path, "-"))
        labels_set(&summary->fields, "Wrote", printable);
    summary_print(summary, &terminal);
    return 0;
}

int result_commit_json(struct output *output, const struct profile *profile)
{
    _cleanup_json_ json_object *object = json_new_object();
    int r = output_commit(output);

    if (r < 0)
        return r;
    json_set_text(object, "path", output->path);
    summary_set_json(object, profile);
    json_print(object);
    return 0;
}

int result_check_json(const char *path, bool json)
{
    if (json && output_is_stdout(path))
        return fail(-EUSAGE,
                    "--json and the result both need standard output; name a file with -o");
    return 0;
}

int result_check_page_path(const char *path)
{
    static const char *const pictures[] = {".svg", ".png", ".pdf"};

    for (size_t i = 0; i < ARRAY_SIZE(pictures); i++)
        if (text_has_suffix(path, pictures[i]))
            return fail(-EUSAGE,
                        "cannot write %s: the flame graph is a web page; name it FILE.html", path);
    return 0;
}
