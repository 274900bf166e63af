#include "names/jit_process.h"

#include "base/file.h"
#include "base/safe_open.h"
#include "base/text.h"
#include "binaries/mounts.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/capability.h>
#include <sys/sendfile.h>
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

/* Of all copies of maps. What does not fit goes unnamed. */
#define COPIES_MAX_BYTES (64 * MiB)
#define END_BYTES 256

static _Atomic uint64_t copied_bytes;

DEFINE_CLEANUP(struct jit_process *, jit_process_free)
DEFINE_CLEANUP(cap_t, cap_free)

static void set_copy_bytes(struct jit_process *process, uint64_t bytes)
{
    copied_bytes += bytes - process->copy_bytes;
    process->copy_bytes = bytes;
}

static bool is_alike_at(int a, int b, uint64_t offset, size_t size)
{
    uint8_t bytes[2][END_BYTES];

    return pread_all(a, bytes[0], size, offset) >= 0 && pread_all(b, bytes[1], size, offset) >= 0 &&
           memcmp(bytes[0], bytes[1], size) == 0;
}

/* Adds what is new in the map. One that was rewritten, as its ends show, is copied afresh. */
static void update_copy(struct jit_process *process, int copy_fd, int map_fd)
{
    size_t end = (size_t)MIN(END_BYTES, process->copy_bytes);
    off_t done;

    if (!is_alike_at(copy_fd, map_fd, 0, end) ||
        !is_alike_at(copy_fd, map_fd, process->copy_bytes - end, end))
        (void)!ftruncate(copy_fd, 0);
    done = lseek(copy_fd, 0, SEEK_END);
    set_copy_bytes(process, (uint64_t)MAX(done, 0));
    while (sendfile(copy_fd, map_fd, &done, COPIES_MAX_BYTES - copied_bytes) > 0)
        set_copy_bytes(process, (uint64_t)done);
}

/* The map outlives its container, whose volumes must be free to go. */
static void replace_map_with_copy(struct jit_process *process)
{
    struct jit_map *map = process->map;
    int copy_fd;

    if (!map || mount_is_permanent(map->fd) || copied_bytes + map->file_size > COPIES_MAX_BYTES)
        return;
    copy_fd = reach_copy_new();
    if (copy_fd < 0)
        return;
    update_copy(process, copy_fd, map->fd);
    close_fd(&map->fd);
    map->fd = copy_fd;
}

void jit_process_free(struct jit_process *process)
{
    jit_map_free(take_ptr(&process->map));
    jit_process_end(process);
    set_copy_bytes(process, 0);
    free(process);
}

void jit_process_end(struct jit_process *process)
{
    if (process->tmp_fd >= 0)
        replace_map_with_copy(process);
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
    char *users, *pids, *parent;

    if (read_file_at(process->proc_fd, "status", PROC_FILE_MAX_BYTES, &status) < 0)
        return false;
    users = strstr(buffer_text(&status), "\nUid:");
    pids = strstr(buffer_text(&status), "\nNSpid:");
    parent = strstr(buffer_text(&status), "\nPPid:");
    if (!users || !parent)
        return false;
    process->parent_pid = (uint32_t)strtoul(parent + strlen("\nPPid:"), NULL, 10);
    process->users[0] = (uid_t)strtoul(users + strlen("\nUid:"), &users, 10);
    process->users[1] = (uid_t)strtoul(users, NULL, 10);
    for (pids = pids ? pids + strlen("\nNSpid:") : NULL; pids && *pids == '\t';)
        own_pid = strtoul(pids + 1, &pids, 10);
    process->is_init = own_pid == 1;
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

static int open_tmp(const struct jit_process *process)
{
    _cleanup_close_ int root_fd =
        openat(process->proc_fd, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);

    return root_fd < 0 ? -1 : reach_in_root(root_fd, "/tmp");
}

static bool is_same_file(int a_dir_fd, const char *a_path, const char *b_path)
{
    struct stat a, b;

    return fstatat(a_dir_fd, a_path, &a, AT_EMPTY_PATH) == 0 && stat(b_path, &b) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Whether the process has a namespace in which it leaves nobody to unmount its /tmp. */
static bool leaves_nobody_to_unmount(const struct jit_process *process)
{
    _cleanup_(cap_freep) cap_t parent = cap_get_pid((pid_t)process->parent_pid);
    cap_flag_value_t is_admin = CAP_SET;
    char path[32];

    if (parent)
        (void)cap_get_flag(parent, CAP_SYS_ADMIN, CAP_PERMITTED, &is_admin);
    text_format(path, sizeof(path), "/proc/%u/ns/mnt", process->parent_pid);
    return mount_root_is_namespace_root((uint32_t)process->pid) &&
           (process->is_init || is_admin == CAP_CLEAR ||
            !is_same_file(process->proc_fd, "ns/mnt", path));
}

/* A map that is written at exit can be read only through a descriptor from before. */
static void hold_tmp_if_harmless(struct jit_process *process, int *tmp_fd)
{
    uint32_t pid = (uint32_t)process->pid;
    struct file_site site = {.pid = pid, .tid = pid, .parent_pid = process->parent_pid};

    /* The host's is in use anyway, but a chroot's bind mount of it is not. */
    if (is_same_file(*tmp_fd, "", "/tmp"))
        process->tmp_fd = open("/tmp", O_PATH | O_CLOEXEC);
    else if (mount_may_be_held(*tmp_fd, &site) || leaves_nobody_to_unmount(process))
        process->tmp_fd = take_fd(tmp_fd);
}

struct jit_process *jit_process_new(int32_t pid, uint64_t image, uint64_t time_ns)
{
    _cleanup_(jit_process_freep) struct jit_process *process = xnew(struct jit_process);
    struct clock_anchor anchor = clock_anchor_now();
    _cleanup_close_ int tmp_fd = -1;
    uint64_t started_ns;
    char path[32];

    *process = (struct jit_process){.pid = pid, .image = image, .tmp_fd = -1};
    process->exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    process->proc_fd =
        open(text_format(path, sizeof(path), "/proc/%d", pid), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process->exit_fd < 0 || process->proc_fd < 0 || !read_status(process) ||
        !read_start_time(process, &started_ns) ||
        started_ns > time_ns + anchor.suspended_ns + CLOCK_SLACK_NS)
        return NULL;
    process->started_wall_ns = (int64_t)(started_ns - anchor.suspended_ns) + anchor.wall_offset_ns;
    process->followed_ns = monotonic_ns();
    process->has_map_for_perf = has_argument(process, JAVA_DUMP_OPTION);
    tmp_fd = open_tmp(process);
    if (tmp_fd < 0)
        return NULL;
    hold_tmp_if_harmless(process, &tmp_fd);
    return take_ptr(&process);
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
    bool had_map = process->map, is_copied = process->tmp_fd < 0, is_new;
    _cleanup_close_ int tmp_fd = is_copied ? open_tmp(process) : -1;
    _cleanup_close_ int path_fd = openat(is_copied ? tmp_fd : process->tmp_fd, process->map_name,
                                         O_PATH | O_NOFOLLOW | O_CLOEXEC);
    _cleanup_close_ int fd = -1;
    struct stat status;

    if (path_fd < 0 || fstat(path_fd, &status) < 0 || is_left_over(process, &status))
        return;
    is_new = !had_map || status.st_ino != process->map_inode;
    if (!is_new && !is_copied)
        return;
    process->has_map_for_perf |= S_ISREG(status.st_mode) && status.st_uid == 0;
    if (!is_acceptable(process, &status) || reach_reopen(path_fd, &fd) <= 0) {
        stats->jit_maps_refused += status.st_ino != process->refused_inode;
        process->refused_inode = status.st_ino;
        return;
    }
    if (is_new) {
        jit_map_free(process->map);
        set_copy_bytes(process, 0);
        process->map = jit_map_new(is_copied ? reach_copy_new() : take_fd(&fd));
        process->map->was_read = had_map;
        process->map_inode = status.st_ino;
    }
    if (is_copied)
        update_copy(process, process->map->fd, fd);
}

void jit_process_poll(struct jit_process *process, struct names_stats *stats)
{
    uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), cost_ns;
    bool has_ended;

    if (process->ended_ns)
        return;
    process->polled_ns = monotonic_ns();
    /* Asked first, so that a map that is written at exit is still read. */
    has_ended = poll(&(struct pollfd){.fd = process->exit_fd, .events = POLLIN}, 1, 0) > 0;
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
