#include "input/bundle.h"

#include "base/error.h"
#include "base/intern.h"
#include "base/log.h"
#include "base/text.h"
#include "input/tar.h"
#include "symbols/store.h"

#include <time.h>
#include <unistd.h>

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
    if (contents->file_count == 1)
        return xasprintf("%s/" BUNDLE_DATA_NAME, contents->name);
    return xasprintf("%s/" BUNDLE_DATA_NAME ".%zu", contents->name, index + 1);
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

static int add_symbols(struct archive *archive, const struct bundle_contents *contents,
                       const struct build_id *id)
{
    for (enum symbol_file kind = 0; kind < SYMBOL_FILE_KINDS; kind++) {
        _cleanup_free_ char *name = xasprintf("%s/" SYMBOL_STORE_FOLDER "/%s", contents->name,
                                              symbol_store_file(id, kind).text);
        _cleanup_close_ int fd = -1;
        int r = symbol_store_open(contents->symbols_fd, id, kind, &fd);

        /* Stock perf would show the names in it. */
        if (r == -EBADMSG) {
            log_warning("leaving damaged symbols out of the bundle: %s", error_text(r));
            continue;
        }
        if (r > 0)
            r = add_file(archive, name, fd);
        if (r < 0)
            return r;
    }
    return 0;
}

static int add_data(struct archive *archive, const struct bundle_contents *contents, size_t index,
                    struct intern *added)
{
    const struct bundle_data *data = &contents->files[index];
    _cleanup_free_ char *name = data_name(contents, index);
    int r = add_file(archive, name, data->fd);

    for (size_t i = 0; r >= 0 && contents->symbols_fd >= 0 && i < data->id_count; i++) {
        uint32_t known = intern_count(added);

        if (data->ids[i].size && intern_add(added, &data->ids[i], sizeof(data->ids[i])) == known)
            r = add_symbols(archive, contents, &data->ids[i]);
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
    _cleanup_free_ char *symbols = xasprintf("%s/" SYMBOL_STORE_FOLDER, contents->name);
    struct buffer out = {0};

    buffer_append_text(&out, "tar");
    append_path(&out, "xf", streq(bundle_path, "-") ? "FILE" : bundle_path);
    buffer_append_text(&out, "\n");
    for (size_t i = 0; i < contents->file_count; i++) {
        _cleanup_free_ char *data = data_name(contents, i);

        buffer_append_text(&out, "perf");
        append_path(&out, "--buildid-dir", symbols);
        append_path(&out, "report -i", data);
        append_kallsyms(&out, contents, &contents->files[i], symbols);
        buffer_append_text(&out, "\n");
    }
    return buffer_take_text(&out);
}
