/* Preloaded, it holds up the first uname() of each thread but the main one, as a busy host might.
 */
#include <stdbool.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *name)
{
    static _Thread_local bool has_waited;

    if (!has_waited && syscall(SYS_gettid) != getpid())
        usleep(500000);
    has_waited = true;
    return (int)syscall(SYS_uname, name);
}
