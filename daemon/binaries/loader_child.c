#include "binaries/loader_child.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_PATIENCE_NS NS_PER_SEC
#define EXIT_POLL_NS NS_PER_MS

static uint64_t timeval_ns(struct timeval time)
{
    return (uint64_t)time.tv_sec * NS_PER_SEC + (uint64_t)time.tv_usec * NS_PER_US;
}

/* Clears *PID if the process has ended. */
static void reap(struct child *child, pid_t *pid)
{
    struct rusage usage = {0};

    if (!*pid || wait4(*pid, NULL, WNOHANG, &usage) == 0)
        return;
    child->reaped_cpu_ns += timeval_ns(usage.ru_utime) + timeval_ns(usage.ru_stime);
    *pid = 0;
}

static void await_exit(struct child *child)
{
    struct timespec nap = timespec_from_ns(EXIT_POLL_NS);
    uint64_t deadline = monotonic_ns() + EXIT_PATIENCE_NS;

    for (reap(child, &child->pid); child->pid && monotonic_ns() < deadline;) {
        nanosleep(&nap, NULL);
        reap(child, &child->pid);
    }
}

static pid_t *free_lingering_slot(struct child *child)
{
    pid_t *slot = NULL;

    for (size_t i = 0; i < CHILD_LINGERING_MAX; i++) {
        reap(child, &child->lingering[i]);
        if (!child->lingering[i])
            slot = &child->lingering[i];
    }
    return slot;
}

/* Returns an errno. */
static int spawn(const char *program, int socket, pid_t *ret)
{
    char *const arguments[] = {(char *)LOADER_PROGRAM, NULL};
    _cleanup_(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
    int error;

    posix_spawn_file_actions_init(&actions);
    error = posix_spawn_file_actions_adddup2(&actions, socket, LOADER_SOCKET_FD);
    if (!error)
        error = posix_spawn_file_actions_addclosefrom_np(&actions, LOADER_SOCKET_FD + 1);
    return error ? error : posix_spawn(ret, program, &actions, NULL, arguments, environ);
}

int child_start(struct child *child, const char *program)
{
    int pair[2];
    pid_t pid = 0;

    if (!free_lingering_slot(child))
        return fail(-EAGAIN, "%d loaders hang in the kernel; look for a dead mount",
                    CHILD_LINGERING_MAX);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail(-EAGAIN, "cannot make a socket for %s: %m", program);

    _cleanup_close_ int ours = pair[0];
    _cleanup_close_ int theirs = pair[1];
    errno = spawn(program, theirs, &pid);
    if (errno)
        return fail(-EAGAIN, "cannot start %s: %m; stacks and names need it", program);
    child->pid = pid;
    child->socket = take_fd(&ours);
    return 0;
}

void child_stop(struct child *child, bool force)
{
    if (!child->pid)
        return;
    close_fd(&child->socket);
    if (!force)
        await_exit(child);
    if (child->pid) {
        kill(child->pid, SIGKILL);
        await_exit(child);
    }

    pid_t *slot = free_lingering_slot(child);
    if (slot)
        *slot = child->pid;
    child->pid = 0;
}

uint64_t child_cpu_ns(const struct child *child)
{
    struct timespec used = {0};
    clockid_t clock;

    if (child->pid && clock_getcpuclockid(child->pid, &clock) == 0)
        clock_gettime(clock, &used);
    return child->reaped_cpu_ns + (uint64_t)used.tv_sec * NS_PER_SEC + (uint64_t)used.tv_nsec;
}

int child_send(struct child *child, struct loader_request *request, const int fds[LOADER_FD_COUNT])
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int) * LOADER_FD_COUNT)];
    } control = {.bytes = {0}};
    struct iovec body = {request, sizeof(*request)};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = &control};
    size_t size = 0;

    request->fds_sent = 0;
    for (unsigned i = 0; i < LOADER_FD_COUNT; i++) {
        if (fds[i] < 0)
            continue;
        memcpy(control.bytes + CMSG_LEN(size), &fds[i], sizeof(int));
        size += sizeof(int);
        request->fds_sent |= 1U << i;
    }
    control.header.cmsg_len = CMSG_LEN(size);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    message.msg_controllen = size ? CMSG_SPACE(size) : 0;

    /* The socket is empty between calls, and holds far more than a request. */
    if (sendmsg(child->socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) != sizeof(*request))
        return fail(-EAGAIN, "cannot send a request to %s: %m", LOADER_PROGRAM);
    return 0;
}

int child_wait_for(int fd, const struct child_limits *limits)
{
    for (;;) {
        struct pollfd watched[] = {{limits->cancel_fd, POLLIN, 0}, {fd, POLLIN, 0}};
        uint64_t now = monotonic_ns();
        struct timespec left = timespec_from_ns(MAX(limits->deadline_ns, now) - now);
        int ready = ppoll(watched, ARRAY_SIZE(watched), &left, NULL);

        if (watched[0].revents)
            return fail(-ECANCELED, "the loader is shutting down");
        if (ready >= 0 || errno != EINTR)
            return ready > 0;
    }
}

int child_receive(struct child *child, void *out, size_t size, const struct child_limits *limits)
{
    for (size_t done = 0; done < size;) {
        int r = child_wait_for(child->socket, limits);

        if (r < 0)
            return r;
        if (r == 0)
            return fail(-ETIMEDOUT, "the file took too long to read");

        ssize_t count = recv(child->socket, (uint8_t *)out + done, size - done, MSG_DONTWAIT);
        if (count <= 0)
            return fail(-ECHILD, "%s died while reading the file", LOADER_PROGRAM);
        done += (size_t)count;
    }
    return 0;
}
