#include "store/snapshot.h"
#include "base/output.h"
#include "base/text.h"
#include "commands/command.h"
#include "commands/selection_flags.h"
#include "input/bundle.h"
#include "query/filter.h"
#include "rewrite/rewrite.h"
#include "store/no_waits.h"
#include "symbols/runtime_symbols.h"
#include "views/progress_line.h"

#include <ctype.h>
#include <unistd.h>

#define DEFAULT_OUTPUT "perf.data"

struct options {
    const char *output;
    bool uncompressed, bundle;
    struct window_options window;
    struct filter filter;
    struct wait_choice waits;
};

/* One file of the snapshot, up to the moment when it gets its name. */
struct part_file {
    enum stream_kind stream;
    struct output output;    /* unless it is staged */
    int fd;                  /* its own descriptor of the finished contents */
    struct segment *segment; /* those, read back */
};

/* One run of the command. */
struct job {
    const struct invocation *call;
    struct options options;
    struct store_access access;
    struct catalog catalogs[STREAM_COUNT];
    struct snapshot_plan plans[STREAM_COUNT]; /* without parts for a stream that is left out */
    ARRAY(struct part_file) files;            /* by stream */
    struct gaps gaps;
    struct output output; /* of a bundle, a pipe or a device */
    char *advice;         /* how to open the result with perf */
};

static void part_file_done(struct part_file *file)
{
    segment_free(file->segment);
    close_fd(&file->fd);
    output_done(&file->output);
}

/* Without a PATH, it is staged in a nameless scratch file. */
static int open_file(struct part_file *file, const char *path)
{
    int r;

    if (!path)
        return scratch_file_open(&file->fd);
    r = command_open_output(&file->output, path);
    if (r < 0)
        return r;
    file->fd = fcntl(file->output.fd, F_DUPFD_CLOEXEC, 3);
    return file->fd < 0 ? fail_errno("cannot write %s", path) : 0;
}

/* Beside the CPU's file, and named so that a folder of both is read. The caller frees it. */
static char *waits_path(const char *path)
{
    const char *suffix = text_has_suffix(path, ".data") ? ".data" : "";

    return xasprintf("%.*s.waits%s", (int)(strlen(path) - strlen(suffix)), path, suffix);
}

/* Unless it was asked for some, a bundle has all waits, and leaves the choice to its reader. */
static const struct wait_choice *choice_of(const struct options *options, enum stream_kind stream)
{
    return stream == STREAM_WAITS && options->waits.time != TIME_CPU &&
                   options->waits.kinds != WAIT_KINDS_ALL
               ? &options->waits
               : NULL;
}

static struct gaps *gaps_of(struct job *job, enum stream_kind stream)
{
    return stream == STREAM_CPU || job->options.waits.time != TIME_CPU ? &job->gaps : NULL;
}

/* The window is joined first, so that one piece of code knows edges, damage and gaps. */
static int write_filtered(struct job *job, enum stream_kind stream, size_t part, int fd,
                          struct rewrite_result *ret)
{
    struct rewrite_options options = {.filter = &job->options.filter,
                                      .waits = choice_of(&job->options, stream),
                                      .uncompressed = job->options.uncompressed,
                                      .observer = progress_line_observer(true)};
    _cleanup_(segment_freep) struct segment *whole = NULL;
    _cleanup_close_ int whole_fd = -1;
    struct snapshot_result joined;
    int r = scratch_file_open(&whole_fd);

    if (r >= 0)
        r = snapshot_write(&job->plans[stream], part, &(struct snapshot_options){0}, whole_fd,
                           &joined, gaps_of(job, stream));
    if (r >= 0)
        r = segment_open_fd(whole_fd, "the window", &whole);
    if (r < 0)
        return r;
    options.level = whole->description.level;
    return rewrite_recording(whole_fd, "the window", fd, &options, ret);
}

static int make_file(struct job *job, enum stream_kind stream, size_t part, const char *path)
{
    struct snapshot_options options = {.uncompressed = job->options.uncompressed};
    bool is_filtered = !filter_is_empty(&job->options.filter);
    struct rewrite_result rewritten = {0};
    struct snapshot_result result;
    struct part_file *file;
    int r;

    array_push(&job->files, (struct part_file){.stream = stream, .fd = -1});
    file = array_last(&job->files);
    r = open_file(file, path);
    if (r < 0)
        return r;
    r = is_filtered || choice_of(&job->options, stream)
            ? write_filtered(job, stream, part, file->fd, &rewritten)
            : snapshot_write(&job->plans[stream], part, &options, file->fd, &result,
                             gaps_of(job, stream));
    if (r >= 0)
        r = segment_open_fd(file->fd, "the snapshot", &file->segment);
    if (r < 0)
        return fail_context(r, "cannot make %s", path ?: "the snapshot");
    if (is_filtered && !rewritten.has_match)
        part_file_done(&job->files.items[--job->files.count]);
    return 0;
}

/* Makes a file of each part, but for those in which the filter matches nothing. */
static int make_files(struct job *job, const char *path)
{
    _cleanup_free_ char *second_path =
        path && job->options.waits.time == TIME_WALL ? waits_path(path) : NULL;
    const char *paths[] = {[STREAM_CPU] = path, [STREAM_WAITS] = second_path ?: path};
    _cleanup_free_ char *filter = NULL;

    for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
        for (size_t part = 0; part < job->plans[stream].parts.count; part++) {
            int r = make_file(job, stream, part, paths[stream]);

            if (r < 0)
                return r;
        }
    }
    if (job->files.count)
        return 0;
    filter = filter_describe(&job->options.filter);
    return fail(-ESRCH,
                "no sample in the window matches %s: nothing like that ran; widen the window, or "
                "see what did with 'perfctl report --by %s'",
                filter, filter_key(&job->options.filter));
}

/* Gives the files of one stream their names: PATH for one, or else PATH.1, PATH.2 and so on. */
static int commit_stream(struct part_file *files, size_t count)
{
    _cleanup_free_ char *stem = count ? xstrdup(files->output.path) : NULL;
    bool keep_old = count && streq(basename(stem), DEFAULT_OUTPUT);

    for (size_t i = 0; i < count; i++) {
        struct output *output = &files[i].output;
        int r;

        if (count > 1) {
            free(output->path);
            output->path = xasprintf("%s.%zu", stem, i + 1);
        }
        output->keep_old = keep_old;
        r = output_commit(output);
        if (r < 0)
            return r;
    }
    /* Or else `perf report` would show the earlier snapshot as if it were this one. */
    return keep_old && count > 1 ? output_retire(AT_FDCWD, stem) : 0;
}

static int commit_files(struct job *job)
{
    size_t cpu_files = 0;
    int r;

    array_for_each (file, &job->files)
        cpu_files += file->stream == STREAM_CPU;
    r = commit_stream(job->files.items, cpu_files);
    return r < 0 ? r : commit_stream(job->files.items + cpu_files, job->files.count - cpu_files);
}

static void job_done(struct job *job)
{
    free(job->advice);
    output_done(&job->output);
    array_for_each (file, &job->files)
        part_file_done(file);
    array_free(&job->files);
    gaps_done(&job->gaps);
    for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
        snapshot_plan_done(&job->plans[stream]);
        catalog_done(&job->catalogs[stream]);
    }
    store_access_done(&job->access);
    filter_done(&job->options.filter);
}

static bool goes_to_stdout(const struct options *options)
{
    return options->output && output_is_stdout(options->output);
}

static int check_usage(const struct job *job)
{
    struct window window;

    if (goes_to_stdout(&job->options) && job->call->json)
        return fail(-EUSAGE, "--json and -o - both need standard output; name a file with -o");
    if (goes_to_stdout(&job->options) && isatty(STDOUT_FILENO))
        return fail(-EUSAGE, "a snapshot is binary, and standard output is a terminal; redirect "
                             "it, or name a file with -o");
    return window_options_resolve(&job->options.window, instant_now(), &window);
}

static int plan_waits(struct job *job, const struct window *window)
{
    struct catalog *waits = &job->catalogs[STREAM_WAITS];
    int r = catalog_load_waits(waits, job->access.path, job->call->session, window);

    if (r < 0)
        return r;
    catalog_warn_rejects(waits);
    if (snapshot_plan_make(waits, window, &job->plans[STREAM_WAITS]) >= 0 ||
        job->options.waits.time == TIME_CPU)
        return 0;
    return fail_for_no_waits(&job->catalogs[STREAM_CPU], waits, window);
}

static int make_plan(struct job *job)
{
    struct catalog *catalog = &job->catalogs[STREAM_CPU];
    enum time_choice time = job->options.waits.time;
    struct instant now;
    struct window window;
    int has_window, r = command_sync_store(job->call, &job->access);

    if (r >= 0 && time != TIME_CPU)
        r = command_check_waits(job->call, &job->access, false);
    if (r < 0)
        return r;
    now = window_now(job->access.cut_wall_ns);
    has_window = window_options_resolve(&job->options.window, now, &window);
    if (has_window < 0)
        return has_window;
    r = catalog_load_window(catalog, job->access.path, job->call->session,
                            has_window ? &window : NULL);
    if (r < 0)
        return r;
    catalog_warn_rejects(catalog);
    if (!catalog->entries.count)
        return fail_for_empty_session(job->access.path, job->call->session);
    if (!has_window)
        window = catalog_last_window(catalog, WINDOW_DEFAULT_NS);
    if (time != TIME_WAITS)
        r = snapshot_plan_make(catalog, &window, &job->plans[STREAM_CPU]);
    return r >= 0 && (time != TIME_CPU || job->options.bundle) ? plan_waits(job, &window) : r;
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
    _cleanup_(runtime_symbols_done) struct runtime_symbols runtime_symbols = {0};
    _cleanup_free_ char *symbols = xasprintf("%s/" STORE_SYMBOLS, job->access.path);
    _cleanup_close_ int symbols_fd = open(symbols, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _cleanup_free_ char *name = bundle_folder_name(path);
    _cleanup_(array_done) ARRAY(struct bundle_data) files = {0};
    struct bundle_contents contents = {.name = name, .symbols_fd = symbols_fd};

    array_for_each (file, &job->files) {
        const struct build_ids *ids = &file->segment->index.ids;

        array_push(&files, (struct bundle_data){file->fd, ids->list.items, ids->list.count,
                                                file->stream == STREAM_WAITS});
        runtime_symbols_add_segment(&runtime_symbols, file->segment);
    }
    contents.runtime_symbols = &runtime_symbols;
    contents.files = files.items;
    contents.file_count = files.count;
    job->advice = bundle_perf_commands(path, &contents);
    return bundle_write(job->output.fd, &contents);
}

static int write_bundle(struct job *job)
{
    _cleanup_free_ char *default_path = NULL;
    int r = make_files(job, NULL);

    if (r < 0)
        return r;
    default_path = default_bundle_path(array_last(&job->files)->segment);
    r = command_open_output(&job->output, job->options.output ?: default_path);
    if (r >= 0)
        r = pack_bundle(job, job->output.direct ? default_path : job->output.path);
    return r < 0 ? r : output_commit(&job->output);
}

/* perf's header comes first and is known last, so what cannot seek is fed from a finished file. */
static int write_direct(struct job *job)
{
    int r;

    if (job->options.waits.time == TIME_WALL)
        return fail(-EUSAGE, "--wall needs a file for CPU time and one for waits; name a file with "
                             "-o, or add --bundle");
    r = make_files(job, NULL);
    if (r < 0)
        return r;
    if (job->files.count > 1)
        return fail(-EINVAL,
                    "the window spans a reboot, or a change of event or of the kernel's map, and "
                    "needs %zu files; name a file with -o, or add --bundle",
                    job->files.count);
    r = rewrite_copy_out(job->files.items[0].fd, job->output.fd);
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
    r = make_files(job, path);
    return r < 0 ? r : commit_files(job);
}

/* What the user gets: a bundle counts as one file, with the samples of its first stream. */
struct written_file {
    const char *path;
    struct segment_summary summary;
    uint64_t bytes;
};

static size_t count_written_files(const struct job *job)
{
    return job->options.bundle ? 1 : job->files.count;
}

static struct written_file written_file_at(const struct job *job, size_t i)
{
    const struct part_file *file = &job->files.items[i];
    struct written_file written_file = {job->output.path ?: file->output.path,
                                        file->segment->summary, file->segment->file_size};

    if (!job->options.bundle)
        return written_file;
    written_file.bytes = (uint64_t)MAX(lseek(job->output.fd, 0, SEEK_END), 0);
    while (++file <= array_last(&job->files) && file->stream == job->files.items[0].stream) {
        written_file.summary.samples += file->segment->summary.samples;
        written_file.summary.span.end_ns = file->segment->summary.span.end_ns;
        written_file.summary.end_anchor = file->segment->summary.end_anchor;
    }
    return written_file;
}

static void print_json(const struct job *job)
{
    _cleanup_json_ json_object *root = json_new_object();
    json_object *files = json_set(root, "files", json_new_array());

    for (size_t i = 0; i < count_written_files(job); i++) {
        struct written_file written_file = written_file_at(job, i);
        json_object *item = json_append(files, json_new_object());

        json_set_file(item, written_file.path, &written_file.summary, written_file.bytes);
        if (written_file.summary.stream == STREAM_WAITS)
            json_set_text(item, "event", WAIT_EVENT_NAME);
    }
    json_set(root, "gaps", gaps_to_json(&job->gaps));
    json_print(root);
}

static void print_text(const struct job *job)
{
    _cleanup_free_ char *store = text_printable(job->access.path);
    _cleanup_free_ char *name = NULL;

    for (size_t i = 0; i < count_written_files(job); i++) {
        struct written_file written_file = written_file_at(job, i);

        free(name);
        name = text_printable(written_file.path);
        printf("%s: %s samples%s from %s to %s, %s\n", name,
               format_count(written_file.summary.samples).text,
               written_file.summary.stream == STREAM_WAITS ? " of waits" : "",
               format_time(segment_summary_start(&written_file.summary).wall_ns).text,
               format_time(segment_summary_end(&written_file.summary).wall_ns).text,
               format_size(written_file.bytes).text);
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
        {.title = "Waits", .flags = wait_flags, .target = &options->waits},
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
    gaps_warn(&job.gaps);
    if (!goes_to_stdout(&job.options))
        print_text(&job);
    return 0;
}

const struct command snapshot_command = {
    .name = "snapshot",
    .synopsis = "[NAME] [WINDOW] [FILTER] [-o FILE] [--uncompressed] [--bundle]",
    .summary = "write a window of the recording as one perf.data file",
    .details = KINDS_HELP
    "Without a window it takes the last 5 recorded minutes, up to the moment of the\n"
    "call. An existing perf.data becomes perf.data.old. A window over a reboot, or a\n"
    "change of event or of the kernel's map, gives FILE.1, FILE.2 and so on.\n"
    "With --wall, the waits go beside FILE.data, in FILE.waits.data. A bundle has\n"
    "CPU time and all waits, unless a flag chooses.\n"
    "\n"
    "  perfctl snapshot && perf report\n"
    "  perfctl snapshot --around 03:12 --unit nginx --bundle\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_snapshot,
};
