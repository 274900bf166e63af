#include "input/bundle.h"

#include "base/error.h"
#include "base/file.h"
#include "base/intern.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/text.h"
#include "symbols/inline_store.h"
#include "symbols/runtime_symbols.h"

#include <archive.h>
#include <archive_entry.h>
#include <ftw.h>
#include <signal.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BUNDLE_DATA_NAME "perf.data"
#define BUNDLE_WAITS_NAME "perf.waits.data"
#define BUNDLE_BLOCK_BYTES (128 * KiB)

DEFINE_CLEANUP(struct archive *, archive_read_free)
DEFINE_CLEANUP(struct archive *, archive_write_free)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

static const char *archive_error_text(struct archive *archive)
{
    const char *text = archive_error_string(archive);

    return text ? text : "damaged archive";
}

#define COMPRESSION_LEVEL "9"

char *bundle_folder_name(const char *bundle_path)
{
    const char *name = basename(bundle_path);
    size_t length = strlen(name);

    if (text_has_suffix(name, BUNDLE_SUFFIX))
        length -= strlen(BUNDLE_SUFFIX);
    else if (!streq(name, "-"))
        return xasprintf("%s.d", name); /* not the archive's own name, so that tar can make it */
    return length <= strspn(name, ".-") ? xstrdup("perfcomp") : xstrndup(name, length);
}

static char *data_name(const struct bundle_contents *contents, size_t index)
{
    bool has_waits = contents->files[index].has_waits;
    const char *name = has_waits ? BUNDLE_WAITS_NAME : BUNDLE_DATA_NAME;
    size_t alike = 0, number = 0;

    for (size_t i = 0; i < contents->file_count; i++) {
        alike += contents->files[i].has_waits == has_waits;
        number = i == index ? alike : number;
    }
    if (alike == 1)
        return xasprintf("%s/%s", contents->name, name);
    return xasprintf("%s/%s.%zu", contents->name, name, number);
}

static int archive_failed(struct archive *archive)
{
    int code = archive_errno(archive);

    if (code > 0)
        return fail(-code, "cannot write the bundle: %s", strerror(code));
    return fail(-EIO, "cannot write the bundle: %s", archive_error_text(archive));
}

static int add_header(struct archive *archive, const char *name, mode_t mode, off_t size)
{
    _cleanup_(archive_entry_freep) struct archive_entry *entry = archive_entry_new();

    if (!entry)
        out_of_memory();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_size(entry, size);
    archive_entry_set_mtime(entry, time(NULL), 0);
    return archive_write_header(archive, entry) < ARCHIVE_WARN ? archive_failed(archive) : 0;
}

static int add_file(struct archive *archive, const char *name, int fd)
{
    _cleanup_free_ uint8_t *block = xmalloc(BUNDLE_BLOCK_BYTES);
    struct stat status;
    int r;

    if (fstat(fd, &status) < 0)
        return fail_errno("cannot read %s", name);
    r = add_header(archive, name, S_IFREG | 0600, status.st_size);
    if (r < 0)
        return r;
    for (uint64_t done = 0; done < (uint64_t)status.st_size; done += BUNDLE_BLOCK_BYTES) {
        size_t size = (size_t)MIN(BUNDLE_BLOCK_BYTES, (uint64_t)status.st_size - done);

        r = pread_all(fd, block, size, done);
        if (r < 0)
            return fail_context(r, "cannot read %s", name);
        if (archive_write_data(archive, block, size) != (la_ssize_t)size)
            return archive_failed(archive);
    }
    return 0;
}

/* OPENED is the result of opening FD. */
static int add_symbol_file(struct archive *archive, const struct bundle_contents *contents,
                           struct symbol_path path, int opened, int fd)
{
    _cleanup_free_ char *name = xasprintf("%s/" STORE_SYMBOLS "/%s", contents->name, path.text);

    /* Stock perf would show the names in it. */
    if (opened == -EBADMSG) {
        log_warning("leaving damaged symbols out of the bundle: %s", error_text(opened));
        return 0;
    }
    return opened > 0 ? add_file(archive, name, fd) : opened;
}

static int add_symbols(struct archive *archive, const struct bundle_contents *contents,
                       const struct build_id *id)
{
    _cleanup_close_ int inlines_fd = -1;
    int r;

    for (enum symbol_file kind = 0; kind < SYMBOL_FILE_KINDS; kind++) {
        _cleanup_close_ int fd = -1;

        r = symbol_store_open(contents->symbols_fd, id, kind, &fd);
        r = add_symbol_file(archive, contents, symbol_store_file(id, kind), r, fd);
        if (r < 0)
            return r;
    }
    r = inline_store_open(contents->symbols_fd, id, &inlines_fd);
    return add_symbol_file(archive, contents, inline_store_path(id), r, inlines_fd);
}

static int add_runtime_symbols(struct archive *archive, const struct bundle_contents *contents,
                               const struct build_id *id)
{
    _cleanup_free_ char *name = xasprintf("%s/" STORE_SYMBOLS "/%s", contents->name,
                                          symbol_store_file(id, SYMBOL_FILE_ELF).text);
    _cleanup_close_ int fd = -1;
    int r = runtime_symbols_open(contents->runtime_symbols, id, &fd);

    return r < 0 ? r : add_file(archive, name, fd);
}

static int add_data(struct archive *archive, const struct bundle_contents *contents, size_t index,
                    struct intern *added)
{
    const struct bundle_data *data = &contents->files[index];
    _cleanup_free_ char *name = data_name(contents, index);
    int r = add_file(archive, name, data->fd);

    for (size_t i = 0; r >= 0 && i < data->id_count; i++) {
        const struct build_id *id = &data->ids[i];
        uint32_t known = intern_count(added);

        if (!id->size || intern_add(added, id, sizeof(*id)) != known)
            continue;
        if (contents->runtime_symbols && runtime_symbols_have(contents->runtime_symbols, id))
            r = add_runtime_symbols(archive, contents, id);
        else if (contents->symbols_fd >= 0)
            r = add_symbols(archive, contents, id);
    }
    return r;
}

int bundle_write(int fd, const struct bundle_contents *contents)
{
    _cleanup_(archive_write_freep) struct archive *archive = archive_write_new();
    _cleanup_(intern_done) struct intern added = {0};
    int r;

    if (!archive)
        out_of_memory();
    if (archive_write_set_format_gnutar(archive) != ARCHIVE_OK ||
        archive_write_add_filter_zstd(archive) != ARCHIVE_OK ||
        archive_write_set_filter_option(archive, "zstd", "compression-level", COMPRESSION_LEVEL) !=
            ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(archive, 1) != ARCHIVE_OK ||
        archive_write_open_fd(archive, fd) != ARCHIVE_OK)
        return archive_failed(archive);
    r = add_header(archive, contents->name, S_IFDIR | 0700, 0);
    for (size_t i = 0; r >= 0 && i < contents->file_count; i++)
        r = add_data(archive, contents, i, &added);
    if (r < 0)
        return r;
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : archive_failed(archive);
}

/* Appends a blank, OPTION and PATH as one word for a shell. */
static void append_path(struct buffer *out, const char *option, const char *path)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+.,:/@";
    const char *quote = path[strspn(path, plain)] ? "'" : "";

    buffer_printf(out, " %s %s%s", option, quote, path[0] == '-' ? "./" : "");
    for (; *path; path++) {
        if (*path == '\'')
            buffer_append_text(out, "'\\''");
        else
            buffer_u8(out, (uint8_t)*path);
    }
    buffer_append_text(out, quote);
}

/* Without --kallsyms, newer versions of perf take the reader's kernel for the recorded one. */
static void append_kallsyms(struct buffer *out, const struct bundle_contents *contents,
                            const struct bundle_data *data, const char *symbols)
{
    for (size_t i = 0; contents->symbols_fd >= 0 && i < data->id_count; i++) {
        struct symbol_path file = symbol_store_file(&data->ids[i], SYMBOL_FILE_KALLSYMS);
        _cleanup_free_ char *path = xasprintf("%s/%s", symbols, file.text);
        _cleanup_close_ int fd = -1;

        if (symbol_store_open(contents->symbols_fd, &data->ids[i], SYMBOL_FILE_KALLSYMS, &fd) > 0) {
            append_path(out, "--kallsyms", path);
            return;
        }
    }
}

char *bundle_perf_commands(const char *bundle_path, const struct bundle_contents *contents)
{
    _cleanup_free_ char *symbols = xasprintf("%s/" STORE_SYMBOLS, contents->name);
    struct buffer out = {0};

    buffer_append_text(&out, "tar");
    append_path(&out, "xf", streq(bundle_path, "-") ? "FILE" : bundle_path);
    buffer_append_text(&out, "\n");
    for (size_t i = 0; i < contents->file_count; i++) {
        _cleanup_free_ char *data = data_name(contents, i);

        if (contents->files[i].has_waits != contents->files[0].has_waits)
            continue;
        buffer_append_text(&out, "perf");
        append_path(&out, "--buildid-dir", symbols);
        append_path(&out, "report -i", data);
        append_kallsyms(&out, contents, &contents->files[i], symbols);
        buffer_append_text(&out, "\n");
    }
    return buffer_take_text(&out);
}

/*
 * Unpacking. A bundle may come from anyone. No name in it is ever used as a path: a member's name
 * is parsed, and if it is a data file or belongs to a build id, the path is made anew from that.
 * Links, devices, owners and modes are ignored.
 */
#define MEMBERS_MAX 200000
#define DATA_FILES_MAX 4096

/* Against a compression bomb: a bundle may grow to this, and so many times its own size more. */
#define UNPACKED_BASE_BYTES (256 * MiB)
#define UNPACKED_RATIO_MAX 200

struct unpacking {
    struct archive *archive;
    struct bundle *bundle;
    int symbols_fd;
    uint64_t bytes, bytes_max;
};

bool bundle_has_magic(const void *start, size_t size)
{
    return size >= 4 && memcmp(start, "\x28\xb5\x2f\xfd", 4) == 0;
}

static int remove_item(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    (void)remove(path);
    return 0;
}

static void remove_tree(const char *path)
{
    (void)nftw(path, remove_item, 8, FTW_DEPTH | FTW_PHYS);
}

/* It keeps no other descriptor, or a pipeline would wait for it. */
static _Noreturn void run_cleaner(int pipe_fd, const char *path)
{
    char byte;

    if (dup2(pipe_fd, STDIN_FILENO) < 0)
        _exit(1);
    closefrom(STDIN_FILENO + 1);
    if (read(STDIN_FILENO, &byte, 1) == 0)
        remove_tree(path);
    _exit(0);
}

/*
 * A child that removes the folder however the program ends: by Ctrl-C, a closed pipe or SIGKILL
 * too. Without one the folder still goes at an orderly end.
 */
static void start_cleaner(struct bundle *bundle)
{
    sigset_t all, before;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bundle->cleaner = fork();
    if (bundle->cleaner == 0)
        run_cleaner(ends[0], bundle->folder);
    /* Out of reach of a signal to our group, even if it has not run yet. */
    if (bundle->cleaner > 0)
        (void)setpgid(bundle->cleaner, bundle->cleaner);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close_fd(&ends[0]);
    if (bundle->cleaner < 0)
        close_fd(&ends[1]);
    bundle->cleaner_fd = ends[1];
}

void bundle_done(struct bundle *bundle)
{
    if (bundle->folder)
        remove_tree(bundle->folder);
    if (bundle->cleaner > 0) {
        close_fd(&bundle->cleaner_fd);
        (void)waitpid(bundle->cleaner, NULL, 0);
    }
    free(bundle->folder);
    string_list_done(&bundle->data_paths);
    free(bundle->symbols_path);
    *bundle = (struct bundle){0};
}

static int damaged(struct archive *archive)
{
    return fail(-EBADMSG, "not a sound bundle at byte %lld: %s; copy or make it again",
                (long long)archive_filter_bytes(archive, -1), archive_error_text(archive));
}

static int count_bytes(struct unpacking *unpacking, uint64_t bytes)
{
    uint64_t packed = (uint64_t)archive_filter_bytes(unpacking->archive, -1);

    unpacking->bytes += bytes;
    if (unpacking->bytes > UNPACKED_BASE_BYTES + packed * UNPACKED_RATIO_MAX)
        return fail(-EFBIG, "the bundle unpacks to over %d times its size, which no real one does",
                    UNPACKED_RATIO_MAX);
    if (unpacking->bytes > unpacking->bytes_max)
        return fail(-ENOSPC, "the bundle would take most of the room in %s; set TMPDIR",
                    unpacking->bundle->folder);
    return 0;
}

/* With FD -1, the contents are only counted. */
static int copy_contents(struct unpacking *unpacking, int fd)
{
    _cleanup_free_ uint8_t *block = xmalloc(BUNDLE_BLOCK_BYTES);
    la_ssize_t size;

    while ((size = archive_read_data(unpacking->archive, block, BUNDLE_BLOCK_BYTES)) > 0) {
        int r = count_bytes(unpacking, (uint64_t)size);

        if (r < 0)
            return r;
        r = fd < 0 ? 0 : write_all(fd, block, (size_t)size);
        if (r < 0)
            return fail_context(r, "cannot unpack into %s", unpacking->bundle->folder);
    }
    return size < 0 ? damaged(unpacking->archive) : 0;
}

static int unpack_file(struct unpacking *unpacking, int dir_fd, const char *path)
{
    _cleanup_close_ int fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        return fail_errno("cannot unpack into %s", unpacking->bundle->folder);
    return copy_contents(unpacking, fd);
}

static bool is_data_name(const char *name, const char *stem)
{
    const char *rest = text_after_prefix(name, stem);

    return rest &&
           (!*rest || (*rest == '.' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")]));
}

static int unpack_data(struct unpacking *unpacking, const char *stem)
{
    struct bundle *bundle = unpacking->bundle;

    if (bundle->data_paths.count == DATA_FILES_MAX)
        return fail(-EFBIG, "the bundle has more than %d recordings", DATA_FILES_MAX);
    array_push(&bundle->data_paths,
               xasprintf("%s/%s.%zu", bundle->folder, stem, bundle->data_paths.count + 1));
    return unpack_file(unpacking, AT_FDCWD, *array_last(&bundle->data_paths));
}

/* Whether PATH is exactly what the symbol store calls a file of some id. */
static bool parse_symbol_path(const char *path, struct build_id *ret_id, enum symbol_file *ret_kind,
                              struct symbol_path *ret_path)
{
    const char *first = strchr(path, '/'), *last = strrchr(path, '/');
    char hex[2 * BUILD_ID_MAX + 1];
    size_t length = 0;

    for (const char *at = first; at != last && length < sizeof(hex) - 1; at++)
        if (*at != '/')
            hex[length++] = *at;
    hex[length] = '\0';
    if (!length || !build_id_from_hex(hex, ret_id))
        return false;
    ret_id->is_content_key = text_after_prefix(path, SYMBOL_STORE_CONTENT_KEYS);
    for (*ret_kind = 0; *ret_kind < SYMBOL_FILE_KINDS; (*ret_kind)++) {
        *ret_path = symbol_store_file(ret_id, *ret_kind);
        if (streq(path, ret_path->text))
            return true;
    }
    *ret_kind = SYMBOL_FILE_ELF;
    *ret_path = inline_store_path(ret_id);
    return streq(path, ret_path->text);
}

static int unpack_member(struct unpacking *unpacking, struct archive_entry *entry)
{
    const char *path = archive_entry_pathname(entry);
    const char *inside = path ? strchr(path, '/') : NULL, *symbol_path;
    struct symbol_path file;
    enum symbol_file kind;
    struct build_id id;
    int r;

    if (!inside || archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))
        return copy_contents(unpacking, -1);
    if (is_data_name(inside + 1, BUNDLE_DATA_NAME))
        return unpack_data(unpacking, BUNDLE_DATA_NAME);
    if (is_data_name(inside + 1, BUNDLE_WAITS_NAME))
        return unpack_data(unpacking, BUNDLE_WAITS_NAME);
    symbol_path = text_after_prefix(inside, "/" STORE_SYMBOLS "/");
    if (!symbol_path || !parse_symbol_path(symbol_path, &id, &kind, &file))
        return copy_contents(unpacking, -1);
    r = count_bytes(unpacking, SYMBOL_ENTRY_OVERHEAD_BYTES);
    if (r >= 0)
        r = make_directories_at(unpacking->symbols_fd, symbol_store_entry(&id, kind).text, 0700);
    return r < 0 ? r : unpack_file(unpacking, unpacking->symbols_fd, file.text);
}

static int unpack_members(struct unpacking *unpacking)
{
    for (size_t count = 0; count < MEMBERS_MAX; count++) {
        struct archive_entry *entry;
        int r = archive_read_next_header(unpacking->archive, &entry);

        if (r == ARCHIVE_EOF)
            return 0;
        r = r == ARCHIVE_OK || r == ARCHIVE_WARN ? unpack_member(unpacking, entry)
                                                 : damaged(unpacking->archive);
        if (r < 0)
            return r;
    }
    return fail(-EFBIG, "the bundle has more than %d members", MEMBERS_MAX);
}

static int make_folder(struct bundle *bundle, uint64_t *ret_bytes_max)
{
    const char *given = getenv("TMPDIR"), *parent = given && *given ? given : "/tmp";
    struct statvfs disk = {0};
    _cleanup_free_ char *path = xasprintf("%s/perfcomp-bundle-XXXXXX", parent);

    if (!mkdtemp(path))
        return fail_errno("cannot unpack the bundle into TMPDIR: cannot make a folder in %s",
                          parent);
    bundle->folder = take_ptr(&path);
    start_cleaner(bundle);
    (void)statvfs(parent, &disk);
    *ret_bytes_max = disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize / 4 * 3 : UINT64_MAX;
    bundle->symbols_path = xasprintf("%s/" STORE_SYMBOLS, bundle->folder);
    return 0;
}

int bundle_unpack(int fd, struct bundle *bundle)
{
    _cleanup_(archive_read_freep) struct archive *archive = archive_read_new();
    struct unpacking unpacking = {.archive = archive, .bundle = bundle};
    _cleanup_close_ int symbols_fd = -1;
    int r;

    if (!archive)
        out_of_memory();
    if (archive_read_support_format_tar(archive) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(archive) != ARCHIVE_OK ||
        archive_read_open_fd(archive, fd, BUNDLE_BLOCK_BYTES) != ARCHIVE_OK)
        return damaged(archive);
    r = make_folder(bundle, &unpacking.bytes_max);
    if (r >= 0)
        r = symbol_store_create(bundle->folder, &symbols_fd);
    if (r < 0)
        return r;
    unpacking.symbols_fd = symbols_fd;
    r = unpack_members(&unpacking);
    if (r >= 0 && !bundle->data_paths.count)
        return fail(-EBADMSG, "the archive holds no FOLDER/" BUNDLE_DATA_NAME
                              "; make a bundle with perfctl snapshot --bundle");
    return r;
}
