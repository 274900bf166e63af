/* The tracker's thread: all the work on the process table that may have to wait, or can. */
#include "processes/tracker_private.h"

#include "base/thread.h"
#include "processes/moved_text.h"
#include "processes/reconcile.h"

#include <poll.h>
#include <sys/epoll.h>

/* Long enough to gather a burst; short enough to catch the files of a process that lives 30 ms. */
#define PAUSE_MS 10

#define TIDY_IDLE_NS NS_PER_SEC
#define TIDY_BUSY_NS (200 * NS_PER_MS)
#define SWEEP_LAZY_NS (30 * NS_PER_SEC)

/* With this many ended entries, idle workers are woken so that the entries can go. */
#define GARBAGE_MAX 1024

/* If records are lost again and again, reading /proc takes at most a tenth of a CPU. */
#define SCAN_REST_FACTOR 9

/* What the table had no room for, or /proc did not show in time, is sought again this often. */
#define MAKE_UP_NS NS_PER_MIN

/* A suspect is looked at again after ever longer delays, up to this. */
#define SUSPECT_DELAY_FACTOR 8
#define SUSPECT_DELAY_MAX_NS (3 * NS_PER_SEC)

#define CGROUP_SWEEP_STEP 512
#define CGROUP_SWEEP_REST_NS (10 * NS_PER_SEC)

/* The writer asks for a cgroup's path when it stores the round, long after the worker has passed.
 */
#define CGROUP_GRACE_NS NS_PER_MIN

struct upkeep {
    struct tracker *tracker;
    struct process_reading reading;
    uint64_t scan_allowed_ns, tidied_ns, tidy_due_ns, swept_ns;
    uint64_t refusals, made_up_ns, cgroups_swept_ns;
    size_t cgroup_sweep_at;
};

/* If not, what was compared may have come later than what was sampled. */
static bool is_still_in_place(struct tracker *tracker, const struct new_mapping *new_mapping)
{
    const struct file_site *site = &new_mapping->site;
    const struct mapping *mapping = NULL;
    const struct image *image;
    bool is_in_place;

    tracker_catch_up(tracker, monotonic_ns());
    image = table_current_image(&tracker_lock(tracker)->table, site->pid);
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

static void read_cgroup(struct upkeep *upkeep, uint32_t pid)
{
    struct world *world = &upkeep->tracker->world;
    const char *path = cgroups_read_process(pid, &upkeep->reading.text);
    SCOPED_WORLD_WRITE(upkeep->tracker);
    struct image *image = table_current_image(&world->table, pid);

    if (image && path)
        image->cgroup = cgroups_adopt(&world->cgroups, path, monotonic_ns());
}

static bool has_new_work(struct tracker *tracker)
{
    const struct world *world = tracker_lock(tracker);
    bool has_work = world->new_mappings.list.count || world->without_cgroup.pids.count;

    tracker_unlock(tracker);
    return has_work;
}

/* Applies the records, and reaches the files that they mention while the processes still live. */
static void follow_records(struct upkeep *upkeep)
{
    struct tracker *tracker = upkeep->tracker;
    _cleanup_(new_mappings_done) struct new_mappings new_mappings = {0};
    _cleanup_(array_done) struct pid_list started = {0};

    tracker->due_ns = monotonic_ns();
    tracker_catch_up(tracker, tracker->due_ns);
    if (has_new_work(tracker)) {
        SCOPED_WORLD_WRITE(tracker);

        new_mappings = tracker->world.new_mappings;
        started = tracker->world.without_cgroup;
        tracker->world.new_mappings = (struct new_mappings){0};
        tracker->world.without_cgroup = (struct pid_list){0};
    }
    array_for_each (pid, &started.pids)
        read_cgroup(upkeep, *pid);
    settle_from(tracker, &new_mappings, 0);
    array_for_each (new_mapping, &new_mappings.list)
        open_files_copy_early(binaries_holds(tracker->binaries), *new_mapping);
}

static void read_process(struct upkeep *upkeep, uint32_t pid, struct new_mappings *new_mappings)
{
    struct tracker *tracker = upkeep->tracker;
    bool needed = reconcile_is_needed(&tracker_lock(tracker)->table, pid);
    size_t settled = new_mappings->list.count;

    tracker_unlock(tracker);
    if (!needed)
        return;
    procfs_read(pid, new_mappings, &upkeep->reading);
    settle_from(tracker, new_mappings, settled);
    follow_records(upkeep);
    {
        SCOPED_WORLD_WRITE(tracker);

        reconcile_process(&tracker->world.table, &upkeep->reading);
    }
    if (tracker->world.cgroups.from_proc)
        read_cgroup(upkeep, pid);
}

static void read_processes(struct upkeep *upkeep, const struct pid_list *list)
{
    _cleanup_(new_mappings_done) struct new_mappings new_mappings = {0};

    array_for_each (pid, &list->pids) {
        if (upkeep->tracker->stopping)
            return;
        if (new_mappings.list.count > NEW_MAPPINGS_MAX / 2)
            new_mappings_done(&new_mappings);
        read_process(upkeep, *pid, &new_mappings);
    }
}

static void refresh_cgroups(struct upkeep *upkeep)
{
    struct world *world = &upkeep->tracker->world;
    uint64_t now_ns = monotonic_ns(), horizon_ns = tracker_horizon(upkeep->tracker);
    struct map found = {0};

    cgroups_walk(&world->cgroups, &found);

    SCOPED_WORLD_WRITE(upkeep->tracker);
    cgroups_merge(&world->cgroups, &found, now_ns);
    map_for_each (slot, &world->table.images)
        cgroups_confirm(&world->cgroups, ((struct image *)slot->value)->cgroup, now_ns);
    cgroups_sweep(&world->cgroups, now_ns, horizon_ns - MIN(horizon_ns, CGROUP_GRACE_NS));
    upkeep->cgroup_sweep_at = MIN(world->cgroups.by_id.count + CGROUP_SWEEP_STEP, CGROUPS_MAX);
    upkeep->cgroups_swept_ns = now_ns;
}

static void scan_all(struct upkeep *upkeep)
{
    struct tracker *tracker = upkeep->tracker;
    struct process_table *table = &tracker->world.table;
    uint64_t began_ns = monotonic_ns(), cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    _cleanup_(array_done) struct pid_list list = {0};

    refresh_cgroups(upkeep);
    procfs_list(&list);
    reconcile_list_doubted(&tracker_lock(tracker)->table, &list);
    tracker_unlock(tracker);
    read_processes(upkeep, &list);
    cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    upkeep->scan_allowed_ns = began_ns + (SCAN_REST_FACTOR + 1) * cpu_ns;
    tracker->scans++;

    SCOPED_WORLD_WRITE(tracker);
    if (table->complete_ns <= began_ns)
        table->doubt_ns = TIME_NEVER;
}

static void read_unread(struct upkeep *upkeep)
{
    struct process_table *table = &upkeep->tracker->world.table;
    _cleanup_(array_done) struct pid_list list = {0};

    {
        SCOPED_WORLD_WRITE(upkeep->tracker);

        array_for_each (pid, &table->unread)
            array_push(&list.pids, *pid);
        array_free(&table->unread);
    }
    read_processes(upkeep, &list);
}

/* Returns when there will be more of this to do. */
static uint64_t end_doubts(struct upkeep *upkeep)
{
    const struct process_table *table = &tracker_lock(upkeep->tracker)->table;
    bool all_in_doubt = table->doubt_ns != TIME_NEVER, has_unread = table->unread.count;

    tracker_unlock(upkeep->tracker);
    if (all_in_doubt && monotonic_ns() >= upkeep->scan_allowed_ns) {
        scan_all(upkeep);
        return 0;
    }
    if (has_unread) {
        read_unread(upkeep);
        return 0;
    }
    return all_in_doubt ? upkeep->scan_allowed_ns : TIME_NEVER;
}

static uint64_t next_suspect_ns(struct tracker *tracker)
{
    const struct world *world = tracker_lock(tracker);
    uint64_t due_ns = TIME_NEVER;

    array_for_each (suspect, &world->suspects)
        due_ns = MIN(due_ns, suspect->due_ns);
    tracker_unlock(tracker);
    return due_ns;
}

static bool take_due_suspect(struct tracker *tracker, uint64_t now_ns, struct suspect *ret)
{
    struct world *world = &tracker->world;
    SCOPED_WORLD_WRITE(tracker);

    array_for_each (suspect, &world->suspects) {
        if (suspect->due_ns > now_ns)
            continue;
        *ret = *suspect;
        suspect->delay_ns *= SUSPECT_DELAY_FACTOR;
        suspect->due_ns = now_ns + suspect->delay_ns;
        if (suspect->delay_ns > SUSPECT_DELAY_MAX_NS)
            *suspect = world->suspects.items[--world->suspects.count];
        return true;
    }
    return false;
}

static void look_at_suspect(struct upkeep *upkeep, const struct suspect *suspect)
{
    struct tracker *tracker = upkeep->tracker;

    procfs_read(suspect->pid, NULL, &upkeep->reading);
    tracker_catch_up(tracker, monotonic_ns());

    SCOPED_WORLD_WRITE(tracker);
    world_apply_moves(&tracker->world, suspect, &upkeep->reading);
}

/* Returns when there will be more of this to do. */
static uint64_t look_at_suspects(struct upkeep *upkeep)
{
    uint64_t now_ns = monotonic_ns(), due_ns = next_suspect_ns(upkeep->tracker);
    struct suspect suspect;

    if (due_ns > now_ns)
        return due_ns;
    while (take_due_suspect(upkeep->tracker, now_ns, &suspect))
        look_at_suspect(upkeep, &suspect);
    return 0;
}

static uint64_t process_end(void *context, uint32_t pid)
{
    const struct image *image = table_current_image(&tracker_lock(context)->table, pid);
    uint64_t ended_ns = image ? image->life.exited_ns : 0;

    tracker_unlock(context);
    return ended_ns;
}

/* Returns whether the workers should catch up. */
static bool sweep(struct upkeep *upkeep, uint64_t horizon_ns, uint64_t now_ns)
{
    const struct world *world = tracker_lock(upkeep->tracker);
    size_t garbage = world->table.garbage, entries = world->table.task_count;
    bool many_cgroups = world->cgroups.by_id.count >= upkeep->cgroup_sweep_at;
    bool worthwhile = garbage > MAX(GARBAGE_MAX / 4, entries / 8);

    tracker_unlock(upkeep->tracker);
    if (many_cgroups && now_ns >= upkeep->cgroups_swept_ns + CGROUP_SWEEP_REST_NS)
        refresh_cgroups(upkeep);
    if (!garbage || now_ns < upkeep->swept_ns + (worthwhile ? TIDY_IDLE_NS : SWEEP_LAZY_NS))
        return false;
    upkeep->swept_ns = now_ns;

    SCOPED_WORLD_WRITE(upkeep->tracker);
    table_sweep(&upkeep->tracker->world.table, horizon_ns);
    return world->table.garbage > GARBAGE_MAX;
}

static void make_up_for_refusals(struct upkeep *upkeep, uint64_t now_ns)
{
    uint64_t refusals = tracker_lock(upkeep->tracker)->table.pool.refusals;

    tracker_unlock(upkeep->tracker);
    if (refusals == upkeep->refusals ||
        (upkeep->made_up_ns && now_ns < upkeep->made_up_ns + MAKE_UP_NS))
        return;
    upkeep->refusals = refusals;
    upkeep->made_up_ns = now_ns;
    upkeep->tracker->wants_scan = true;
}

static void tidy(struct upkeep *upkeep, uint64_t now_ns)
{
    struct tracker *tracker = upkeep->tracker;
    uint64_t horizon_ns = tracker_horizon(tracker);
    bool awaits_workers =
        open_files_expire(binaries_holds(tracker->binaries), horizon_ns, process_end, tracker);
    bool clock_changed = host_watch_clock_changed(&tracker->host);

    /* Sleeping takes all CPUs but one offline, and tells nobody. */
    if (clock_changed)
        tracker_check_cpus(tracker);
    if (sweep(upkeep, horizon_ns, now_ns) || awaits_workers || clock_changed)
        tracker_wake_readers(tracker);
    make_up_for_refusals(upkeep, now_ns);
    upkeep->tidied_ns = now_ns;
    upkeep->tidy_due_ns = now_ns + (awaits_workers ? TIDY_BUSY_NS : TIDY_IDLE_NS);
}

/* An exit may let a costly hold go. Nothing else is worth a wake-up of its own. */
static void hasten_tidying(struct upkeep *upkeep)
{
    uint64_t soon_ns = upkeep->tidied_ns + TIDY_BUSY_NS;

    if (binaries_holds(upkeep->tracker->binaries)->has_costly ||
        monotonic_ns() >= upkeep->tidied_ns + TIDY_IDLE_NS / 2)
        upkeep->tidy_due_ns = MIN(upkeep->tidy_due_ns, soon_ns);
}

/* Returns whether records arrived. */
static bool await_work(struct upkeep *upkeep, uint64_t deadline_ns)
{
    struct tracker *tracker = upkeep->tracker;
    struct epoll_event events[64];
    uint64_t now_ns = monotonic_ns();
    bool has_records = false;
    int count;

    tracker->due_ns = MAX(deadline_ns, now_ns);
    count = epoll_wait(tracker->epoll_fd, events, ARRAY_SIZE(events),
                       deadline_ns > now_ns ? (int)((deadline_ns - now_ns) / NS_PER_MS + 1) : 0);
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd == tracker->doorbell)
            doorbell_clear(tracker->doorbell);
        else if (events[i].data.fd == tracker->host.clock_fd)
            upkeep->tidy_due_ns = 0;
        else
            has_records = true;
    }
    return has_records;
}

void *upkeep_run(void *tracker)
{
    struct upkeep upkeep = {.tracker = tracker};
    uint64_t due_ns = 0;

    while (!upkeep.tracker->stopping) {
        bool had_records = await_work(&upkeep, MIN(due_ns, upkeep.tidy_due_ns));
        uint64_t suspects_ns;

        follow_records(&upkeep);
        due_ns = end_doubts(&upkeep);
        suspects_ns = look_at_suspects(&upkeep);
        due_ns = MIN(due_ns, suspects_ns);
        if (had_records)
            hasten_tidying(&upkeep);
        if (monotonic_ns() >= upkeep.tidy_due_ns)
            tidy(&upkeep, monotonic_ns());
        if (had_records)
            (void)poll(NULL, 0, PAUSE_MS);
    }
    process_reading_done(&upkeep.reading);
    return NULL;
}
