#include "base/safe_open.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

#include <linux/openat2.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel gives up with EAGAIN when anything is renamed or mounted while it resolves "..". */
#define RESOLVE_ATTEMPTS 8

/* The daemon may not chown(), so a copy has this mode, and its original's owner as its mtime. */
#define COPY_MODE (S_IFREG | S_ISVTX | S_IRUSR | S_IWUSR)

int safe_open_in_root(int root_fd, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    unsigned attempts = 0;
    int fd;

    do
        fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
    while (fd < 0 && errno == EAGAIN && ++attempts < RESOLVE_ATTEMPTS);
    /* The daemon refuses to start on such a host, but perfctl has other work to do there. */
    if (fd < 0 && (errno == ENOSYS || errno == EPERM) && !atomic_flag_test_and_set(&has_warned))
        log_warning("cannot look for debug files, as the system call openat2 fails: %m");
    return fd;
}

int safe_open_regular(int path_fd, int *ret_fd)
{
    struct stat status;
    char link[32];
    int fd;

    if (fstat(path_fd, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    /* O_NONBLOCK: do not wait for the owner to give up a lease. */
    fd = open(text_format(link, sizeof(link), "/proc/self/fd/%d", path_fd),
              O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot open it");
    *ret_fd = fd;
    return 1;
}

int safe_open_at(int dir_fd, const char *path, int *ret_fd)
{
    _cleanup_close_ int fd = openat(dir_fd, path, O_PATH | O_CLOEXEC);
    int r;

    if (fd < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : fail_errno("cannot open %s", path);
    r = safe_open_regular(fd, ret_fd);
    return r < 0 ? fail_context(r, "%s", path) : r;
}

int safe_open_copy_new(void)
{
    _cleanup_close_ int fd = memfd_create("copy", MFD_CLOEXEC);

    return fd < 0 || fchmod(fd, COPY_MODE & ALLPERMS) < 0 ? -1 : take_fd(&fd);
}

int safe_open_copy_reopen(int fd)
{
    char link[32];

    return open(text_format(link, sizeof(link), "/proc/self/fd/%d", fd), O_RDWR | O_CLOEXEC);
}

bool safe_open_copy_set_owner(int fd, uid_t owner)
{
    return futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_sec = owner}}) == 0;
}

uid_t safe_open_owner(int fd)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return (uid_t)-1;
    if (status.st_mode == COPY_MODE && !status.st_nlink && status.st_uid == geteuid())
        return (uid_t)status.st_mtim.tv_sec;
    return status.st_uid;
}
