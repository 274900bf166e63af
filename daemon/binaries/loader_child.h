/* One perfcomp-loader process and the socket to it. For one thread. */
#pragma once

#include "ipc/loader_protocol.h"

#include <sys/types.h>

/* A child that hangs in the kernel, as on a dead mount, outlives SIGKILL. */
#define CHILD_LINGERING_MAX 8

struct child {
    pid_t pid; /* 0: none is running */
    int socket;
    pid_t lingering[CHILD_LINGERING_MAX];
    uint64_t reaped_cpu_ns;
};

/* What ends a wait early. */
struct child_limits {
    uint64_t deadline_ns;
    int cancel_fd;
};

int child_start(struct child *child, const char *program);

/* Lets it exit, or with FORCE kills it. Does nothing if none is running. */
void child_stop(struct child *child, bool force);

/* Of this child and all earlier ones. */
uint64_t child_cpu_ns(const struct child *child);

/* FDS has a negative number for each descriptor that is left out. */
int child_send(struct child *child, struct loader_request *request, const int fds[LOADER_FD_COUNT]);

/* Fails with -ECHILD, -ETIMEDOUT or -ECANCELED. */
int child_receive(struct child *child, void *out, size_t size, const struct child_limits *limits);

/* 1 once FD is readable, 0 at the deadline, or -ECANCELED. A negative FD is never readable. */
int child_wait_for(int fd, const struct child_limits *limits);
