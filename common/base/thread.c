#include "base/thread.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <signal.h>
#include <sys/eventfd.h>

#define STACK_SIZE MiB
#define THREAD_NAME_SIZE 16

int thread_start(pthread_t *ret, const char *name, void *(*run)(void *), void *argument)
{
    char short_name[THREAD_NAME_SIZE];
    pthread_attr_t attributes;
    sigset_t all, before;
    int r;

    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    r = -pthread_create(ret, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (r < 0)
        return fail(r, "cannot start thread %s: %s; raise the limit on tasks", name, strerror(-r));
    text_copy(short_name, sizeof(short_name), name);
    (void)pthread_setname_np(*ret, short_name);
    return 0;
}

bool cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    struct timespec deadline = timespec_from_ns(deadline_ns);

    if (deadline_ns == UINT64_MAX)
        return pthread_cond_wait(cond, mutex) == 0;
    return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &deadline) != ETIMEDOUT;
}

int doorbell_open(int *ret_fd)
{
    *ret_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return *ret_fd < 0 ? fail_errno("cannot create an eventfd") : 0;
}

void doorbell_ring(int fd)
{
    (void)eventfd_write(fd, 1);
}

void doorbell_clear(int fd)
{
    eventfd_t count;

    (void)eventfd_read(fd, &count);
}
