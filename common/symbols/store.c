#include "symbols/store.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/log.h"
#include "base/safe_open.h"
#include "base/text.h"
#include "symbols/kallsyms.h"
#include "symbols/unpack.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PACKED_SUFFIX ".zst"
#define PARTIAL_PREFIX "elf-"
#define PARTIAL_FILES_MAX 4096

struct symbol_path symbol_store_entry(const struct build_id *id, enum symbol_file kind)
{
    struct short_text hex = build_id_hex(id);
    struct symbol_path path;

    if (kind == SYMBOL_FILE_KALLSYMS)
        text_format(path.text, sizeof(path.text), SYMBOL_STORE_KERNELS "/%s", hex.text);
    else
        text_format(path.text, sizeof(path.text), "%s/%.2s/%s",
                    id->is_content_key ? SYMBOL_STORE_CONTENT_KEYS : SYMBOL_STORE_BUILD_IDS,
                    hex.text, id->size ? hex.text + 2 : "");
    return path;
}

struct symbol_path symbol_store_file(const struct build_id *id, enum symbol_file kind)
{
    static const char *const names[SYMBOL_FILE_KINDS] = {"elf", "vdso", "kallsyms"};
    struct symbol_path path;

    text_format(path.text, sizeof(path.text), "%s/%s", symbol_store_entry(id, kind).text,
                names[kind]);
    return path;
}

int symbol_store_create(const char *store_path, int *ret_fd)
{
    _cleanup_free_ char *path = xasprintf("%s/" SYMBOL_STORE_FOLDER, store_path);
    int fd, r = make_directories_at(AT_FDCWD, path, SYMBOL_STORE_DIRECTORY_MODE);

    if (r < 0)
        return r;
    fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot open %s", path);
    *ret_fd = fd;
    return 0;
}

/* The time of last use is that of the entry's folder, so the files themselves never change. */
void symbol_store_mark_used(int store_fd, const struct build_id *id, enum symbol_file kind)
{
    (void)utimensat(store_fd, symbol_store_entry(id, kind).text, NULL, 0);
}

bool symbol_store_touch_file(int store_fd, const struct build_id *id, enum symbol_file kind)
{
    _cleanup_close_ int fd = -1;
    struct symbol_check check;
    int r;

    symbol_store_mark_used(store_fd, id, kind);
    r = symbol_store_open_path(store_fd, symbol_store_file(id, kind).text, &fd, &check);
    if (r == -EBADMSG)
        log_warning("saving damaged symbols again: %s", error_text(r));
    return r > 0 && !check.is_partial;
}

bool symbol_store_touch(int store_fd, const struct build_id *id)
{
    return symbol_store_touch_file(store_fd, id, SYMBOL_FILE_ELF) ||
           symbol_store_touch_file(store_fd, id, SYMBOL_FILE_VDSO);
}

struct symbol_path symbol_store_partial_suffix(const struct symbol_check *check)
{
    struct symbol_path suffix = {""};

    if (check->is_partial)
        text_format(suffix.text, sizeof(suffix.text), "-%016" PRIx64, check->hash);
    return suffix;
}

void symbol_store_list(int store_fd, const struct build_id *id, struct symbol_paths *paths)
{
    struct symbol_path entry = symbol_store_entry(id, SYMBOL_FILE_ELF), path;
    _cleanup_(closedirp) DIR *folder = open_directory_at(store_fd, entry.text);
    struct dirent *file;

    if (!folder)
        return;
    array_push(&paths->list, symbol_store_file(id, SYMBOL_FILE_ELF));
    array_push(&paths->list, symbol_store_file(id, SYMBOL_FILE_VDSO));
    while (paths->list.count < PARTIAL_FILES_MAX && (file = directory_next(folder))) {
        const char *digits = text_after_prefix(file->d_name, PARTIAL_PREFIX);

        if (!digits || strspn(digits, "0123456789abcdef") != 16)
            continue;
        text_format(path.text, sizeof(path.text), "%s/" PARTIAL_PREFIX "%.16s", entry.text, digits);
        array_push(&paths->list, path);
    }
}

static enum symbol_file kind_at(const char *path)
{
    return text_after_prefix(path, SYMBOL_STORE_KERNELS) ? SYMBOL_FILE_KALLSYMS : SYMBOL_FILE_ELF;
}

static int open_unpacked(int store_fd, const char *path, int *ret_fd)
{
    _cleanup_free_ char *packed_path = xasprintf("%s" PACKED_SUFFIX, path);
    _cleanup_close_ int packed = -1;
    int r = safe_open_at(store_fd, path, ret_fd);

    if (r != 0)
        return r;
    r = safe_open_at(store_fd, packed_path, &packed);
    if (r <= 0)
        return r;
    r = unpack_zstd(packed, ret_fd);
    return r < 0 ? fail_context(r, "%s", packed_path) : 1;
}

int symbol_store_open_path(int store_fd, const char *path, int *ret_fd,
                           struct symbol_check *ret_check)
{
    _cleanup_close_ int fd = -1;
    int r = open_unpacked(store_fd, path, &fd);

    if (r <= 0)
        return r;
    r = symbol_checksum_verify(fd, kind_at(path), ret_check);
    if (r < 0)
        return fail_context(r, "%s", path);
    *ret_fd = take_fd(&fd);
    return 1;
}

int symbol_store_rebase(const char *path, int *fd)
{
    _cleanup_close_ int copy_fd = -1;
    struct output copy = {.path = (char *)path};
    int r;

    if (kind_at(path) != SYMBOL_FILE_KALLSYMS || !kallsyms_needs_rebasing(*fd))
        return 0;
    copy_fd = memfd_create("kallsyms", MFD_CLOEXEC);
    copy.fd = copy_fd < 0 ? -1 : fcntl(copy_fd, F_DUPFD_CLOEXEC, 0);
    if (copy.fd < 0)
        return fail_errno("cannot copy %s", path);
    copy.stream = fdopen(copy.fd, "w");
    if (!copy.stream)
        out_of_memory();
    symbol_checksum_begin(&copy, SYMBOL_FILE_KALLSYMS);
    kallsyms_copy_rebased(*fd, copy.stream, UINT64_MAX);
    r = symbol_checksum_finish(&copy, SYMBOL_FILE_KALLSYMS, false);
    (void)fclose(copy.stream);
    if (r < 0)
        return r;
    (void)lseek(copy_fd, 0, SEEK_SET);
    close_fd(fd);
    *fd = take_fd(&copy_fd);
    return 0;
}

int symbol_store_open(int store_fd, const struct build_id *id, enum symbol_file kind, int *ret_fd)
{
    struct symbol_path path = symbol_store_file(id, kind);
    _cleanup_close_ int fd = -1;
    struct symbol_check check;
    int r = symbol_store_open_path(store_fd, path.text, &fd, &check);

    if (r <= 0)
        return r;
    r = symbol_store_rebase(path.text, &fd);
    if (r < 0)
        return r;
    *ret_fd = take_fd(&fd);
    return 1;
}

int symbol_store_begin_file(int store_fd, const struct build_id *id, enum symbol_file kind,
                            struct output *output)
{
    int r = make_directories_at(store_fd, symbol_store_entry(id, kind).text,
                                SYMBOL_STORE_DIRECTORY_MODE);

    if (r >= 0)
        r = output_open(output, store_fd, symbol_store_file(id, kind).text, SYMBOL_STORE_FILE_MODE);
    if (r >= 0)
        symbol_checksum_begin(output, kind);
    return r;
}

int symbol_store_commit_file(struct output *output, bool is_partial)
{
    int r = symbol_checksum_finish(output, kind_at(output->path), is_partial);

    return r < 0 ? r : output_commit(output);
}
