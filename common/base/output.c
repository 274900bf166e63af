/*
 * The file is made nameless (O_TMPFILE) where possible, so that a killed program leaves nothing
 * behind. It then gets a temporary name, because only rename() replaces a file in one step.
 */
#include "base/output.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

static char *folder_of(const char *path)
{
    _cleanup_free_ char *copy = xstrdup(path);

    return xstrdup(dirname(copy));
}

static char *temporary_name(const char *path)
{
    _cleanup_free_ char *folder = folder_of(path);

    return xasprintf("%s/.%x-%" PRIx64 OUTPUT_TEMPORARY_SUFFIX, folder, (unsigned)gettid(),
                     monotonic_ns());
}

static int create_hidden(struct output *output, mode_t mode)
{
    _cleanup_free_ char *folder = folder_of(output->path);
    _cleanup_free_ char *name = NULL;
    int fd = -1;

    /* A nameless file can be linked only through /proc. */
    if (access("/proc/self/fd", X_OK) == 0)
        fd = openat(output->dir_fd, folder, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (fd >= 0)
        return fd;
    name = temporary_name(output->path);
    fd = openat(output->dir_fd, name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    if (fd >= 0)
        output->temporary = take_ptr(&name);
    return fd;
}

/* The descriptor that PATH stands for, or -1. */
static int descriptor_named(const char *path)
{
    static const char *const standard[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    const char *digits =
        text_after_prefix(path, "/dev/fd/") ?: text_after_prefix(path, "/proc/self/fd/");

    for (size_t i = 0; i < ARRAY_SIZE(standard); i++)
        if (streq(path, standard[i]))
            return (int)i;
    if (digits && *digits && !digits[strspn(digits, "0123456789")])
        return (int)MIN(strtoul(digits, NULL, 10), (unsigned long)INT_MAX);
    return streq(path, "-") ? STDOUT_FILENO : -1;
}

bool output_is_stdout(const char *path)
{
    return descriptor_named(path) == STDOUT_FILENO;
}

/* One that closes on exec was not inherited: it is one of the program's own. */
static int duplicate_inherited(int fd)
{
    if (fcntl(fd, F_GETFD) == 0)
        return fcntl(fd, F_DUPFD_CLOEXEC, 3);
    errno = EBADF;
    return -1;
}

static int open_target(struct output *output, mode_t mode)
{
    int named = descriptor_named(output->path);
    struct stat status;

    if (named >= 0) {
        output->direct = true;
        return duplicate_inherited(named);
    }
    /* Renaming over /dev/null or a pipe would destroy it. */
    if (fstatat(output->dir_fd, output->path, &status, 0) == 0 && !S_ISREG(status.st_mode)) {
        output->direct = true;
        return openat(output->dir_fd, output->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    }
    return create_hidden(output, mode);
}

int output_open(struct output *output, int dir_fd, const char *path, mode_t mode)
{
    _cleanup_close_ int fd = -1;

    *output = (struct output){.fd = -1, .dir_fd = dir_fd, .path = xstrdup(path)};
    fd = open_target(output, mode);
    if (fd < 0)
        return fail_errno("cannot write %s", path);
    /* The mode is a promise, whatever the umask. File systems without modes refuse. */
    if (!output->direct)
        (void)fchmod(fd, mode);
    output->stream = fdopen(fd, "w");
    if (!output->stream)
        return fail_errno("cannot write %s", path);
    output->fd = take_fd(&fd);
    return 0;
}

static int give_temporary_name(struct output *output)
{
    _cleanup_free_ char *name = temporary_name(output->path);
    char link[32];

    text_format(link, sizeof(link), "/proc/self/fd/%d", output->fd);
    if (linkat(AT_FDCWD, link, output->dir_fd, name, AT_SYMLINK_FOLLOW) < 0)
        return fail_errno("cannot write %s", output->path);
    output->temporary = take_ptr(&name);
    return 0;
}

int output_retire(int dir_fd, const char *path)
{
    _cleanup_free_ char *old = xasprintf("%s.old", path);

    if (renameat(dir_fd, path, dir_fd, old) < 0 && errno != ENOENT)
        return fail_errno("cannot rename %s to %s", path, old);
    return 0;
}

static int give_final_name(struct output *output)
{
    int dir_fd = output->dir_fd;
    int r = output->keep_old ? output_retire(dir_fd, output->path) : 0;

    if (r < 0)
        return r;
    if (renameat(dir_fd, output->temporary, dir_fd, output->path) < 0)
        return fail_errno("cannot write %s", output->path);
    free(take_ptr(&output->temporary));
    return sync_parent_at(dir_fd, output->path);
}

int output_commit(struct output *output)
{
    int r;

    if (fflush(output->stream) != 0 || ferror(output->stream))
        return fail_errno("cannot write %s", output->path);
    if (output->direct)
        return 0;
    if (fdatasync(output->fd) < 0)
        return fail_errno("cannot write %s", output->path);
    r = output->temporary ? 0 : give_temporary_name(output);
    return r < 0 ? r : give_final_name(output);
}

void output_done(struct output *output)
{
    if (output->stream)
        (void)fclose(output->stream);
    if (output->temporary)
        (void)unlinkat(output->dir_fd, output->temporary, 0);
    free(output->temporary);
    free(output->path);
    *output = (struct output){.fd = -1};
}

int write_file_at(int dir_fd, const char *path, mode_t mode, const void *data, size_t size)
{
    _cleanup_(output_done) struct output output = {0};
    int r = output_open(&output, dir_fd, path, mode);

    if (r < 0)
        return r;
    r = write_all(output.fd, data, size);
    return r < 0 ? fail_context(r, "%s", path) : output_commit(&output);
}
