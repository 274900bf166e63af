/*
 * Whichever thread needs the table first drains the side-band rings and applies their records, in
 * time order. That does no I/O. What needs I/O is listed in the host state for the tracker's
 * thread: opening newly mapped files, reading /proc at the start and after records were lost, and
 * checking for moved code. That thread also frees the entries that every reader has passed.
 */
#include "processes/tracker.h"

#include "base/cursor.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "kernel/host_watch.h"
#include "kernel/side_band.h"
#include "names/names.h"
#include "perfdata/record.h"
#include "processes/moved_text.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

/* A JIT may reuse the addresses of a library that was unloaded, and change them all the time. */
#define MOVES_MAX 4

/* Programs move their code as they start, before they make much other. */
#define MOVE_CHECKS_PER_IMAGE_MAX 8
#define MOVE_CHECKS_MAX 256
#define MOVE_CHECK_FIRST_NS (4 * NS_PER_MS)

/* Long enough to gather a burst; short enough to catch the files of a process that lives 30 ms. */
#define PAUSE_MS 10

#define CLEANUP_IDLE_NS NS_PER_SEC
#define CLEANUP_BUSY_NS (200 * NS_PER_MS)
#define SWEEP_LAZY_NS (30 * NS_PER_SEC)

/* With this many ended entries, idle workers are woken so that the entries can go. */
#define GARBAGE_MAX 1024

/* If records are lost again and again, reading /proc takes at most a tenth of a CPU. */
#define SCAN_REST_FACTOR 9

/* What the table had no room for, or /proc did not show in time, is sought again this often. */
#define RESCAN_INTERVAL_NS NS_PER_MIN

/* A check for moved code is repeated with backoff, up to this delay. */
#define MOVE_CHECK_DELAY_FACTOR 8
#define MOVE_CHECK_DELAY_MAX_NS (3 * NS_PER_SEC)

#define CGROUP_SWEEP_STEP 512
#define CGROUP_SWEEP_REST_NS (10 * NS_PER_SEC)

/* The writer asks for a cgroup's path when it stores the round, long after the worker has passed.
 */
#define CGROUP_GRACE_NS NS_PER_MIN

/* Locks are taken in the order of these groups. */
struct tracker {
    struct binaries *binaries;
    pthread_t thread;
    bool started;
    int epoll_fd, doorbell;
    atomic_bool stopping, check_cpus, wants_scan;
    _Atomic uint64_t caught_up_ns, cpu_changes, scans, due_ns;

    pthread_mutex_t drain_lock;
    struct side_band band;
    struct host_watch host; /* its clock half belongs to the thread */

    pthread_rwlock_t state_lock;
    struct host_state state;

    pthread_mutex_t readers_lock;
    ARRAY(struct tracker_reader *) readers;
};

static pthread_rwlock_t *state_lock_for_writing(struct tracker *tracker)
{
    pthread_rwlock_wrlock(&tracker->state_lock);
    return &tracker->state_lock;
}
DEFINE_CLEANUP(pthread_rwlock_t *, pthread_rwlock_unlock)

/* Holds the write lock to the end of the enclosing block. */
#define SCOPED_STATE_WRITE(tracker)                                                             \
    __attribute__((unused)) _cleanup_(pthread_rwlock_unlockp) pthread_rwlock_t *scoped_write_ = \
        state_lock_for_writing(tracker)

/* Applying side-band records, under the write lock */

static void host_state_done(struct host_state *state)
{
    process_table_done(&state->table);
    cgroups_done(&state->cgroups);
    new_mappings_done(&state->new_mappings);
    array_free(&state->without_cgroup.pids);
    array_free(&state->move_checks);
}

static struct task_ids read_ids(struct cursor *body)
{
    uint32_t pid = cursor_u32(body);

    return (struct task_ids){pid, cursor_u32(body)};
}

/* Tasks outside our pid namespace are 0, and those already reaped are -1. */
static bool is_known_task(struct task_ids ids)
{
    return (int32_t)ids.pid > 0 && (int32_t)ids.tid > 0;
}

static void apply_task(struct host_state *state, uint32_t type, struct cursor *body,
                       uint64_t time_ns)
{
    struct task_ids pids = read_ids(body), tids = read_ids(body);
    struct task_ids own = {pids.pid, tids.pid}, parent = {pids.tid, tids.tid};

    if (!is_known_task(own))
        return;
    if (type == PERF_RECORD_FORK)
        process_table_fork(&state->table, own, parent, time_ns);
    else
        process_table_exit(&state->table, own, time_ns);
}

static void apply_comm(struct host_state *state, bool is_exec, struct cursor *body,
                       uint64_t time_ns)
{
    struct task_ids ids = read_ids(body);
    const char *comm = cursor_text(body);

    if (!comm || !is_known_task(ids))
        return;
    if (!is_exec) {
        process_table_rename(&state->table, ids, comm, time_ns);
        return;
    }
    process_table_exec(&state->table, ids.pid, comm, time_ns);
    if (state->cgroups.from_proc && state->without_cgroup.pids.count < NEW_MAPPINGS_MAX)
        array_push(&state->without_cgroup.pids, ids.pid);
}

static bool may_be_moved(const struct mapping *old, const struct mapping *anonymous)
{
    return old->start < anonymous->end && old->end > anonymous->start && old->file &&
           old->file->moves < MOVES_MAX && old->file->path[0] == '/' &&
           !text_after_prefix(old->file->path, "/memfd:");
}

/* The part of OLD that ANONYMOUS covers, with a reference to a file that is yet to be compared. */
static struct mapping moved_part(struct host_state *state, const struct image *image, uint32_t tid,
                                 const struct mapping *old, const struct mapping *anonymous)
{
    struct file_site site = {image->pid, tid, image->parent_pid, MAX(old->start, anonymous->start),
                             MIN(old->end, anonymous->end)};
    struct mapping part = {
        .start = site.start,
        .end = site.end,
        .offset = old->offset + (site.start - old->start),
        .since_ns = MAX(anonymous->since_ns, old->since_ns),
    };

    part.file = new_mappings_add_moved(&state->new_mappings, old->file, part.offset, &site);
    /* It could change with no record. It keeps its file for the mprotect() that may follow. */
    if (part.file && anonymous->is_writable)
        moved_text_reject(part.file);
    return part;
}

struct moved_parts {
    ARRAY(struct mapping) list;
};

static void map_parts(struct host_state *state, uint32_t pid, struct moved_parts *parts)
{
    array_for_each (part, &parts->list) {
        process_table_map(&state->table, pid, part);
        mapped_file_unref(part->file);
    }
    array_free(&parts->list);
}

/* Enters the moves that a reading of the process's anonymous mappings shows. */
static void apply_moves(struct host_state *state, const struct move_check *check,
                        const struct process_reading *reading)
{
    const struct image *image = process_table_current_image(&state->table, check->pid);
    struct moved_parts parts = {0};

    if (!image || image->life.serial != check->image)
        return;
    array_for_each (anonymous, &reading->mappings) {
        struct mapping seen = *anonymous;

        seen.since_ns = check->since_ns;
        array_for_each (old, &image->mappings->live)
            if (may_be_moved(old, &seen) && !old->file->moves && old->mapped_ns < reading->began_ns)
                array_push(&parts.list, moved_part(state, image, image->pid, old, &seen));
    }
    map_parts(state, image->pid, &parts);
}

static void schedule_move_check(struct host_state *state, struct image *image, uint64_t time_ns)
{
    struct move_check fresh = {image->pid, image->life.serial, time_ns,
                               time_ns + MOVE_CHECK_FIRST_NS, MOVE_CHECK_FIRST_NS};

    if (image->move_checks == MOVE_CHECKS_PER_IMAGE_MAX)
        return;
    image->move_checks++;
    array_for_each (check, &state->move_checks) {
        if (check->image == fresh.image) {
            fresh.since_ns = check->since_ns;
            *check = fresh;
            return;
        }
    }
    if (state->move_checks.count < MOVE_CHECKS_MAX)
        array_push(&state->move_checks, fresh);
}

static void map_anonymous(struct host_state *state, struct image *image, uint32_t tid,
                          const struct mapping *anonymous)
{
    struct moved_parts parts = {0};

    /* Its perf map must be found before the process ends, which may be before a worker wakes. */
    if (!image->has_jit)
        names_follow_jit(state->names, (int32_t)image->pid, image->life.serial);
    image->has_jit = true;
    schedule_move_check(state, image, anonymous->since_ns);
    array_for_each (old, &image->mappings->live)
        if (may_be_moved(old, anonymous))
            array_push(&parts.list, moved_part(state, image, tid, old, anonymous));
    process_table_map(&state->table, image->pid, anonymous);
    map_parts(state, image->pid, &parts);
}

static void apply_mapping(struct host_state *state, struct cursor *body, uint64_t time_ns)
{
    struct parsed_mmap map;
    /* Some kernels set the build-id flag for us when another tool asks, yet give an inode. */
    bool is_sound = record_take_mmap(body, PERF_RECORD_MMAP2, 0, &map);
    struct task_ids ids = {map.pid, map.tid};
    struct file_key key = {makedev(map.major, map.minor), map.inode, map.generation};
    struct mapping mapping = {
        .start = map.start,
        .end = map.start + map.length,
        .offset = map.offset,
        .since_ns = time_ns,
        .is_writable = map.writable,
    };
    struct image *image = process_table_current_image(&state->table, ids.pid);
    struct file_site site = {ids.pid, ids.tid, image ? image->parent_pid : 0, mapping.start,
                             mapping.end};

    if (!is_sound || !is_known_task(ids))
        return;
    mapping.file = new_mappings_repeat(&state->new_mappings, &key, map.path, &site);
    if (mapping.file) {
        process_table_map(&state->table, ids.pid, &mapping);
        return;
    }
    if (!mapping_name_is_anonymous(map.path)) {
        mapping.file = new_mappings_add(&state->new_mappings, &key, map.path, &site, time_ns);
    } else if (image) {
        map_anonymous(state, image, ids.tid, &mapping);
        return;
    }
    process_table_map(&state->table, ids.pid, &mapping);
    mapped_file_unref(mapping.file);
}

static void apply_cgroup(struct host_state *state, struct cursor *body, uint64_t time_ns)
{
    uint64_t id = cursor_u64(body);
    const char *path = cursor_text(body);

    if (path)
        cgroups_announce(&state->cgroups, id, path, time_ns);
}

static void apply_record(struct host_state *state, const struct perf_event_header *record,
                         uint64_t time_ns)
{
    struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));

    /* It lies in a hole, where its cause may be missing. */
    if (time_ns < state->table.complete_ns)
        return;
    switch (record->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        apply_task(state, record->type, &body, time_ns);
        break;
    case PERF_RECORD_COMM:
        apply_comm(state, record->misc & PERF_RECORD_MISC_COMM_EXEC, &body, time_ns);
        break;
    case PERF_RECORD_MMAP2:
        apply_mapping(state, &body, time_ns);
        break;
    case PERF_RECORD_CGROUP:
        apply_cgroup(state, &body, time_ns);
        break;
    default:
        break;
    }
}

/* Calls of any thread */

void tracker_join(struct tracker *tracker, struct tracker_reader *reader)
{
    SCOPED_LOCK(&tracker->readers_lock);

    array_push(&tracker->readers, reader);
}

void tracker_leave(struct tracker *tracker, struct tracker_reader *reader)
{
    SCOPED_LOCK(&tracker->readers_lock);

    array_for_each (joined, &tracker->readers) {
        if (*joined == reader) {
            *joined = tracker->readers.items[--tracker->readers.count];
            return;
        }
    }
}

void tracker_observe(struct tracker *tracker, const struct image_observer *observer)
{
    SCOPED_STATE_WRITE(tracker);

    process_table_observe(&tracker->state.table, observer);
}

static void tracker_wake_readers(struct tracker *tracker)
{
    SCOPED_LOCK(&tracker->readers_lock);

    array_for_each (reader, &tracker->readers)
        doorbell_ring((*reader)->doorbell);
}

/* The time that every reader has passed. */
static uint64_t tracker_horizon(struct tracker *tracker)
{
    uint64_t horizon_ns = tracker->caught_up_ns;
    SCOPED_LOCK(&tracker->readers_lock);

    array_for_each (reader, &tracker->readers) {
        uint64_t passed_ns = (*reader)->passed_ns;

        horizon_ns = MIN(horizon_ns, passed_ns);
    }
    return horizon_ns;
}

/* Whether records were missed: a CPU that returns reports nothing until it has a new ring. */
static bool follow_cpus(struct tracker *tracker)
{
    bool suspected = atomic_exchange(&tracker->check_cpus, false);
    bool missed = false;

    if ((host_watch_devices_changed(&tracker->host) || suspected) &&
        side_band_follow_cpus(&tracker->band, &missed)) {
        tracker->cpu_changes++;
        tracker_wake_readers(tracker);
    }
    return missed;
}

static void apply_records(struct tracker *tracker, uint64_t missing_since_ns)
{
    const struct side_band *band = &tracker->band;
    SCOPED_STATE_WRITE(tracker);

    /* After a hole, a record may be about a program that we never heard of. */
    array_for_each (entry, &band->entries)
        if (entry->time_ns < missing_since_ns)
            apply_record(&tracker->state, (const void *)(band->records.data + entry->offset),
                         entry->time_ns);
    if (missing_since_ns == TIME_NEVER)
        return;
    process_table_lose(&tracker->state.table, missing_since_ns, monotonic_ns());
    doorbell_ring(tracker->doorbell);
}

void tracker_catch_up(struct tracker *tracker, uint64_t time_ns)
{
    struct side_band *band = &tracker->band;
    uint64_t missing_since_ns;

    if (tracker->caught_up_ns >= time_ns)
        return;

    SCOPED_LOCK(&tracker->drain_lock);
    if (tracker->caught_up_ns >= time_ns)
        return;
    missing_since_ns = follow_cpus(tracker) ? band->taken_ns : TIME_NEVER;
    side_band_take(band, monotonic_ns());
    missing_since_ns = MIN(missing_since_ns, band->missing_since_ns);
    if (atomic_exchange(&tracker->wants_scan, false))
        missing_since_ns = MIN(missing_since_ns, band->taken_ns);
    if (band->entries.count || missing_since_ns != TIME_NEVER)
        apply_records(tracker, missing_since_ns);
    tracker->caught_up_ns = band->taken_ns;
}

const struct host_state *tracker_lock(struct tracker *tracker)
{
    pthread_rwlock_rdlock(&tracker->state_lock);
    return &tracker->state;
}

void tracker_unlock(struct tracker *tracker)
{
    pthread_rwlock_unlock(&tracker->state_lock);
}

struct binaries *tracker_binaries(struct tracker *tracker)
{
    return tracker->binaries;
}

uint64_t tracker_cpu_changes(const struct tracker *tracker)
{
    return tracker->cpu_changes;
}

void tracker_check_cpus(struct tracker *tracker)
{
    tracker->check_cpus = true;
    doorbell_ring(tracker->doorbell);
}

struct tracker_status tracker_status(struct tracker *tracker)
{
    SCOPED_LOCK(&tracker->drain_lock);
    const struct host_state *state = tracker_lock(tracker);
    struct tracker_status status = {
        .processes = state->table.image_count,
        .mappings = state->table.pool.count,
        .ring_bytes = side_band_ring_bytes(&tracker->band),
        .lost = tracker->band.lost,
        .scans = tracker->scans,
        .due_ns = tracker->due_ns,
    };

    tracker_unlock(tracker);
    return status;
}

/* The tracker's thread: all work that may have to wait, or can be put off */

struct tracker_thread {
    struct tracker *tracker;
    struct process_reading reading;
    uint64_t scan_allowed_ns, cleaned_ns, cleanup_due_ns, swept_ns;
    uint64_t refusals, rescanned_ns, cgroups_swept_ns;
    size_t cgroup_sweep_at;
    bool expects_records; /* they come so often that waking for the first would be a waste */
};

/* If not, what was compared may have come later than what was sampled. */
static bool is_still_in_place(struct tracker *tracker, const struct new_mapping *new_mapping)
{
    const struct file_site *site = &new_mapping->site;
    const struct mapping *mapping = NULL;
    const struct image *image;
    bool is_in_place;

    tracker_catch_up(tracker, monotonic_ns());
    image = process_table_current_image(&tracker_lock(tracker)->table, site->pid);
    if (image)
        mapping = mappings_find(image->mappings, site->start, TIME_NEVER - 1);
    is_in_place = mapping && mapping->file == new_mapping->file && mapping->end == site->end;
    tracker_unlock(tracker);
    return is_in_place;
}

static void settle(struct tracker *tracker, const struct new_mapping *new_mapping)
{
    struct mapped_file *file = new_mapping->file;

    if (file->settled)
        return;
    if (!file->moves ||
        (moved_text_matches(&file->key, file->path, &new_mapping->site, new_mapping->offset) &&
         is_still_in_place(tracker, new_mapping)))
        binaries_settle(tracker->binaries, new_mapping);
    else
        moved_text_reject(file);
}

static void settle_from(struct tracker *tracker, const struct new_mappings *new_mappings,
                        size_t first)
{
    for (size_t i = first; i < new_mappings->list.count; i++)
        settle(tracker, new_mappings->list.items[i]);
}

static void read_cgroup(struct tracker_thread *thread, uint32_t pid)
{
    struct host_state *state = &thread->tracker->state;
    const char *path = cgroups_read_process(pid, &thread->reading.text);
    SCOPED_STATE_WRITE(thread->tracker);
    struct image *image = process_table_current_image(&state->table, pid);

    if (image && path)
        image->cgroup = cgroups_adopt(&state->cgroups, path, monotonic_ns());
}

static bool has_new_work(struct tracker *tracker)
{
    const struct host_state *state = tracker_lock(tracker);
    bool has_work = state->new_mappings.list.count || state->without_cgroup.pids.count;

    tracker_unlock(tracker);
    return has_work;
}

/* Applies the records, and reaches the files that they mention while the processes still live. */
static void follow_records(struct tracker_thread *thread)
{
    struct tracker *tracker = thread->tracker;
    _cleanup_(new_mappings_done) struct new_mappings new_mappings = {0};
    _cleanup_(array_done) struct pid_list started = {0};

    tracker->due_ns = monotonic_ns();
    tracker_catch_up(tracker, tracker->due_ns);
    if (has_new_work(tracker)) {
        SCOPED_STATE_WRITE(tracker);

        new_mappings = tracker->state.new_mappings;
        started = tracker->state.without_cgroup;
        tracker->state.new_mappings = (struct new_mappings){0};
        tracker->state.without_cgroup = (struct pid_list){0};
    }
    array_for_each (pid, &started.pids)
        read_cgroup(thread, *pid);
    settle_from(tracker, &new_mappings, 0);
    array_for_each (new_mapping, &new_mappings.list)
        open_files_copy_early(binaries_holds(tracker->binaries), *new_mapping);
}

static void read_process(struct tracker_thread *thread, uint32_t pid,
                         struct new_mappings *new_mappings)
{
    struct tracker *tracker = thread->tracker;
    bool needed = process_table_needs_reading(&tracker_lock(tracker)->table, pid);
    size_t settled = new_mappings->list.count;

    tracker_unlock(tracker);
    if (!needed)
        return;
    procfs_read(pid, new_mappings, &thread->reading);
    settle_from(tracker, new_mappings, settled);
    follow_records(thread);
    {
        SCOPED_STATE_WRITE(tracker);

        process_table_reconcile(&tracker->state.table, &thread->reading);
    }
    if (tracker->state.cgroups.from_proc)
        read_cgroup(thread, pid);
}

static void read_processes(struct tracker_thread *thread, const struct pid_list *list)
{
    _cleanup_(new_mappings_done) struct new_mappings new_mappings = {0};

    array_for_each (pid, &list->pids) {
        if (thread->tracker->stopping)
            return;
        if (new_mappings.list.count > NEW_MAPPINGS_MAX / 2)
            new_mappings_done(&new_mappings);
        read_process(thread, *pid, &new_mappings);
    }
}

static void refresh_cgroups(struct tracker_thread *thread)
{
    struct host_state *state = &thread->tracker->state;
    uint64_t now_ns = monotonic_ns(), horizon_ns = tracker_horizon(thread->tracker);
    struct map found = {0};

    cgroups_walk(&state->cgroups, &found);

    SCOPED_STATE_WRITE(thread->tracker);
    cgroups_merge(&state->cgroups, &found, now_ns);
    map_for_each (slot, &state->table.images)
        cgroups_confirm(&state->cgroups, ((struct image *)slot->value)->cgroup, now_ns);
    cgroups_sweep(&state->cgroups, now_ns, horizon_ns - MIN(horizon_ns, CGROUP_GRACE_NS));
    thread->cgroup_sweep_at = MIN(state->cgroups.by_id.count + CGROUP_SWEEP_STEP, CGROUPS_MAX);
    thread->cgroups_swept_ns = now_ns;
}

static void scan_all(struct tracker_thread *thread)
{
    struct tracker *tracker = thread->tracker;
    struct process_table *table = &tracker->state.table;
    uint64_t began_ns = monotonic_ns(), cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    _cleanup_(array_done) struct pid_list list = {0};

    refresh_cgroups(thread);
    procfs_list(&list);
    process_table_list_doubted(&tracker_lock(tracker)->table, &list);
    tracker_unlock(tracker);
    read_processes(thread, &list);
    cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    thread->scan_allowed_ns = began_ns + (SCAN_REST_FACTOR + 1) * cpu_ns;
    tracker->scans++;

    SCOPED_STATE_WRITE(tracker);
    if (table->complete_ns <= began_ns)
        table->doubt_ns = TIME_NEVER;
}

static void read_unread(struct tracker_thread *thread)
{
    struct process_table *table = &thread->tracker->state.table;
    _cleanup_(array_done) struct pid_list list = {0};

    {
        SCOPED_STATE_WRITE(thread->tracker);

        array_for_each (pid, &table->unread)
            array_push(&list.pids, *pid);
        array_free(&table->unread);
    }
    read_processes(thread, &list);
}

/* Returns when there will be more of this to do. */
static uint64_t read_proc_if_due(struct tracker_thread *thread)
{
    const struct process_table *table = &tracker_lock(thread->tracker)->table;
    bool all_in_doubt = table->doubt_ns != TIME_NEVER, has_unread = table->unread.count;

    tracker_unlock(thread->tracker);
    if (all_in_doubt && monotonic_ns() >= thread->scan_allowed_ns) {
        scan_all(thread);
        return 0;
    }
    if (has_unread) {
        read_unread(thread);
        return 0;
    }
    return all_in_doubt ? thread->scan_allowed_ns : TIME_NEVER;
}

static uint64_t next_move_check_ns(struct tracker *tracker)
{
    const struct host_state *state = tracker_lock(tracker);
    uint64_t due_ns = TIME_NEVER;

    array_for_each (check, &state->move_checks)
        due_ns = MIN(due_ns, check->due_ns);
    tracker_unlock(tracker);
    return due_ns;
}

static bool take_due_move_check(struct tracker *tracker, uint64_t now_ns, struct move_check *ret)
{
    struct host_state *state = &tracker->state;
    SCOPED_STATE_WRITE(tracker);

    array_for_each (check, &state->move_checks) {
        if (check->due_ns > now_ns)
            continue;
        *ret = *check;
        check->delay_ns *= MOVE_CHECK_DELAY_FACTOR;
        check->due_ns = now_ns + check->delay_ns;
        if (check->delay_ns > MOVE_CHECK_DELAY_MAX_NS)
            *check = state->move_checks.items[--state->move_checks.count];
        return true;
    }
    return false;
}

static void run_move_check(struct tracker_thread *thread, const struct move_check *check)
{
    struct tracker *tracker = thread->tracker;

    procfs_read(check->pid, NULL, &thread->reading);
    tracker_catch_up(tracker, monotonic_ns());

    SCOPED_STATE_WRITE(tracker);
    apply_moves(&tracker->state, check, &thread->reading);
}

/* Returns when there will be more of this to do. */
static uint64_t run_move_checks(struct tracker_thread *thread)
{
    uint64_t now_ns = monotonic_ns(), due_ns = next_move_check_ns(thread->tracker);
    struct move_check check;

    if (due_ns > now_ns)
        return due_ns;
    while (take_due_move_check(thread->tracker, now_ns, &check))
        run_move_check(thread, &check);
    return 0;
}

static uint64_t process_end(void *context, uint32_t pid)
{
    const struct image *image = process_table_current_image(&tracker_lock(context)->table, pid);
    uint64_t ended_ns = image ? image->life.exited_ns : 0;

    tracker_unlock(context);
    return ended_ns;
}

/* Returns whether the workers should catch up. */
static bool sweep(struct tracker_thread *thread, uint64_t horizon_ns, uint64_t now_ns)
{
    const struct host_state *state = tracker_lock(thread->tracker);
    size_t garbage = state->table.garbage, entries = state->table.task_count;
    bool many_cgroups = state->cgroups.by_id.count >= thread->cgroup_sweep_at;
    bool worthwhile = garbage > MAX(GARBAGE_MAX / 4, entries / 8);

    tracker_unlock(thread->tracker);
    if (many_cgroups && now_ns >= thread->cgroups_swept_ns + CGROUP_SWEEP_REST_NS)
        refresh_cgroups(thread);
    if (!garbage || now_ns < thread->swept_ns + (worthwhile ? CLEANUP_IDLE_NS : SWEEP_LAZY_NS))
        return false;
    thread->swept_ns = now_ns;

    SCOPED_STATE_WRITE(thread->tracker);
    process_table_sweep(&thread->tracker->state.table, horizon_ns);
    return state->table.garbage > GARBAGE_MAX;
}

static void rescan_after_refusals(struct tracker_thread *thread, uint64_t now_ns)
{
    uint64_t refusals = tracker_lock(thread->tracker)->table.pool.refusals;

    tracker_unlock(thread->tracker);
    if (refusals == thread->refusals ||
        (thread->rescanned_ns && now_ns < thread->rescanned_ns + RESCAN_INTERVAL_NS))
        return;
    thread->refusals = refusals;
    thread->rescanned_ns = now_ns;
    thread->tracker->wants_scan = true;
}

static void clean_up(struct tracker_thread *thread, uint64_t now_ns)
{
    struct tracker *tracker = thread->tracker;
    uint64_t horizon_ns = tracker_horizon(tracker);
    bool awaits_workers =
        open_files_expire(binaries_holds(tracker->binaries), horizon_ns, process_end, tracker);
    bool clock_changed = host_watch_clock_changed(&tracker->host);

    /* Sleeping takes all CPUs but one offline, and tells nobody. */
    if (clock_changed)
        tracker_check_cpus(tracker);
    if (sweep(thread, horizon_ns, now_ns) || awaits_workers || clock_changed)
        tracker_wake_readers(tracker);
    rescan_after_refusals(thread, now_ns);
    thread->cleaned_ns = now_ns;
    thread->cleanup_due_ns = now_ns + (awaits_workers ? CLEANUP_BUSY_NS : CLEANUP_IDLE_NS);
}

/* After an exit, an open file that is costly to keep may be closed. Nothing else is worth a wake-up
 * of its own. */
static void advance_cleanup(struct tracker_thread *thread)
{
    uint64_t soon_ns = thread->cleaned_ns + CLEANUP_BUSY_NS;

    if (binaries_holds(thread->tracker->binaries)->has_costly ||
        monotonic_ns() >= thread->cleaned_ns + CLEANUP_IDLE_NS / 2)
        thread->cleanup_due_ns = MIN(thread->cleanup_due_ns, soon_ns);
}

/* Returns whether records arrived. */
static bool take_events(struct tracker_thread *thread, int timeout_ms)
{
    struct tracker *tracker = thread->tracker;
    struct epoll_event events[64];
    int count = epoll_wait(tracker->epoll_fd, events, ARRAY_SIZE(events), timeout_ms);
    bool has_records = false;

    for (int i = 0; i < count; i++) {
        if (events[i].data.fd == tracker->doorbell)
            doorbell_clear(tracker->doorbell);
        else if (events[i].data.fd == tracker->host.clock_fd)
            thread->cleanup_due_ns = 0;
        else
            has_records = true;
    }
    return has_records;
}

/* Returns whether records arrived. Those that follow the first are gathered, and wake nobody. */
static bool await_work(struct tracker_thread *thread, uint64_t deadline_ns)
{
    uint64_t now_ns = monotonic_ns();

    thread->tracker->due_ns = MAX(deadline_ns, now_ns);
    if (thread->expects_records) {
        (void)poll(NULL, 0, PAUSE_MS);
        return thread->expects_records = take_events(thread, 0);
    }
    if (!take_events(thread,
                     deadline_ns > now_ns ? (int)((deadline_ns - now_ns) / NS_PER_MS + 1) : 0))
        return false;
    thread->expects_records = monotonic_ns() < now_ns + PAUSE_MS * NS_PER_MS / 4;
    (void)poll(NULL, 0, PAUSE_MS);
    take_events(thread, 0);
    return true;
}

static void *run(void *tracker)
{
    struct tracker_thread thread = {.tracker = tracker};
    uint64_t due_ns = 0;

    while (!thread.tracker->stopping) {
        bool had_records = await_work(&thread, MIN(due_ns, thread.cleanup_due_ns));
        uint64_t suspects_ns;

        follow_records(&thread);
        due_ns = read_proc_if_due(&thread);
        suspects_ns = run_move_checks(&thread);
        due_ns = MIN(due_ns, suspects_ns);
        if (had_records)
            advance_cleanup(&thread);
        if (monotonic_ns() >= thread.cleanup_due_ns)
            clean_up(&thread, monotonic_ns());
    }
    process_reading_done(&thread.reading);
    return NULL;
}

/* Starting and stopping */

DEFINE_CLEANUP(struct tracker *, tracker_free)

static void init_locks(struct tracker *tracker)
{
    pthread_rwlockattr_t attributes;

    /* Among hundreds of workers, one or another always reads. */
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&tracker->state_lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
    pthread_mutex_init(&tracker->drain_lock, NULL);
    pthread_mutex_init(&tracker->readers_lock, NULL);
}

static int watch(struct tracker *tracker, int fd)
{
    struct epoll_event readable = {.events = EPOLLIN, .data.fd = fd};

    if (epoll_ctl(tracker->epoll_fd, EPOLL_CTL_ADD, fd, &readable) < 0)
        return fail_errno("cannot watch a descriptor");
    return 0;
}

static int open_sources(struct tracker *tracker)
{
    int r = host_watch_init(&tracker->host);

    if (r < 0)
        return r;
    tracker->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (tracker->epoll_fd < 0)
        return fail_errno("cannot create an epoll descriptor");
    r = doorbell_open(&tracker->doorbell);
    if (r >= 0)
        r = watch(tracker, tracker->doorbell);
    if (r >= 0)
        r = watch(tracker, tracker->host.clock_fd);
    return r < 0 ? r : side_band_open(&tracker->band, tracker->epoll_fd);
}

int tracker_start(struct disk_manager *disk_manager, struct names *names, struct tracker **ret)
{
    _cleanup_(tracker_freep) struct tracker *tracker = xnew(struct tracker);
    int r;

    tracker->epoll_fd = tracker->doorbell = tracker->state.cgroups.root_fd = -1;
    init_locks(tracker);
    r = open_sources(tracker);
    if (r < 0)
        return r;
    /* The events come first and /proc second, so that nothing falls between them. */
    tracker->due_ns = tracker->caught_up_ns = monotonic_ns();
    side_band_take(&tracker->band, tracker->caught_up_ns);
    process_table_init(&tracker->state.table, tracker->caught_up_ns);
    cgroups_init(&tracker->state.cgroups, tracker->band.has_cgroups);
    tracker->state.names = names;
    r = binaries_new(disk_manager, &tracker->state_lock, &tracker->binaries);
    if (r >= 0)
        r = thread_start(&tracker->thread, "tracker", run, tracker);
    if (r < 0)
        return r;
    tracker->started = true;
    *ret = take_ptr(&tracker);
    return 0;
}

void tracker_free(struct tracker *tracker)
{
    if (!tracker)
        return;
    if (tracker->started) {
        tracker->stopping = true;
        doorbell_ring(tracker->doorbell);
        pthread_join(tracker->thread, NULL);
    }
    host_state_done(&tracker->state);
    binaries_free(tracker->binaries);
    side_band_close(&tracker->band);
    host_watch_done(&tracker->host);
    close_fd(&tracker->epoll_fd);
    close_fd(&tracker->doorbell);
    array_free(&tracker->readers);
    free(tracker);
}
