#include "base/text.h"
#include "commands/cut.h"
#include "commands/selection_flags.h"
#include "commands/store.h"
#include "input/bundle.h"
#include "rewrite/scratch.h"
#include "segment/pipe.h"

#include <ctype.h>
#include <unistd.h>

#define DEFAULT_OUTPUT "perf.data"

struct options {
    const char *output;
    bool uncompressed, bundle;
    struct window_options window;
    struct filter filter;
};

/* One run of the command. */
struct job {
    const struct invocation *call;
    struct options options;
    struct store_access access;
    struct catalog catalog;
    struct snapshot_plan plan;
    struct cut cut;
    struct output output; /* of a bundle, a pipe or a device */
    char *advice;         /* how to open the result with perf */
};

static void job_done(struct job *job)
{
    free(job->advice);
    output_done(&job->output);
    cut_done(&job->cut);
    snapshot_plan_done(&job->plan);
    catalog_done(&job->catalog);
    store_access_done(&job->access);
    filter_done(&job->options.filter);
}

static bool goes_to_stdout(const struct options *options)
{
    return options->output && output_is_stdout(options->output);
}

static int check_usage(const struct job *job)
{
    struct instant now = instant_now();
    struct window window;

    if (goes_to_stdout(&job->options) && job->call->json)
        return fail(-EUSAGE, "--json and -o - both need standard output; name a file with -o");
    if (goes_to_stdout(&job->options) && isatty(STDOUT_FILENO))
        return fail(-EUSAGE, "a snapshot is binary, and standard output is a terminal; redirect "
                             "it, or name a file with -o");
    return window_options_resolve(&job->options.window, now, &window);
}

static int make_plan(struct job *job)
{
    struct instant now;
    struct window window;
    int has_window, r = command_sync_store(job->call, &job->access);

    if (r < 0)
        return r;
    now = window_now(job->access.cut_wall_ns);
    has_window = window_options_resolve(&job->options.window, now, &window);
    if (has_window < 0)
        return has_window;
    r = catalog_load_window(&job->catalog, job->access.path, job->call->session,
                            has_window ? &window : NULL);
    if (r < 0)
        return r;
    catalog_warn_rejects(&job->catalog);
    if (!job->catalog.entries.count)
        return fail_for_empty_session(job->access.path, job->call->session);
    if (!has_window)
        window = catalog_last_window(&job->catalog, WINDOW_DEFAULT_NS);
    return snapshot_plan_make(&job->catalog, &window, &job->plan);
}

static int make_cut(struct job *job, const char *path)
{
    struct cut_request request = {path, &job->options.filter, job->options.uncompressed};

    return cut_make(&job->cut, &job->plan, &request);
}

/* The host's name is outside text, and must not steer the path. */
static char *default_bundle_path(const struct segment *newest)
{
    time_t seconds = segment_summary_end(&newest->summary).wall_ns / (int64_t)NS_PER_SEC;
    _cleanup_free_ char *host = xstrndup(newest->description.hostname ?: "host", 64);
    char stamp[32] = "";
    struct tm fields;

    for (char *c = host; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '.')
            *c = '-';
    if (gmtime_r(&seconds, &fields))
        (void)strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", &fields);
    return xasprintf("perfcomp-%s-%s.tar.zst", host, stamp);
}

static int pack_bundle(struct job *job, const char *path)
{
    _cleanup_free_ char *symbols = xasprintf("%s/" STORE_SYMBOLS, job->access.path);
    _cleanup_close_ int symbols_fd = open(symbols, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _cleanup_free_ char *name = bundle_folder_name(path);
    _cleanup_(array_done) ARRAY(struct bundle_data) files = {0};
    struct bundle_contents contents = {.name = name, .symbols_fd = symbols_fd};

    array_for_each (file, &job->cut.files) {
        const struct build_ids *ids = &file->segment->index.ids;

        array_push(&files, (struct bundle_data){file->fd, ids->list.items, ids->list.count});
    }
    contents.files = files.items;
    contents.file_count = files.count;
    job->advice = bundle_perf_commands(path, &contents);
    return bundle_write(job->output.fd, &contents);
}

static int write_bundle(struct job *job)
{
    _cleanup_free_ char *default_path = NULL;
    int r = make_cut(job, NULL);

    if (r < 0)
        return r;
    default_path = default_bundle_path(array_last(&job->cut.files)->segment);
    r = command_open_output(&job->output, job->options.output ?: default_path);
    if (r >= 0)
        r = pack_bundle(job, job->output.direct ? default_path : job->output.path);
    return r < 0 ? r : output_commit(&job->output);
}

/* perf's header comes first and is known last, so what cannot seek is fed from a finished file. */
static int write_direct(struct job *job)
{
    int from_fd, to_fd = job->output.fd, r = make_cut(job, NULL);

    if (r < 0)
        return r;
    if (job->cut.files.count > 1)
        return fail(-EINVAL,
                    "the window spans a reboot, or a change of event or of the kernel's map, and "
                    "needs %zu files; name a file with -o, or add --bundle",
                    job->cut.files.count);
    from_fd = job->cut.files.items[0].fd;
    r = pipe_form_is_needed(to_fd) ? pipe_form_write(from_fd, to_fd)
                                   : scratch_copy_out(from_fd, to_fd);
    return r < 0 ? fail_context(r, "%s", job->output.path) : 0;
}

static int write_files(struct job *job)
{
    const char *path = job->options.output ?: DEFAULT_OUTPUT;
    int r = command_open_output(&job->output, path);

    if (r < 0)
        return r;
    if (job->output.direct)
        return write_direct(job);
    output_done(&job->output);
    r = make_cut(job, path);
    return r < 0 ? r : cut_commit(&job->cut, streq(basename(path), DEFAULT_OUTPUT));
}

/* What the user gets: a bundle counts as one file. */
struct product {
    const char *path;
    struct segment_summary summary;
    uint64_t bytes;
};

static size_t count_products(const struct job *job)
{
    return job->options.bundle ? 1 : job->cut.files.count;
}

static struct product product_at(const struct job *job, size_t i)
{
    const struct cut_file *file = &job->cut.files.items[i];
    struct product product = {job->output.path ?: file->output.path, file->segment->summary,
                              file->segment->file_size};

    if (!job->options.bundle)
        return product;
    product.bytes = (uint64_t)MAX(lseek(job->output.fd, 0, SEEK_END), 0);
    while (++file <= array_last(&job->cut.files)) {
        product.summary.samples += file->segment->summary.samples;
        product.summary.span.end_ns = file->segment->summary.span.end_ns;
        product.summary.end_anchor = file->segment->summary.end_anchor;
    }
    return product;
}

static void print_json(const struct job *job)
{
    _cleanup_json_ json_object *root = json_new_object();
    json_object *files = json_set(root, "files", json_new_array());

    for (size_t i = 0; i < count_products(job); i++) {
        struct product product = product_at(job, i);

        json_set_file(json_append(files, json_new_object()), product.path, &product.summary,
                      product.bytes);
    }
    json_set(root, "gaps", gaps_to_json(&job->cut.gaps));
    json_print(root);
}

static void print_text(const struct job *job)
{
    _cleanup_free_ char *store = text_printable(job->access.path);
    _cleanup_free_ char *name = NULL;

    for (size_t i = 0; i < count_products(job); i++) {
        struct product product = product_at(job, i);

        free(name);
        name = text_printable(product.path);
        printf("%s: %s samples from %s to %s, %s\n", name,
               format_count(product.summary.samples).text,
               format_time(segment_summary_start(&product.summary).wall_ns).text,
               format_time(segment_summary_end(&product.summary).wall_ns).text,
               format_size(product.bytes).text);
    }
    if (job->advice)
        printf("To open it with perf:\n%s", job->advice);
    else
        printf("For programs that have changed or gone: perf --buildid-dir %s/" STORE_SYMBOLS
               " report -i %s\n",
               store, name);
}

static int parse_options(struct invocation *call, struct options *options)
{
    static const struct flag flags[] = {
        {"output", 'o', "FILE", "where to write, or - (default: " DEFAULT_OUTPUT ")", flag_text,
         offsetof(struct options, output)},
        {"uncompressed", 0, NULL, "plain records, for samply and Hotspot", flag_switch,
         offsetof(struct options, uncompressed)},
        {"bundle", 0, NULL, "a .tar.zst with the symbols, to read on another machine", flag_switch,
         offsetof(struct options, bundle)},
        {0},
    };
    const struct flag_group groups[] = {
        {.title = "Window", .flags = window_flags, .target = &options->window},
        {.title = "Filter", .flags = filter_flags, .target = &options->filter},
        {.flags = flags, .target = options},
        {0},
    };

    return command_parse(call, groups);
}

static int run_snapshot(struct invocation *call)
{
    _cleanup_(job_done) struct job job = {.call = call};
    int r = parse_options(call, &job.options);

    if (r <= 0)
        return r;
    r = check_usage(&job);
    if (r >= 0)
        r = make_plan(&job);
    if (r >= 0)
        r = job.options.bundle ? write_bundle(&job) : write_files(&job);
    if (r < 0)
        return r;
    if (call->json) {
        print_json(&job);
        return 0;
    }
    gaps_warn(&job.cut.gaps);
    if (!goes_to_stdout(&job.options))
        print_text(&job);
    return 0;
}

const struct command snapshot_command = {
    .name = "snapshot",
    .synopsis = "[NAME] [WINDOW] [FILTER] [-o FILE] [--uncompressed] [--bundle]",
    .summary = "write a window of the recording as one perf.data file",
    .details = "Without a window it takes the last 5 recorded minutes, up to the moment of the\n"
               "call. An existing perf.data becomes perf.data.old. A window over a reboot, or a\n"
               "change of event or of the kernel's map, gives FILE.1, FILE.2 and so on.\n"
               "\n"
               "  perfctl snapshot && perf report\n"
               "  perfctl snapshot --around 03:12 --unit nginx --bundle\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_snapshot,
};
