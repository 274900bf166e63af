#include "base/file.h"

#include "base/alloc.h"
#include "base/error.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_STEP (4 * KiB)
#define NUMBER_FILE_MAX 64

void close_fd(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        (void)close(*fd);
    *fd = -1;
    errno = saved;
}

/* Writes at the file's position if OFFSET is negative. */
static int write_loop(int fd, const uint8_t *data, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = offset < 0 ? write(fd, data + done, size - done)
                                   : pwrite(fd, data + done, size - done, offset + (off_t)done);

        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return fail_errno("cannot write");
        if (count == 0)
            return fail(-EIO, "cannot write: the file accepts no data");
        done += (size_t)count;
    }
    return 0;
}

int write_all(int fd, const void *data, size_t size)
{
    return write_loop(fd, data, size, -1);
}

int pwrite_all(int fd, const void *data, size_t size, uint64_t offset)
{
    if (offset > INT64_MAX - size)
        return fail(-EFBIG, "cannot write: the offset is too large");
    return write_loop(fd, data, size, (off_t)offset);
}

int pread_all(int fd, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (uint8_t *)data + done, size - done, (off_t)(offset + done));

        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return fail_errno("cannot read at offset %llu", (unsigned long long)offset + done);
        if (count == 0)
            return fail(-ENODATA, "the file ends early, at or before offset %llu",
                        (unsigned long long)offset + done);
        done += (size_t)count;
    }
    return 0;
}

int pread_into(int fd, uint64_t size, uint64_t offset, struct buffer *out)
{
    int r;

    out->size = 0;
    r = pread_all(fd, buffer_reserve(out, size), size, offset);
    if (r < 0)
        return r;
    out->size = size;
    return 0;
}

int read_to_end(int fd, size_t max, struct buffer *out)
{
    out->size = 0;
    for (;;) {
        uint8_t *room = buffer_reserve(out, READ_STEP);
        ssize_t count = read(fd, room, out->capacity - out->size);

        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return fail_errno("cannot read");
        if (count == 0) {
            *room = 0;
            return 0;
        }
        out->size += (size_t)count;
        if (out->size > max)
            return fail(-EFBIG, "larger than the limit of %zu bytes", max);
    }
}

int read_file_at(int dir_fd, const char *path, size_t max, struct buffer *out)
{
    _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    int r;

    if (fd < 0)
        return fail_errno("cannot open %s", path);
    r = read_to_end(fd, max, out);
    return r < 0 ? fail_context(r, "%s", path) : 0;
}

int read_number_file(const char *path, long long *ret)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    int r = read_file_at(AT_FDCWD, path, NUMBER_FILE_MAX, &text);
    long long value;
    char *end;

    if (r < 0)
        return r;
    value = strtoll(buffer_text(&text), &end, 10);
    if (end == (char *)text.data)
        return fail(-EBADMSG, "%s does not hold a number", path);
    *ret = value;
    return 0;
}

DIR *open_directory_at(int dir_fd, const char *path)
{
    _cleanup_close_ int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);

    if (directory)
        take_fd(&fd);
    return directory;
}

struct dirent *directory_next(DIR *directory)
{
    struct dirent *entry;

    do
        entry = readdir(directory);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry;
}

int scratch_file_open(int *ret_fd)
{
    const char *chosen = getenv("TMPDIR");
    const char *folder = chosen && *chosen ? chosen : "/var/tmp";
    _cleanup_free_ char *path = xasprintf("%s/perfcomp-XXXXXX", folder);

    *ret_fd = mkostemp(path, O_CLOEXEC);
    if (*ret_fd < 0)
        return fail_errno("cannot make a temporary file in %s (set TMPDIR to use another)", folder);
    (void)unlink(path);
    return 0;
}

int make_directories_at(int dir_fd, const char *path, mode_t mode)
{
    _cleanup_free_ char *prefix = xstrdup(path);
    struct stat status;

    if (fstatat(dir_fd, path, &status, 0) == 0 && S_ISDIR(status.st_mode))
        return 0;
    for (char *slash = strchr(prefix + (*prefix == '/'), '/'); slash;
         slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdirat(dir_fd, prefix, mode) < 0 && errno != EEXIST)
            return fail_errno("cannot create %s", prefix);
        *slash = '/';
    }
    if (mkdirat(dir_fd, path, mode) < 0 && errno != EEXIST)
        return fail_errno("cannot create %s", path);
    if (fstatat(dir_fd, path, &status, 0) == 0 && !S_ISDIR(status.st_mode))
        return fail(-ENOTDIR, "cannot create %s: it exists, and is not a folder", path);
    return 0;
}

int sync_parent_at(int dir_fd, const char *path)
{
    _cleanup_free_ char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    _cleanup_close_ int fd = openat(dir_fd, parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    /* A folder may be writable yet unreadable, and some file systems cannot sync folders. */
    if (fd < 0 && errno == EACCES)
        return 0;
    if (fd < 0 || (fsync(fd) < 0 && errno != EINVAL))
        return fail_errno("cannot sync %s", parent);
    return 0;
}
