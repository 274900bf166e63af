/*
 * A process's perf map is /tmp/perf-PID.map in its own root, under the pid that it sees itself.
 * Anyone may write to /tmp, so the file must be a plain one of the process's user. Maps are polled,
 * and a sampled address is named by the line that covered it at the time of the sample.
 */
#include "names/jit.h"

#include "base/file.h"
#include "base/log.h"
#include "base/safe_open.h"
#include "base/text.h"
#include "base/thread.h"
#include "binaries/mounts.h"
#include "names/jit_map.h"
#include "symbols/sorted.h"

#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Past this all are forgotten, and those that are still needed are found out again. */
#define STATUSES_MAX 8192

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

#define LINES_MAX (2 * JIT_MAP_LINES_MAX) /* of all maps together */

/* While none of the processes has been sampled for this long, polling slows to this too. */
#define QUIET_NS (30 * NS_PER_SEC)

/* How long an address waits for its line, and a process that is not sampled stays followed. */
#define IDLE_MAX_NS (10 * NS_PER_MIN)

/* The map of a process that has ended is kept for the rounds that are still being written. */
#define RETENTION_NS (2 * NS_PER_MIN)

#define NAME_BYTES_MAX (4 * MiB) /* of one round */
#define LOG_INTERVAL_NS NS_PER_HOUR

struct jit_process {
    int32_t pid;
    uint64_t image;
    int proc_fd, exit_fd; /* -1 once the program has ended; the second is readable when it does */
    int tmp_fd;           /* also -1 where it could block an unmount; the map is then a copy */
    uint32_t parent_pid;
    bool is_init;   /* of a pid namespace */
    uid_t users[2]; /* real and effective */
    char map_name[32];
    int64_t started_wall_ns;

    struct jit_map *map; /* NULL while there is none */
    ino_t map_inode, refused_inode;
    uint64_t copy_bytes;
    bool has_map_for_perf; /* one that is yet to be written, or is root's */

    uint64_t first_sampled_ns;
    uint64_t followed_ns, polled_ns, sampled_ns, ended_ns;
    uint64_t rested_ns; /* an expensive map is not read again before this */
};

/* What the workers look up */

static struct jit_status *find_status(const struct jit_statuses *statuses, uint64_t image)
{
    size_t after = sorted_count_up_to(&statuses->list, image, image);

    return after && statuses->list.items[after - 1].image == image
               ? &statuses->list.items[after - 1]
               : NULL;
}

static struct jit_status *insert_status(struct jit_statuses *statuses, uint64_t image)
{
    struct jit_status *place;
    size_t at;

    if (statuses->list.count == STATUSES_MAX)
        statuses->list.count = 0;
    at = sorted_count_up_to(&statuses->list, image, image);
    array_reserve(&statuses->list, statuses->list.count + 1);
    place = &statuses->list.items[at];
    memmove(place + 1, place, (statuses->list.count++ - at) * sizeof(*place));
    *place = (struct jit_status){.image = image};
    return place;
}

/* Once an image has had a perf map, that does not change. */
static void jit_statuses_set(struct jit_statuses *statuses, struct jit_status status)
{
    SCOPED_LOCK(&statuses->lock);
    struct jit_status *known =
        find_status(statuses, status.image) ?: insert_status(statuses, status.image);

    if (known->has_perf_map)
        return;
    *known = status;
    if (status.has_perf_map) {
        known->until_ns = UINT64_MAX;
        statuses->maps_found++;
    }
}

static struct jit_status look_up_status(struct jit_statuses *statuses, uint64_t image)
{
    SCOPED_LOCK(&statuses->lock);
    const struct jit_status *known = find_status(statuses, image);

    return known ? *known : (struct jit_status){.image = image};
}

struct jit_status jit_statuses_get(struct jit_statuses *statuses, struct jit_status_cache *cache,
                                   uint64_t image, uint64_t time_ns)
{
    struct jit_status *slot = &cache->slots[image % ARRAY_SIZE(cache->slots)];
    uint64_t maps_found = statuses->maps_found;

    if (cache->maps_found != maps_found)
        *cache = (struct jit_status_cache){.maps_found = maps_found};
    if (slot->image != image || time_ns >= slot->until_ns)
        *slot = look_up_status(statuses, image);
    return *slot;
}

/* One process */

static _Atomic uint64_t copied_bytes;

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

    if (!map || mount_is_permanent(mount_of(map->fd)) ||
        copied_bytes + map->file_size > COPIES_MAX_BYTES)
        return;
    copy_fd = safe_open_copy_new();
    if (copy_fd < 0)
        return;
    update_copy(process, copy_fd, map->fd);
    close_fd(&map->fd);
    map->fd = copy_fd;
}

/* Releases the process's file systems. The map stays as it is. */
static void jit_process_end(struct jit_process *process)
{
    if (process->tmp_fd >= 0)
        replace_map_with_copy(process);
    close_fd(&process->proc_fd);
    close_fd(&process->tmp_fd);
    close_fd(&process->exit_fd);
    if (!process->ended_ns)
        process->ended_ns = monotonic_ns();
}

static void jit_process_free(struct jit_process *process)
{
    jit_map_free(take_ptr(&process->map));
    jit_process_end(process);
    set_copy_bytes(process, 0);
    free(process);
}
DEFINE_CLEANUP(struct jit_process *, jit_process_free)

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

    return root_fd < 0 ? -1 : safe_open_in_root(root_fd, "/tmp");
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

/* NULL unless the process that had PID at TIME_NS still runs, and has a /tmp. */
static struct jit_process *jit_process_new(int32_t pid, uint64_t image, uint64_t time_ns)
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
    if (!is_acceptable(process, &status) || safe_open_regular(path_fd, &fd) <= 0) {
        stats->jit_maps_refused += status.st_ino != process->refused_inode;
        process->refused_inode = status.st_ino;
        return;
    }
    if (is_new) {
        jit_map_free(process->map);
        set_copy_bytes(process, 0);
        process->map = jit_map_new(is_copied ? safe_open_copy_new() : take_fd(&fd));
        process->map->was_read = had_map;
        process->map_inode = status.st_ino;
    }
    if (is_copied)
        update_copy(process, process->map->fd, fd);
}

/* Looks for the map, reads what is new in it, and notices the end of the process. */
static void jit_process_poll(struct jit_process *process, struct names_stats *stats)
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
static struct jit_status jit_process_status(const struct jit_process *process)
{
    uint64_t age_ns = process->polled_ns - process->followed_ns;

    return (struct jit_status){
        .image = process->image,
        .until_ns = process->ended_ns ? UINT64_MAX : process->polled_ns + age_ns,
        .has_perf_map = process->map || process->has_map_for_perf,
    };
}

/* All processes */

void jit_init(struct jit *jit)
{
    *jit = (struct jit){.statuses.lock = PTHREAD_MUTEX_INITIALIZER};
}

void jit_done(struct jit *jit)
{
    array_for_each (process, &jit->processes)
        jit_process_free(*process);
    array_free(&jit->processes);
    array_free(&jit->statuses.list);
}

static void forget(struct jit *jit, size_t index)
{
    jit_process_free(jit->processes.items[index]);
    jit->processes.items[index] = jit->processes.items[--jit->processes.count];
}

static bool is_worth_less(const struct jit_process *a, const struct jit_process *b)
{
    return !a->map != !b->map ? !a->map : a->sampled_ns < b->sampled_ns;
}

static void evict_one(struct jit *jit)
{
    size_t least = 0;

    for (size_t i = 1; i < jit->processes.count; i++)
        if (is_worth_less(jit->processes.items[i], jit->processes.items[least]))
            least = i;
    forget(jit, least);
}

static size_t line_count(const struct jit_process *process)
{
    return process->map ? process->map->lines.count : 0;
}

/* The largest map gives way, so that one process cannot crowd out the rest. */
static void keep_within_memory(struct jit *jit)
{
    for (;;) {
        struct jit_process *largest = NULL;
        size_t total = 0;

        array_for_each (process, &jit->processes) {
            total += line_count(*process);
            if (!largest || line_count(*process) > line_count(largest))
                largest = *process;
        }
        if (total <= LINES_MAX)
            return;
        jit_map_trim(largest->map, line_count(largest) / 4 * 3, &jit->stats);
    }
}

static void log_faults(struct jit *jit, int32_t pid)
{
    const struct names_stats *stats = &jit->stats;
    uint64_t faults = stats->jit_lines_broken + stats->jit_maps_refused;

    if (faults == jit->logged_faults)
        return;
    jit->logged_faults = faults;
    if (!log_limit_allows(&jit->log_limit, monotonic_ns(), LOG_INTERVAL_NS))
        return;
    log_notice("the perf map of process %d is faulty; so far, broken lines skipped: %" PRIu64
               ", maps refused as too large or not a plain file of the process's user: %" PRIu64,
               pid, stats->jit_lines_broken, stats->jit_maps_refused);
}

static void poll_process(struct jit *jit, struct jit_process *process)
{
    size_t before = line_count(process);

    jit_process_poll(process, &jit->stats);
    log_faults(jit, process->pid);
    if (line_count(process) > before)
        keep_within_memory(jit);
}

/* NULL if the process is out of reach. */
static struct jit_process *follow(struct jit *jit, int32_t pid, uint64_t image, uint64_t time_ns)
{
    struct jit_process *process;
    bool is_outdated = false;
    uint64_t rested_ns = 0; /* an exec does not earn the same map another reading */

    array_for_each (item, &jit->processes) {
        process = *item;
        if (process->pid != pid)
            continue;
        if (process->image == image) {
            process->sampled_ns = MAX(process->sampled_ns, time_ns);
            if (!process->map && time_ns >= jit_process_status(process).until_ns)
                poll_process(jit, process);
            return process;
        }
        if (process->image < image)
            jit_process_end(process);
        rested_ns = MAX(rested_ns, process->rested_ns);
        is_outdated |= process->image > image;
    }
    process = is_outdated ? NULL : jit_process_new(pid, image, time_ns);
    if (!process)
        return NULL;
    if (jit->processes.count == JIT_PROCESSES_MAX)
        evict_one(jit);
    process->first_sampled_ns = process->sampled_ns = time_ns;
    process->rested_ns = rested_ns;
    array_push(&jit->processes, process);
    poll_process(jit, process);
    return process;
}

void jit_follow(struct jit *jit, int32_t pid, uint64_t image, uint64_t time_ns)
{
    const struct jit_process *process = follow(jit, pid, image, time_ns);
    struct jit_status out_of_reach = {.image = image, .until_ns = UINT64_MAX};

    jit_statuses_set(&jit->statuses, process ? jit_process_status(process) : out_of_reach);
}

uint64_t jit_due_ns(const struct jit *jit)
{
    array_for_each (process, &jit->processes)
        if (!(*process)->ended_ns && (*process)->sampled_ns + QUIET_NS > jit->polled_ns)
            return jit->polled_ns + JIT_POLL_INTERVAL_NS;
    return jit->processes.count ? jit->polled_ns + QUIET_NS : UINT64_MAX;
}

static bool has_expired(const struct jit_process *process, uint64_t now_ns)
{
    if (process->ended_ns)
        return !process->map || process->ended_ns + RETENTION_NS < now_ns;
    return process->sampled_ns + IDLE_MAX_NS < now_ns;
}

static void publish_statuses(struct jit *jit)
{
    array_for_each (process, &jit->processes)
        jit_statuses_set(&jit->statuses, jit_process_status(*process));
}

void jit_tick(struct jit *jit)
{
    uint64_t now_ns = monotonic_ns();

    publish_statuses(jit); /* before any process is forgotten */
    if (now_ns < jit_due_ns(jit))
        return;
    jit->polled_ns = now_ns;
    for (size_t i = jit->processes.count; i-- > 0;) {
        poll_process(jit, jit->processes.items[i]);
        if (has_expired(jit->processes.items[i], now_ns))
            forget(jit, i);
    }
    publish_statuses(jit);
}

size_t jit_watch_exits(const struct jit *jit, struct pollfd watched[static JIT_PROCESSES_MAX])
{
    for (size_t i = 0; i < jit->processes.count; i++)
        watched[i] = (struct pollfd){.fd = jit->processes.items[i]->exit_fd, .events = POLLIN};
    return jit->processes.count;
}

void jit_notice_exits(struct jit *jit, const struct pollfd *watched)
{
    for (size_t i = 0; i < jit->processes.count; i++)
        if (watched[i].revents)
            poll_process(jit, jit->processes.items[i]);
}

static int compare_questions(const void *left, const void *right)
{
    const struct jit_address *a = left, *b = right;

    if (a->pid != b->pid)
        return COMPARE(a->pid, b->pid);
    if (a->image != b->image)
        return COMPARE(a->image, b->image);
    if (a->address != b->address)
        return COMPARE(a->address, b->address);
    return COMPARE(a->bias, b->bias) ?: COMPARE(b->time_ns, a->time_ns);
}

static int compare_newest_first(const void *a, const void *b)
{
    return COMPARE(((const struct jit_address *)b)->time_ns,
                   ((const struct jit_address *)a)->time_ns);
}

/* A line, and how the samples that it names were moved. */
struct used_line {
    struct jit_line line;
    uint64_t bias;
    uint64_t asked_ns;
    bool is_doubtful;
};

static int compare_in_file_order(const void *left, const void *right)
{
    const struct used_line *a = left, *b = right;

    return COMPARE(a->line.offset, b->line.offset) ?: COMPARE(a->bias, b->bias);
}

static int compare_uses(const void *left, const void *right)
{
    const struct used_line *a = left, *b = right;

    return compare_in_file_order(a, b) ?: COMPARE(a->asked_ns, b->asked_ns);
}

/* The questions about one program image, and the span of their times. */
struct question_group {
    const struct jit_address *begin, *end;
    uint64_t first_ns, last_ns;
};

static struct question_group group_at(const struct jit_address *begin,
                                      const struct jit_address *limit)
{
    struct question_group group = {.begin = begin, .end = begin, .first_ns = UINT64_MAX};

    for (; group.end < limit && group.end->pid == begin->pid && group.end->image == begin->image;
         group.end++) {
        group.first_ns = MIN(group.first_ns, group.end->time_ns);
        group.last_ns = MAX(group.last_ns, group.end->time_ns);
    }
    return group;
}

/* A reader finds the image by pid and time, so the time is one at which this image had the pid. */
static void add_answer(const struct jit_process *process, const struct used_line *used,
                       const struct question_group *group, struct name_results *answers)
{
    const struct jit_line *line = &used->line;
    struct name_result result = {.kind = NAME_JIT_SYMBOL,
                                 .start = line->start + used->bias,
                                 .size = line->size,
                                 .name = jit_map_name(process->map, line),
                                 .pid = process->pid,
                                 .image = process->image,
                                 .since_ns =
                                     CLAMP(line->seen_ns, group->first_ns, group->last_ns + 1),
                                 .asked_ns = used->asked_ns,
                                 .image_first_ns = process->first_sampled_ns,
                                 .image_last_ns = group->last_ns};

    if (!result.name)
        return;
    /* Nobody knows when between two polls the code was replaced, so neither name holds then. */
    if (used->is_doubtful) {
        struct name_result doubt = result;

        doubt.name = xstrdup("");
        doubt.since_ns = CLAMP(line->unseen_ns, group->first_ns, result.since_ns);
        array_push(&answers->list, doubt);
    }
    answers->jit_name_bytes += strlen(result.name);
    array_push(&answers->list, result);
}

/* The last of the questions about the same place as QUESTION, which is the oldest. */
static const struct jit_address *oldest_like(const struct jit_address *question,
                                             const struct jit_address *end)
{
    while (question + 1 < end && question[1].address == question->address &&
           question[1].bias == question->bias)
        question++;
    return question;
}

static void answer_group(struct jit_process *process, const struct question_group *group,
                         struct jit_questions *unanswered, struct name_results *answers)
{
    _cleanup_(array_done) ARRAY(struct used_line) lines = {0};
    struct jit_versions versions = {0};
    uint64_t now_ns = monotonic_ns();

    for (const struct jit_address *newest = group->begin, *oldest; newest < group->end;
         newest = oldest + 1) {
        oldest = oldest_like(newest, group->end);
        if (process->map)
            jit_map_trace(process->map, newest->address, oldest->time_ns, newest->time_ns,
                          &versions);
        array_for_each (version, &versions.list)
            array_push(&lines, (struct used_line){version->line, newest->bias, oldest->time_ns,
                                                  version->is_doubtful});
        if (!versions.list.count && !process->ended_ns && newest->time_ns + IDLE_MAX_NS > now_ns)
            array_push(&unanswered->list, *newest);
    }
    array_free(&versions.list);
    array_sort(&lines, compare_uses);
    for (size_t first = 0, next = 0; first < lines.count; first = next) {
        struct used_line *used = &lines.items[first];

        for (; next < lines.count && compare_in_file_order(used, &lines.items[next]) == 0; next++)
            used->is_doubtful |= lines.items[next].is_doubtful;
        if (answers->jit_name_bytes < NAME_BYTES_MAX)
            add_answer(process, used, group, answers);
    }
}

void jit_answer(struct jit *jit, struct jit_questions *questions, struct name_results *answers)
{
    struct jit_questions unanswered = {0};

    array_sort(&questions->list, compare_questions);
    for (size_t done = 0; done < questions->list.count;) {
        struct question_group group =
            group_at(questions->list.items + done, questions->list.items + questions->list.count);
        struct jit_process *process =
            follow(jit, group.begin->pid, group.begin->image, group.last_ns);

        if (process) {
            process->first_sampled_ns = MIN(process->first_sampled_ns, group.first_ns);
            poll_process(jit, process);
            answer_group(process, &group, &unanswered, answers);
        }
        done += (size_t)(group.end - group.begin);
    }
    if (unanswered.list.count > JIT_UNANSWERED_MAX) {
        array_sort(&unanswered.list, compare_newest_first);
        unanswered.list.count = JIT_UNANSWERED_MAX;
    }
    array_free(&questions->list);
    *questions = unanswered;
}
