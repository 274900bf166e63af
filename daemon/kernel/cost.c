#include "kernel/cost.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHILD_LIST_MAX (4 * KiB)
#define TRIES 3

static uint64_t cpu_time_us(int who)
{
    struct rusage usage = {0};

    (void)getrusage(who, &usage);
    return (uint64_t)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 +
           (uint64_t)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

static uint64_t resident_bytes(const char *statm)
{
    _cleanup_(buffer_done) struct buffer sizes = {0};
    const char *second;

    if (read_file_at(AT_FDCWD, statm, KiB, &sizes) < 0)
        return 0;
    second = strchr(buffer_text(&sizes), ' ');
    return second ? strtoul(second, NULL, 10) * (size_t)getpagesize() : 0;
}

static void add_child(struct cost *cost, pid_t pid)
{
    _cleanup_free_ char *statm = xasprintf("/proc/%d/statm", pid);
    struct timespec used;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0)
        cost->cpu_us += ((uint64_t)used.tv_sec * NS_PER_SEC + (uint64_t)used.tv_nsec) / NS_PER_US;
    cost->memory_bytes += resident_bytes(statm);
}

/* The kernel lists a child under the thread that started it. */
static struct cost cost_of_running_children(void)
{
    _cleanup_(closedirp) DIR *threads = open_directory_at(AT_FDCWD, "/proc/self/task");
    _cleanup_(buffer_done) struct buffer list = {0};
    struct cost cost = {0};

    for (struct dirent *entry; threads && (entry = directory_next(threads));) {
        _cleanup_free_ char *path = xasprintf("%s/children", entry->d_name);
        char *end;
        long pid;

        if (read_file_at(dirfd(threads), path, CHILD_LIST_MAX, &list) < 0)
            continue;
        for (const char *at = buffer_text(&list); (pid = strtol(at, &end, 10)) > 0; at = end)
            add_child(&cost, (pid_t)pid);
    }
    return cost;
}

struct cost cost_measure(void)
{
    struct cost cost;
    uint64_t ended_us;
    int tries = 0;

    /* A child that is reaped meanwhile would count twice, or not at all. */
    do {
        ended_us = cpu_time_us(RUSAGE_CHILDREN);
        cost = cost_of_running_children();
    } while (ended_us != cpu_time_us(RUSAGE_CHILDREN) && ++tries < TRIES);
    cost.cpu_us += ended_us + cpu_time_us(RUSAGE_SELF);
    cost.memory_bytes += resident_bytes("/proc/self/statm");
    return cost;
}
