#include "processes/tracker_private.h"

#include "base/error.h"
#include "base/file.h"
#include "base/thread.h"

#include <sys/epoll.h>

DEFINE_CLEANUP(struct tracker *, tracker_free)

static void init_locks(struct tracker *tracker)
{
    pthread_rwlockattr_t attributes;

    /* Among hundreds of workers, one or another always reads. */
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&tracker->world_lock, &attributes);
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

    tracker->epoll_fd = tracker->doorbell = tracker->world.cgroups.root_fd = -1;
    init_locks(tracker);
    r = open_sources(tracker);
    if (r < 0)
        return r;
    /* The events come first and /proc second, so that nothing falls between them. */
    tracker->due_ns = tracker->caught_up_ns = monotonic_ns();
    side_band_take(&tracker->band, tracker->caught_up_ns);
    table_init(&tracker->world.table, tracker->caught_up_ns);
    cgroups_init(&tracker->world.cgroups, tracker->band.has_cgroups);
    tracker->world.names = names;
    r = binaries_new(disk_manager, &tracker->world_lock, &tracker->binaries);
    if (r >= 0)
        r = thread_start(&tracker->thread, "tracker", upkeep_run, tracker);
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
    world_done(&tracker->world);
    binaries_free(tracker->binaries);
    side_band_close(&tracker->band);
    host_watch_done(&tracker->host);
    close_fd(&tracker->epoll_fd);
    close_fd(&tracker->doorbell);
    array_free(&tracker->readers);
    free(tracker);
}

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

void tracker_wake_readers(struct tracker *tracker)
{
    SCOPED_LOCK(&tracker->readers_lock);

    array_for_each (reader, &tracker->readers)
        doorbell_ring((*reader)->doorbell);
}

uint64_t tracker_horizon(struct tracker *tracker)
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
    SCOPED_WORLD_WRITE(tracker);

    /* After a hole, a record may be about a program that we never heard of. */
    array_for_each (entry, &band->entries)
        if (entry->time_ns < missing_since_ns)
            world_apply(&tracker->world, (const void *)(band->records.data + entry->offset),
                        entry->time_ns);
    if (missing_since_ns == TIME_NEVER)
        return;
    table_lose(&tracker->world.table, missing_since_ns, monotonic_ns());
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

const struct world *tracker_lock(struct tracker *tracker)
{
    pthread_rwlock_rdlock(&tracker->world_lock);
    return &tracker->world;
}

void tracker_unlock(struct tracker *tracker)
{
    pthread_rwlock_unlock(&tracker->world_lock);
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
    const struct world *world = tracker_lock(tracker);
    struct tracker_status status = {
        .processes = world->table.image_count,
        .mappings = world->table.pool.count,
        .ring_bytes = side_band_ring_bytes(&tracker->band),
        .lost = tracker->band.lost,
        .scans = tracker->scans,
        .due_ns = tracker->due_ns,
    };

    tracker_unlock(tracker);
    return status;
}
