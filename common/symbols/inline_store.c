#include "symbols/inline_store.h"

#include "base/file.h"
#include "base/text.h"
#include "symbols/inline_table.h"

#include <sys/stat.h>

#define VERSIONS_MAX 4096

struct symbol_path inline_store_path(const struct build_id *id)
{
    struct symbol_path path;

    text_format(path.text, sizeof(path.text), "%s/" INLINE_STORE_FILE,
                symbol_store_entry(id, SYMBOL_FILE_ELF).text);
    return path;
}

void inline_store_list(int store_fd, const struct build_id *id, struct symbol_paths *paths)
{
    _cleanup_(closedirp) DIR *folder =
        open_directory_at(store_fd, symbol_store_entry(id, SYMBOL_FILE_ELF).text);
    struct symbol_path own = inline_store_path(id), path;
    struct dirent *file;

    if (!folder)
        return;
    array_push(&paths->list, own);
    for (size_t count = 0; count < VERSIONS_MAX && (file = directory_next(folder)); count++) {
        const char *digits = text_after_prefix(file->d_name, INLINE_STORE_FILE "-");

        if (!digits || strspn(digits, "0123456789abcdef") != 16)
            continue;
        text_format(path.text, sizeof(path.text), "%s-%.16s", own.text, digits);
        array_push(&paths->list, path);
    }
}

int inline_store_open(int store_fd, const struct build_id *id, int *ret_fd)
{
    struct symbol_check check;

    return symbol_store_open_path(store_fd, inline_store_path(id).text, ret_fd, &check);
}

bool inline_store_read(int fd, struct buffer *out)
{
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_size >= SYMBOL_CHECKSUM_BYTES &&
           (uint64_t)status.st_size <= INLINE_FILE_MAX_BYTES &&
           pread_into(fd, (uint64_t)status.st_size - SYMBOL_CHECKSUM_BYTES, 0, out) >= 0;
}

int inline_store_write(int store_fd, const struct build_id *id, const struct buffer *file)
{
    _cleanup_(output_done) struct output output = {0};
    int r = make_directories_at(store_fd, symbol_store_entry(id, SYMBOL_FILE_ELF).text,
                                STORE_DIRECTORY_MODE);

    if (r >= 0)
        r = output_open(&output, store_fd, inline_store_path(id).text, STORE_FILE_MODE);
    if (r < 0)
        return r;
    (void)fwrite(file->data, 1, file->size, output.stream); /* committing reports its errors */
    return symbol_store_commit_file(&output, true);
}
