#include "disk/store_lock.h"

#include "base/file.h"
#include "store/catalog.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Not the folder itself, which any reader could lock. */
#define LOCK_NAME "lock"
#define LOCK_MODE 0600

static bool is_file_at(int fd, const char *path)
{
    struct stat held, named;

    return fd >= 0 && fstat(fd, &held) == 0 && stat(path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

int store_lock(const char *store, int *lock_fd)
{
    _cleanup_free_ char *path = xasprintf("%s/" LOCK_NAME, store);
    _cleanup_close_ int fd = -1;
    int r;

    if (is_file_at(*lock_fd, path))
        return 0;
    r = make_directories_at(AT_FDCWD, store, STORE_DIRECTORY_MODE);
    if (r < 0)
        return r;
    fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, LOCK_MODE);
    if (fd < 0) {
        r = -errno;
        return fail(
            r, "cannot write to the store %s: %s; run as its owner, or name another with --store",
            store, strerror(-r));
    }
    /* A POSIX lock ends with us; any other would live on in a child that has not exec'd yet. */
    r = fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK});
    if (r < 0 && (errno == EAGAIN || errno == EACCES))
        return fail(
            -EBUSY,
            "another perfcompd is using the store %s; stop it, or name another with --store",
            store);
    if (r < 0)
        return fail_errno("cannot lock %s", path);
    close_fd(lock_fd);
    *lock_fd = take_fd(&fd);
    return 0;
}
