/*
 * Preloaded, it counts the calls by which the packer and its child change the disk, in the file
 * named by STEP_FILE. Before the one whose number is in FATAL_STEP it makes KILL_FILE and
 * waits to be killed; or, if STEP_ERRNO is set, that call fails. The file named by IMMUTABLE_FILE
 * cannot be deleted.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool fails(void)
{
    const char *error = getenv("STEP_ERRNO");
    char name[16] = "";
    off_t step;
    int fd;

    prctl(PR_GET_NAME, name);
    if (strcmp(name, "packer") != 0 && strcmp(name, "perfcomp-loader") != 0)
        return false;
    fd = open(getenv("STEP_FILE"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    syscall(SYS_write, fd, ".", 1);
    step = lseek(fd, 0, SEEK_CUR);
    close(fd);
    if (step != atoi(getenv("FATAL_STEP")))
        return false;
    if (!error) {
        close(open(getenv("KILL_FILE"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
        for (;;)
            pause();
    }
    errno = atoi(error);
    return true;
}

ssize_t write(int fd, const void *buf, size_t n)
{
    struct stat status;
    bool is_archive = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && !status.st_nlink;

    return is_archive && fails() ? -1 : syscall(SYS_write, fd, buf, n);
}

int fdatasync(int fildes)
{
    return fails() ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

int fsync(int fd)
{
    return fails() ? -1 : (int)syscall(SYS_fsync, fd);
}

int linkat(int fromfd, const char *from, int tofd, const char *to, int flags)
{
    return fails() ? -1 : (int)syscall(SYS_linkat, fromfd, from, tofd, to, flags);
}

int renameat(int oldfd, const char *old, int newfd, const char *new)
{
    return fails() ? -1 : (int)syscall(SYS_renameat2, oldfd, old, newfd, new, 0);
}

int unlink(const char *name)
{
    if (strcmp(name, getenv("IMMUTABLE_FILE") ?: "") == 0) {
        errno = EPERM;
        return -1;
    }
    return fails() ? -1 : (int)syscall(SYS_unlinkat, AT_FDCWD, name, 0);
}
