#include "query/inputs.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "config/settings.h"
#include "input/source.h"
#include "perfdata/recording.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPOOL_BLOCK_BYTES (256 * KiB)

/* BUCKET/segments/day=D/host=H/SESSION/FILE is the deepest layout, but for a level "waits". */
#define SYMBOLS_LEVELS_UP 5

void inputs_done(struct inputs *inputs)
{
    catalog_done(&inputs->catalog);
    catalog_done(&inputs->waits);
    array_for_each (loose, &inputs->loose)
        free(loose->path);
    array_free(&inputs->loose);
    intern_done(&inputs->symbol_folders);
    free(inputs->store_symbols);
    array_for_each (alias, &inputs->aliases) {
        free(alias->path);
        free(alias->name);
    }
    array_free(&inputs->aliases);
    array_for_each (bundle, &inputs->bundles)
        bundle_done(bundle);
    array_free(&inputs->bundles);
    array_for_each (fd, &inputs->spools)
        close_fd(fd);
    array_free(&inputs->spools);
}

const char *input_name(const char *path)
{
    return streq(path, "-") ? "standard input" : path;
}

const char *inputs_name_of(const struct inputs *inputs, const char *path)
{
    array_for_each (alias, &inputs->aliases)
        if (streq(alias->path, path))
            return alias->name;
    return path;
}

static bool may_be_readable(const void *start, size_t size)
{
    return size < 4 || memcmp(start, "PERF", 4) == 0 || memcmp(start, "2ELI", 4) == 0 ||
           bundle_has_magic(start, size);
}

/* Stops early at what the reader will refuse anyway, so that /dev/zero does not fill the disk. */
static int copy_to_end(int from, int to)
{
    _cleanup_free_ uint8_t *block = xmalloc(SPOOL_BLOCK_BYTES);

    for (bool is_first = true;; is_first = false) {
        ssize_t size = TEMP_FAILURE_RETRY(read(from, block, SPOOL_BLOCK_BYTES));
        int r;

        if (size <= 0)
            return size < 0 ? fail_errno("cannot read it") : 0;
        r = write_all(to, block, (size_t)size);
        if (r < 0 || (is_first && !may_be_readable(block, (size_t)size)))
            return r;
    }
}

static int spool(int from, int *ret_fd)
{
    _cleanup_close_ int fd = -1;
    int r = scratch_file_open(&fd);

    if (r < 0)
        return r;
    r = copy_to_end(from, fd);
    if (r < 0)
        return fail_context(r, "cannot keep a copy (see TMPDIR)");
    if (lseek(fd, 0, SEEK_SET) < 0)
        return fail_errno("cannot rewind its copy");
    *ret_fd = take_fd(&fd);
    return 1;
}

int input_open(const char *path, int *ret_fd)
{
    _cleanup_close_ int fd = streq(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                              : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat status;
    int r;

    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno("cannot open %s", input_name(path));
    if (isatty(fd))
        return fail(-EUSAGE, "%s is a terminal; name a file, or pipe a recording in",
                    input_name(path));
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
        *ret_fd = take_fd(&fd);
        return 0;
    }
    r = spool(fd, ret_fd);
    return r < 0 ? fail_context(r, "cannot read %s", input_name(path)) : r;
}

void inputs_seek_symbols(struct inputs *inputs, const char *path)
{
    _cleanup_free_ char *real = realpath(path, NULL);
    struct stat file, folder;
    char *slash;

    if (!real || stat(real, &file) < 0)
        return;
    for (int level = 0; level < SYMBOLS_LEVELS_UP && (slash = strrchr(real, '/')); level++) {
        _cleanup_free_ char *symbols = NULL;

        *slash = 0;
        level -= streq(slash + 1, STORE_WAITS);
        symbols = xasprintf("%s/" STORE_SYMBOLS, real);
        /* A stranger's /tmp/symbols must not name our frames. */
        if (stat(symbols, &folder) == 0 && S_ISDIR(folder.st_mode) &&
            (folder.st_uid == file.st_uid || folder.st_uid == 0 || folder.st_uid == geteuid()))
            intern_add_text(&inputs->symbol_folders, symbols);
    }
}

static bool belongs_in_catalog(const struct catalog_entry *entry)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;

    if (!entry->summary.session[0])
        return false;
    return entry->summary.samples > 0 || catalog_open(entry, &segment) < 0 ||
           source_is_stored(segment);
}

/* Takes out of the catalog, from these positions on, what the daemon did not record. */
static void move_to_loose(struct inputs *inputs, size_t first_entry, size_t first_reject,
                          bool was_named)
{
    struct catalog *catalog = &inputs->catalog;
    size_t kept = first_entry;

    for (size_t i = first_entry; i < catalog->entries.count; i++) {
        struct catalog_entry entry = catalog->entries.items[i];

        if (belongs_in_catalog(&entry))
            catalog->entries.items[kept++] = entry;
        else
            array_push(&inputs->loose, (struct loose_input){entry.path, was_named});
    }
    catalog->entries.count = kept;
    for (size_t i = first_reject; i < catalog->rejects.count; i++) {
        array_push(&inputs->loose, (struct loose_input){catalog->rejects.items[i].path, was_named});
        free(catalog->rejects.items[i].why);
    }
    catalog->rejects.count = first_reject;
}

static void add_file(struct inputs *inputs, const char *path, bool was_named)
{
    size_t entries = inputs->catalog.entries.count, rejects = inputs->catalog.rejects.count;

    catalog_add_file(&inputs->catalog, path);
    move_to_loose(inputs, entries, rejects, was_named);
}

/* perf.data, NAME.data, and the perf.data.TIME of `--switch-output` or perf.data.1 of a snapshot.
 */
static bool is_named_by_perf(const char *name)
{
    const char *rest = strstr(name, ".data");

    if (!rest || text_has_suffix(name, SEALED_SUFFIX))
        return false;
    rest += strlen(".data");
    return !*rest || (rest[0] == '.' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")]);
}

static int add_bundle(struct inputs *inputs, int fd, const char *name)
{
    struct bundle *bundle;
    int r;

    array_push(&inputs->bundles, (struct bundle){0});
    bundle = array_last(&inputs->bundles);
    r = bundle_unpack(fd, bundle);
    if (r < 0)
        return fail_context(r, "cannot read %s", name);
    intern_add_text(&inputs->symbol_folders, bundle->symbols_path);
    array_for_each (path, &bundle->data_paths) {
        array_push(&inputs->aliases,
                   (struct input_alias){xstrdup(*path),
                                        xasprintf("%s in %s", strrchr(*path, '/') + 1, name)});
        add_file(inputs, *path, true);
    }
    return 0;
}

static void add_found_bundle(struct inputs *inputs, const char *path)
{
    _cleanup_close_ int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int r = fd < 0 ? fail_errno("cannot open %s", path) : add_bundle(inputs, fd, path);

    if (r < 0)
        log_warning("a file is left out: %s", error_text(r));
}

/* What the catalog passes over. It has told of the folders that cannot be listed. */
static void add_other_files(struct inputs *inputs, const char *path, int depth)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, path);

    for (const struct dirent *entry; folder && (entry = directory_next(folder));) {
        _cleanup_free_ char *file = xasprintf("%s/%s", path, entry->d_name);
        _cleanup_close_ int fd = open(file, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        bool is_plain_folder =
            fd >= 0 && !(is_named_by_perf(entry->d_name) && recording_is_folder(fd));

        if (is_plain_folder) {
            if (depth < CATALOG_DEPTH_MAX && entry->d_name[0] != '.')
                add_other_files(inputs, file, depth + 1);
        } else if (is_named_by_perf(entry->d_name)) {
            add_file(inputs, file, false);
        } else if (text_has_suffix(file, BUNDLE_SUFFIX)) {
            add_found_bundle(inputs, file);
        }
    }
}

static int add_folder(struct inputs *inputs, const char *path)
{
    size_t entries = inputs->catalog.entries.count, rejects = inputs->catalog.rejects.count;
    size_t found_before = entries + inputs->loose.count;
    int r = catalog_add_folder(&inputs->catalog, path);

    if (r < 0)
        return r;
    move_to_loose(inputs, entries, rejects, false);
    add_other_files(inputs, path, 0);
    if (inputs->catalog.entries.count + inputs->loose.count == found_before)
        return fail(-ENOENT,
                    "%s holds no recording; name a store, a perf.data, or a folder of them", path);
    return 0;
}

/* An incident's waits are in a file of its name, in a folder beside it. */
static void add_incident_waits(struct inputs *inputs, const char *path)
{
    const struct catalog *catalog = &inputs->catalog;
    const struct catalog_entry *entry =
        catalog->entries.count ? array_last(&catalog->entries) : NULL;
    _cleanup_free_ char *waits = incident_waits_path(path);

    if (entry && streq(entry->path, path) && entry->summary.end == SEGMENT_EXPORTED &&
        access(waits, F_OK) == 0)
        add_file(inputs, waits, true);
}

/* A segment may have been sealed or packed since it was named. NULL if there is no such file. */
static char *later_form_of(const char *path)
{
    struct segment_name name;
    char *later = segment_name_parse(basename(path), &name) ? next_path_of(path) : NULL;

    while (later && access(later, F_OK) < 0) {
        _cleanup_free_ char *missing = later;

        later = next_path_of(missing);
    }
    return later;
}

static int add_path(struct inputs *inputs, const char *path)
{
    _cleanup_free_ char *later = NULL;
    _cleanup_close_ int fd = -1;
    int copied = input_open(path, &fd);
    uint8_t start[4];
    ssize_t size;

    if (copied == -ENOENT && (later = later_form_of(path)))
        return add_path(inputs, later);
    if (copied < 0)
        return copied;
    size = pread(fd, start, sizeof(start), 0);
    if (size > 0 && bundle_has_magic(start, (size_t)size))
        return add_bundle(inputs, fd, input_name(path));
    if (copied || streq(path, "-")) {
        array_push(&inputs->aliases, (struct input_alias){xasprintf("/proc/self/fd/%d", fd),
                                                          xstrdup(input_name(path))});
        array_push(&inputs->spools, take_fd(&fd));
        add_file(inputs, array_last(&inputs->aliases)->path, true);
    } else if (size >= 0 || errno != EISDIR) {
        add_file(inputs, path, true);
    } else if (recording_is_folder(fd)) {
        array_push(&inputs->loose, (struct loose_input){xstrdup(path), true});
    } else {
        return add_folder(inputs, path);
    }
    return 0;
}

/* Two sessions may sample the same CPUs at once, so adding them up would count time twice. */
static int choose_session(struct catalog *catalog, const char *session)
{
    _cleanup_(intern_done) struct intern names = {0};
    _cleanup_(buffer_done) struct buffer list = {0};
    const char *wanted = session ? session : SESSION_DEFAULT;

    array_for_each (entry, &catalog->entries)
        intern_add_text(&names, entry->summary.session);
    if (intern_count(&names) <= (session ? 0 : 1))
        return 0;
    if (intern_find(&names, wanted, strlen(wanted)) != INTERN_ABSENT) {
        catalog_keep_session(catalog, wanted);
        return 0;
    }
    for (uint32_t i = 0; i < intern_count(&names); i++)
        buffer_printf(&list, "%s%s", i ? ", " : "", (const char *)intern_data(&names, i));
    if (session)
        return fail(-ENOENT, "the input has no session '%s'; name one of: %s", session,
                    buffer_text(&list));
    return fail(-EUSAGE, "the input holds several sessions; name one of: %s", buffer_text(&list));
}

static int load_session(struct catalog *catalog, const struct selection *selection,
                        const char *store, const struct window *window)
{
    const char *session = selection->session ? selection->session : SESSION_DEFAULT;
    int r = catalog_load_window(catalog, store, session, window);

    if (r < 0)
        return r;
    if (catalog->entries.count == 0 && catalog->rejects.count > 0)
        return fail(-EBADMSG, "no segment can be read: %s", catalog->rejects.items[0].why);
    if (catalog->entries.count == 0)
        return fail(-ENOENT,
                    "the session '%s' has recorded nothing in %s; see `perfctl status`, or begin "
                    "with `perfctl start`",
                    session, store);
    /* Their times are not known. If they are the window's, it shows a gap. */
    if (!selection->quiet)
        catalog_warn_rejects(catalog);
    return 0;
}

/* The default window is the CPU stream's, also where the waits end earlier. */
static int load_waits(struct inputs *inputs, const struct selection *selection,
                      const struct window *window)
{
    struct window wanted =
        window ? *window : catalog_last_window(&inputs->catalog, WINDOW_DEFAULT_NS);
    int r = catalog_load_waits(&inputs->waits, selection->store,
                               selection->session ?: SESSION_DEFAULT, &wanted);

    if (r >= 0 && !selection->quiet)
        catalog_warn_rejects(&inputs->waits);
    return r;
}

static int compare_loose(const void *a, const void *b)
{
    return strcmp(((const struct loose_input *)a)->path, ((const struct loose_input *)b)->path);
}

static int load_paths(struct inputs *inputs, const struct selection *selection)
{
    bool has_folder = false;

    array_for_each (path, &selection->inputs.list) {
        struct stat status;
        int r = add_path(inputs, *path);

        if (r < 0)
            return r;
        if (selection_time(selection) != TIME_CPU)
            add_incident_waits(inputs, *path);
        has_folder |= stat(*path, &status) == 0 && S_ISDIR(status.st_mode);
    }
    catalog_sort(&inputs->catalog);
    array_sort(&inputs->loose, compare_loose);
    return has_folder || selection->session ? choose_session(&inputs->catalog, selection->session)
                                            : 0;
}

int inputs_gather(struct inputs *inputs, const struct selection *selection,
                  const struct window *window)
{
    const char *store = selection->store;
    int r;

    inputs->store_symbols = store ? xasprintf("%s/" STORE_SYMBOLS, store) : NULL;
    if (selection->inputs.list.count > 0) {
        r = load_paths(inputs, selection);
        catalog_split_waits(&inputs->catalog, &inputs->waits);
        return r;
    }
    r = load_session(&inputs->catalog, selection, store, window);
    return r >= 0 && selection_time(selection) != TIME_CPU ? load_waits(inputs, selection, window)
                                                           : r;
}
