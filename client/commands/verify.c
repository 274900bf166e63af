#include "store/verify.h"
#include "base/file.h"
#include "base/text.h"
#include "commands/command.h"
#include "commands/selection_flags.h"
#include "config/settings.h"
#include "perfdata/stream.h"
#include "query/inputs.h"
#include "store/catalog.h"
#include "symbols/inline_store.h"

#include <unistd.h>

struct verification {
    json_object *files; /* NULL for text */
    size_t checked, damaged;
    size_t sound_symbol_files, without_checksum;
    struct intern ids; /* that the recordings refer to, whose symbols are yet to be checked */
    struct intern symbol_files;
    struct inputs beside; /* only its symbol folders */
};

static void verification_done(struct verification *verification)
{
    intern_done(&verification->ids);
    intern_done(&verification->symbol_files);
    intern_done(&verification->beside.symbol_folders);
}

/* REMARK is NULL for a file that is no recording. */
static void print_report(const char *path, const struct verify_report *report, const char *remark)
{
    _cleanup_free_ char *name = text_printable(path);

    printf("%s: %s", name, report->n_problems ? "NOT OK" : "ok");
    if (remark)
        printf(", %s samples%s", format_count(report->samples).text, remark);
    putchar('\n');
    array_for_each (problem, &report->problems) {
        _cleanup_free_ char *text = text_printable(*problem);

        printf("    %s\n", text);
    }
    if (report->n_problems > report->problems.count)
        printf("    and %s more\n", format_count(report->n_problems - report->problems.count).text);
}

static void add_report(struct verification *verification, const char *path,
                       const struct verify_report *report, const char *remark)
{
    json_object *file, *problems;

    verification->checked++;
    verification->damaged += report->n_problems > 0;
    if (!verification->files) {
        print_report(path, report, remark);
        return;
    }
    file = json_append(verification->files, json_new_object());
    json_set_text(file, "path", path);
    json_set_bool(file, "ok", report->n_problems == 0);
    json_set_uint(file, "samples", report->samples);
    problems = json_set(file, "problems", json_new_array());
    array_for_each (problem, &report->problems)
        json_append(problems, json_new_text(*problem));
}

static void add_failure(struct verification *verification, const char *path, const char *message)
{
    _cleanup_(verify_report_done) struct verify_report report = {0};

    verify_report_add_about(&report, path, message);
    add_report(verification, path, &report, "");
}

/* A store has thousands, so only the damaged ones are listed. FOLDER is for the user to read. */
static void check_symbol_file(struct verification *verification, int folder_fd, const char *folder,
                              const char *file)
{
    _cleanup_free_ char *path = xasprintf("%s/%s", folder, file);
    _cleanup_(verify_report_done) struct verify_report report = {0};
    _cleanup_close_ int fd = -1;
    uint32_t known = intern_count(&verification->symbol_files);
    struct symbol_check check;
    int r;

    if (intern_add_text(&verification->symbol_files, path) != known)
        return;
    r = symbol_store_open_path(folder_fd, file, &fd, &check);
    if (r > 0) {
        verification->sound_symbol_files++;
        verification->without_checksum += !check.has_checksum;
    } else if (r < 0) {
        verify_report_add_about(&report, file, error_text(r));
        add_report(verification, path, &report, NULL);
    }
}

static void check_symbol_folder(struct verification *verification, const char *path,
                                const char *name)
{
    _cleanup_close_ int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 && errno != ENOENT)
        add_failure(verification, name, strerror(errno));
    for (uint32_t i = 0; fd >= 0 && i < intern_count(&verification->ids); i++) {
        _cleanup_(array_done) struct symbol_paths files = {0};
        struct build_id id;

        memcpy(&id, intern_data(&verification->ids, i), sizeof(id));
        symbol_store_list(fd, &id, &files);
        inline_store_list(fd, &id, &files);
        array_push(&files.list, symbol_store_file(&id, SYMBOL_FILE_KALLSYMS));
        array_for_each (file, &files.list)
            check_symbol_file(verification, fd, name, file->text);
    }
}

/* Those that the recordings since the last call refer to, wherever a report would find them. */
static void check_symbols(struct verification *verification)
{
    struct intern *folders = &verification->beside.symbol_folders;

    for (uint32_t i = 0; i < intern_count(folders); i++)
        check_symbol_folder(verification, intern_data(folders, i), intern_data(folders, i));
    intern_done(folders);
    intern_done(&verification->ids);
}

static void check_segment(struct verification *verification, const struct segment *segment)
{
    _cleanup_(array_done) struct build_ids ids = {0};
    _cleanup_(verify_report_done) struct verify_report report = {0};

    segment_list_ids(segment, &ids);
    array_for_each (id, &ids.list)
        intern_add(&verification->ids, id, sizeof(*id));
    verify_segment(segment, &report);
    add_report(verification, segment->path, &report,
               text_has_suffix(segment->path, OPEN_SUFFIX) ? " so far" : "");
}

static void check_catalog(struct verification *verification, const struct catalog *catalog)
{
    array_for_each (entry, &catalog->entries) {
        _cleanup_(segment_freep) struct segment *segment = NULL;
        int r = catalog_open(entry, &segment);

        if (r >= 0)
            check_segment(verification, segment);
        else if (r != -ENOENT) /* it has expired meanwhile */
            add_failure(verification, entry->path, error_text(r));
    }
    array_for_each (reject, &catalog->rejects)
        add_failure(verification, reject->path, reject->why);
}

static void walk_records(const struct recording *recording, struct verify_report *report)
{
    _cleanup_(stream_freep) struct stream *stream = stream_new(recording);
    struct raw_record record;

    if (recording->damage)
        verify_report_add(report, "%s", recording->damage);
    for (int r; (r = stream_next(stream, &record)) != 0;) {
        if (r < 0)
            verify_report_add(report, "%s", error_text(r));
        else
            report->samples += record.type == PERF_RECORD_SAMPLE;
    }
}

/* Another program's file has no checksums; all that can be told is whether it reads through. */
static int check_foreign(struct verification *verification, int fd, const char *path)
{
    _cleanup_(recording_freep) struct recording *recording = NULL;
    _cleanup_(verify_report_done) struct verify_report report = {0};
    int r = recording_open(fd, &recording);

    if (r < 0)
        return r;
    walk_records(recording, &report);
    add_report(verification, path, &report, " (not written by perfcomp: no index, no checksums)");
    return 0;
}

static int check_folder(struct verification *verification, const char *path)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    int r = catalog_add_folder(&catalog, path);

    if (r < 0)
        return r;
    if (!catalog.entries.count && !catalog.rejects.count)
        return fail(-ENOENT, "it holds no *" SEALED_SUFFIX " files");
    catalog_sort(&catalog);
    check_catalog(verification, &catalog);
    array_for_each (entry, &catalog.entries)
        inputs_seek_symbols(&verification->beside, entry->path);
    return 0;
}

static int check_file(struct verification *verification, int fd, const char *name)
{
    _cleanup_free_ char *path = xasprintf("/proc/self/fd/%d", fd);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    struct segment_outline outline;
    int r = segment_open_fd(fd, name, &segment);

    if (r >= 0)
        check_segment(verification, segment);
    if (r != -ENOTSEGMENT)
        return r;
    if (segment_read_outline(path, &outline) >= 0)
        return fail(-EBADMSG, "its head is damaged");
    return check_foreign(verification, fd, name);
}

static int check_bundle(struct verification *verification, int fd, const char *path)
{
    _cleanup_(bundle_done) struct bundle bundle = {0};
    _cleanup_free_ char *symbols = xasprintf("%s:" STORE_SYMBOLS, input_name(path));
    int r = bundle_unpack(fd, &bundle);

    if (r < 0)
        return r;
    array_for_each (member, &bundle.data_paths) {
        _cleanup_free_ char *name = xasprintf("%s in %s", basename(*member), input_name(path));
        _cleanup_close_ int member_fd = -1;

        r = input_open(*member, &member_fd);
        if (r >= 0)
            r = check_file(verification, member_fd, name);
        if (r < 0)
            add_failure(verification, name, error_text(r));
    }
    check_symbol_folder(verification, bundle.symbols_path, symbols);
    return 0;
}

static int check_path(struct verification *verification, const char *path)
{
    _cleanup_close_ int fd = -1;
    int r = input_open(path, &fd);
    uint8_t start[4];
    ssize_t size;

    if (r < 0)
        return r;
    size = pread(fd, start, sizeof(start), 0);
    if (size < 0 && errno == EISDIR)
        return recording_is_folder(fd) ? check_foreign(verification, fd, path)
                                       : check_folder(verification, path);
    if (size > 0 && bundle_has_magic(start, (size_t)size))
        return check_bundle(verification, fd, path);
    inputs_seek_symbols(&verification->beside, path);
    return check_file(verification, fd, path);
}

static int check_session(struct verification *verification, struct invocation *call)
{
    _cleanup_(store_access_done) struct store_access access = {0};
    _cleanup_(catalog_done) struct catalog catalog = {0}, waits = {0};
    struct window all = window_all();
    _cleanup_free_ char *symbols = NULL;
    int r = command_take_session(call);

    if (r >= 0 && call->arguments.count > 1)
        r = fail(-EUSAGE, "verify takes one session; to check files, write -i before them");
    if (r >= 0)
        r = command_find_store(call, &access);
    if (r >= 0)
        r = command_check_session(call, access.path);
    if (r >= 0)
        r = catalog_load_session(&catalog, access.path, call->session);
    if (r >= 0)
        r = catalog_load_waits(&waits, access.path, call->session, &all);
    if (r < 0)
        return r;
    if (!catalog.entries.count && !catalog.rejects.count)
        return fail_for_empty_session(access.path, call->session);
    check_catalog(verification, &catalog);
    check_catalog(verification, &waits);
    symbols = xasprintf("%s/" STORE_SYMBOLS, access.path);
    check_symbol_folder(verification, symbols, symbols);
    return 0;
}

static void check_inputs(struct verification *verification, struct selection_paths *inputs,
                         const struct arguments *more)
{
    for (size_t i = 0; i < more->count; i++)
        array_push(&inputs->list, more->items[i]);
    array_for_each (path, &inputs->list) {
        int r = check_path(verification, *path);

        if (r < 0)
            add_failure(verification, *path, error_text(r));
        check_symbols(verification);
    }
}

static void print_symbol_files(const struct verification *verification)
{
    if (!verification->sound_symbol_files)
        return;
    printf("symbol files: %s ok", format_count(verification->sound_symbol_files).text);
    if (verification->without_checksum)
        printf(" (%s without a checksum)", format_count(verification->without_checksum).text);
    putchar('\n');
}

static int run_verify(struct invocation *call)
{
    static const struct flag flags[] = {
        {"input", 'i', "FILE", "check files, bundles, folders or -; more may follow",
         flag_path_list, 0},
        {0},
    };
    _cleanup_(array_done) struct selection_paths inputs = {0};
    _cleanup_json_ json_object *root = json_new_object();
    _cleanup_(verification_done) struct verification verification = {0};
    int r =
        command_parse(call, (const struct flag_group[]){{.flags = flags, .target = &inputs}, {0}});

    if (r <= 0)
        return r;
    if (call->json)
        verification.files = json_set(root, "files", json_new_array());
    if (inputs.list.count)
        check_inputs(&verification, &inputs, &call->arguments);
    else
        r = check_session(&verification, call);
    if (r < 0)
        return r;
    json_set_uint(root, "sound_symbol_files", verification.sound_symbol_files);
    json_set_uint(root, "symbol_files_without_checksum", verification.without_checksum);
    if (call->json)
        json_print(root);
    else
        print_symbol_files(&verification);
    if (verification.damaged)
        return fail(-EBADMSG,
                    "%zu of %zu files are damaged or unreadable; snapshots and reports use what is "
                    "sound, and show the rest as gaps",
                    verification.damaged, verification.checked + verification.sound_symbol_files);
    return 0;
}

const struct command verify_command = {
    .name = "verify",
    .synopsis = "[NAME] | -i FILE...",
    .summary = "check every chunk, index and symbol file",
    .details = "Exits with status 1 if anything is damaged. Nothing is changed.\n",
    .takes = COMMAND_TAKES_ANY,
    .has_json = true,
    .run = run_verify,
};
