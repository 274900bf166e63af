#include "process/names/jit_process.h"

#include "base/file.h"
#include "base/text.h"
#include "symbols/reach.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PROC_FILE_MAX_BYTES MiB /* `status` lists up to 65,536 groups */
#define START_TIME_FIELD 22

#define JAVA_DUMP_OPTION "-XX:+DumpPerfMapAtExit"

/* Start times are counted in ticks, and file times come from a coarse clock. */
#define CLOCK_SLACK_NS (50 * NS_PER_MS)

/* After reading a map for a time, leave it alone for so many times as long. */
#define REST_FACTOR 200
#define CHEAP_READ_NS (5 * NS_PER_MS)

DEFINE_CLEANUP(struct jit_process *, jit_process_free)

void jit_process_free(struct jit_process *process)
{
    jit_process_end(process);
    jit_map_free(process->map);
    free(process);
}

void jit_process_end(struct jit_process *process)
{
    close_fd(&process->proc_fd);
    close_fd(&process->tmp_fd);
    close_fd(&process->exit_fd);
    if (!process->ended_ns)
        process->ended_ns = monotonic_ns();
}

/* The kernel escapes newlines in the process's name, so that cannot pose as another line. */
static bool read_status(struct jit_process *process)
{
    _cleanup_(buffer_done) struct buffer status = {0};
    unsigned long own_pid = (unsigned long)process->pid;
    char *users, *pids;

    if (read_file_at(process->proc_fd, "status", PROC_FILE_MAX_BYTES, &status) < 0)
        return false;
    users = strstr(buffer_text(&status), "\nUid:");
    pids = strstr(buffer_text(&status), "\nNSpid:");
    if (!users)
        return false;
    process->users[0] = (uid_t)strtoul(users + strlen("\nUid:"), &users, 10);
    process->users[1] = (uid_t)strtoul(users, NULL, 10);
    for (pids = pids ? pids + strlen("\nNSpid:") : NULL; pids && *pids == '\t';)
        own_pid = strtoul(pids + 1, &pids, 10);
    text_format(process->map_name, sizeof(process->map_name), "perf-%lu.map", own_pid);
    return true;
}

/* On CLOCK_BOOTTIME. */
static bool read_start_time(const struct jit_process *process, uint64_t *ret_ns)
{
    _cleanup_(buffer_done) struct buffer line = {0};
    const char *field;

    if (read_file_at(process->proc_fd, "stat", PROC_FILE_MAX_BYTES, &line) < 0)
        return false;
    field = strrchr(buffer_text(&line), ')');
    for (int number = 2; field && number < START_TIME_FIELD; number++)
        field = strchr(field + 1, ' ');
    if (field)
        *ret_ns = strtoull(field, NULL, 10) * (NS_PER_SEC / (uint64_t)sysconf(_SC_CLK_TCK));
    return field;
}

static bool has_argument(const struct jit_process *process, const char *argument)
{
    _cleanup_(buffer_done) struct buffer line = {0};

    return read_file_at(process->proc_fd, "cmdline", PROC_FILE_MAX_BYTES, &line) >= 0 &&
           memmem(line.data, line.size, argument, strlen(argument) + 1);
}

struct jit_process *jit_process_new(int32_t pid, uint64_t image, uint64_t time_ns)
{
    _cleanup_(jit_process_freep) struct jit_process *process = xnew(struct jit_process);
    struct clock_anchor anchor = clock_anchor_now();
    _cleanup_close_ int root_fd = -1;
    uint64_t started_ns;
    char path[32];

    *process = (struct jit_process){.pid = pid, .image = image, .tmp_fd = -1};
    process->exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    process->proc_fd =
        open(text_format(path, sizeof(path), "/proc/%d", pid), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process->proc_fd < 0 || !read_status(process) || !read_start_time(process, &started_ns) ||
        started_ns > time_ns + anchor.suspended_ns + CLOCK_SLACK_NS)
        return NULL;
    process->started_wall_ns = (int64_t)(started_ns - anchor.suspended_ns) + anchor.wall_offset_ns;
    process->followed_ns = monotonic_ns();
    process->has_map_for_perf = has_argument(process, JAVA_DUMP_OPTION);
    root_fd = openat(process->proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd >= 0)
        process->tmp_fd = reach_in_root(root_fd, "/tmp");
    return process->tmp_fd >= 0 ? take_ptr(&process) : NULL;
}

static bool is_user(const struct jit_process *process, uid_t owner)
{
    return owner == process->users[0] || owner == process->users[1];
}

/* A second link could have been made by anyone, to any file of that user. */
static bool is_acceptable(struct jit_process *process, const struct stat *status)
{
    if (!S_ISREG(status->st_mode) || status->st_nlink > 1)
        return false;
    return is_user(process, status->st_uid) ||
           (read_status(process) && is_user(process, status->st_uid));
}

static bool is_left_over(const struct jit_process *process, const struct stat *status)
{
    return status->st_mtim.tv_sec < INT64_MAX / (int64_t)NS_PER_SEC - 1 &&
           MAX(status->st_mtim.tv_sec, 0) * (int64_t)NS_PER_SEC + status->st_mtim.tv_nsec <
               process->started_wall_ns - (int64_t)CLOCK_SLACK_NS;
}

static void look_for_map(struct jit_process *process, struct names_stats *stats)
{
    _cleanup_close_ int path_fd =
        openat(process->tmp_fd, process->map_name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    bool had_map = process->map;
    struct stat status;
    int fd;

    if (path_fd < 0 || fstat(path_fd, &status) < 0 ||
        (had_map && status.st_ino == process->map_inode) || is_left_over(process, &status))
        return;
    process->has_map_for_perf |= S_ISREG(status.st_mode) && status.st_uid == 0;
    if (!is_acceptable(process, &status) || reach_reopen(path_fd, &fd) <= 0) {
        stats->jit_maps_refused += status.st_ino != process->refused_inode;
        process->refused_inode = status.st_ino;
        return;
    }
    jit_map_free(process->map);
    process->map = jit_map_new(fd);
    process->map->was_read = had_map;
    process->map_inode = status.st_ino;
}

void jit_process_poll(struct jit_process *process, struct names_stats *stats)
{
    uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), cost_ns;
    bool has_ended;

    if (process->ended_ns)
        return;
    process->polled_ns = monotonic_ns();
    /* Asked first, so that a map that is written at exit is still read. */
    has_ended = poll(&(struct pollfd){.fd = process->exit_fd, .events = POLLIN}, 1, 0) > 0 ||
                faccessat(process->proc_fd, "stat", F_OK, 0) < 0;
    if (!has_ended && monotonic_ns() < process->rested_ns)
        return;
    look_for_map(process, stats);
    if (process->map)
        jit_map_read(process->map, monotonic_ns(), stats);
    cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
    process->rested_ns = cost_ns > CHEAP_READ_NS ? monotonic_ns() + cost_ns * REST_FACTOR : 0;
    if (has_ended)
        jit_process_end(process);
}

/* A runtime makes its map about when it first makes code, so "none" holds longer with age. */
struct jit_verdict jit_process_verdict(const struct jit_process *process)
{
    uint64_t age_ns = process->polled_ns - process->followed_ns;

    return (struct jit_verdict){
        .image = process->image,
        .until_ns = process->ended_ns ? UINT64_MAX : process->polled_ns + age_ns,
        .has_perf_map = process->map || process->has_map_for_perf,
    };
}
