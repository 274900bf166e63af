#include "base/kernel_support.h"

#include "base/error.h"
#include "base/file.h"

#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int kernel_check_release(const char *release)
{
    if (strverscmp(release, KERNEL_OLDEST) >= 0)
        return 0;
    return fail(-EUSAGE, "Linux %s is too old to record on; upgrade to " KERNEL_OLDEST " or later",
                release);
}

static int check_call(const char *name, long result)
{
    _cleanup_close_ int fd = (int)result;

    if (fd >= 0)
        return 0;
    return fail(-EUSAGE,
                "the system call %s fails: %s; allow it in the system-call filter of the unit or "
                "container, which in a unit also takes RestrictSUIDSGID=no",
                name, strerror(errno));
}

int kernel_check_calls(void)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC};
    int r = check_call("openat2", syscall(SYS_openat2, AT_FDCWD, "/", &how, sizeof(how)));

    return r < 0 ? r : check_call("pidfd_open", syscall(SYS_pidfd_open, getpid(), 0));
}
