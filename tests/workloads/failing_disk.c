/*
 * Preloaded, it holds up fdatasync() for as long as the file named by STALL_FILE exists, and makes
 * it fail for as long as the one named by FAIL_FILE does.
 */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_switched_on(const char *variable)
{
    const char *path = getenv(variable);

    return path && access(path, F_OK) == 0;
}

int fdatasync(int fildes)
{
    while (is_switched_on("STALL_FILE"))
        usleep(10000);
    if (is_switched_on("FAIL_FILE")) {
        errno = EIO;
        return -1;
    }
    return (int)syscall(SYS_fdatasync, fildes);
}
