#include "injection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct injection *injection;
static bool is_armed;

void injection_setup(void)
{
    injection =
        mmap(NULL, sizeof(*injection), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (injection == MAP_FAILED)
        abort();
}

void injection_prepare(enum fault fault, unsigned at_call)
{
    *injection = (struct injection){.fault = fault, .at_call = at_call};
}

void injection_arm(void)
{
    is_armed = true;
}

bool injection_ends_process(enum fault fault)
{
    return fault != FAULT_ONCE && fault != FAULT_FOR_GOOD;
}

static bool is_due(bool is_allocation)
{
    unsigned call;

    if (!is_armed || is_allocation != (injection->fault == FAULT_ALLOCATION))
        return false;
    call = ++injection->calls;
    return call == injection->at_call ||
           (call > injection->at_call && injection->fault == FAULT_FOR_GOOD);
}

static int strike(void)
{
    if (injection_ends_process(injection->fault))
        _exit(9);
    errno = injection->fault == FAULT_ONCE ? ENOSPC : EIO;
    return -1;
}

#define DECLARE(type, name, ...)     \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

#define WRAP_CALL(name, arguments, ...)                            \
    DECLARE(int, name, __VA_ARGS__);                               \
    int __wrap_##name(__VA_ARGS__)                                 \
    {                                                              \
        return is_due(false) ? strike() : __real_##name arguments; \
    }

#define WRAP_ALLOCATION(name, arguments, ...)                 \
    DECLARE(void *, name, __VA_ARGS__);                       \
    void *__wrap_##name(__VA_ARGS__)                          \
    {                                                         \
        return is_due(true) ? NULL : __real_##name arguments; \
    }

WRAP_CALL(fsync, (fd), int fd)
WRAP_CALL(ftruncate64, (fd, size), int fd, off_t size)
WRAP_CALL(unlink, (path), const char *path)
WRAP_CALL(renameat, (a, from, b, to), int a, const char *from, int b, const char *to)
WRAP_CALL(renameat2, (a, from, b, to, flags), int a, const char *from, int b, const char *to,
          unsigned flags)
WRAP_CALL(linkat, (a, from, b, to, flags), int a, const char *from, int b, const char *to,
          int flags)
WRAP_ALLOCATION(malloc, (size), size_t size)
WRAP_ALLOCATION(calloc, (count, size), size_t count, size_t size)
WRAP_ALLOCATION(realloc, (old, size), void *old, size_t size)
WRAP_ALLOCATION(reallocarray, (old, count, size), void *old, size_t count, size_t size)

DECLARE(ssize_t, pwrite64, int fd, const void *data, size_t size, off_t offset);
ssize_t __wrap_pwrite64(int fd, const void *data, size_t size, off_t offset)
{
    if (!is_due(false))
        return __real_pwrite64(fd, data, size, offset);
    (void)__real_pwrite64(fd, data, size / 2, offset);
    return strike();
}

DECLARE(int, fdatasync, int fd);
int __wrap_fdatasync(int fd)
{
    struct stat status;

    if (is_due(false))
        return strike();
    if (is_armed && fstat(fd, &status) == 0)
        injection->synced_size = (uint64_t)status.st_size;
    return __real_fdatasync(fd);
}
