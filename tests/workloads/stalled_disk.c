/* Preloaded, it holds up fdatasync() for as long as the file named by STALL_FILE exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int fdatasync(int fd)
{
    const char *gate = getenv("STALL_FILE");

    while (gate && access(gate, F_OK) == 0)
        usleep(10000);
    return (int)syscall(SYS_fdatasync, fd);
}
