/* Keeping the store within its limits. Writers make their own room, before they write. */
#include "base/file.h"
#include "base/text.h"
#include "disk/state.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#define DEFAULT_MAX_SIZE_PERCENT 10
#define DEFAULT_KEEP_FREE_PERCENT 5
#define DEFAULT_KEEP_FREE_MAX (2 * GiB)

/* Not the folder itself, which any reader could lock. */
#define LOCK_NAME "lock"
#define LOCK_MODE 0600

static bool is_file_at(int fd, const char *path)
{
    struct stat held, named;

    return fd >= 0 && fstat(fd, &held) == 0 && stat(path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

int disk_manager_claim_store(struct disk_manager *disk_manager)
{
    _cleanup_free_ char *path = xasprintf("%s/" LOCK_NAME, disk_manager->store);
    _cleanup_close_ int fd = -1;
    int r;

    if (is_file_at(disk_manager->lock_fd, path))
        return 0;
    r = make_directories_at(AT_FDCWD, disk_manager->store, STORE_DIRECTORY_MODE);
    if (r < 0)
        return r;
    fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, LOCK_MODE);
    if (fd < 0) {
        r = -errno;
        return fail(
            r, "cannot write to the store %s: %s; run as its owner, or name another with --store",
            disk_manager->store, strerror(-r));
    }
    /* A POSIX lock ends with us; any other would live on in a child that has not exec'd yet. */
    r = fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK});
    if (r < 0 && (errno == EAGAIN || errno == EACCES))
        return fail(
            -EBUSY,
            "another perfcompd is using the store %s; stop it, or name another with --store",
            disk_manager->store);
    if (r < 0)
        return fail_errno("cannot lock %s", path);
    close_fd(&disk_manager->lock_fd);
    disk_manager->lock_fd = take_fd(&fd);
    return 0;
}

void disk_manager_apply_limits(struct disk_manager *disk_manager)
{
    uint64_t percent = disk_manager->disk_bytes / 100;

    disk_manager->limits = disk_manager->configured;
    if (disk_manager->limits.max_size == DISK_MANAGER_LIMIT_DEFAULT && disk_manager->disk_bytes)
        disk_manager->limits.max_size = percent * DEFAULT_MAX_SIZE_PERCENT;
    if (disk_manager->limits.keep_free == DISK_MANAGER_LIMIT_DEFAULT)
        disk_manager->limits.keep_free =
            MIN(percent * DEFAULT_KEEP_FREE_PERCENT, DEFAULT_KEEP_FREE_MAX);
}

void disk_manager_measure_disk(struct disk_manager *disk_manager)
{
    struct statvfs disk;

    if (statvfs(disk_manager->store, &disk) < 0)
        return;
    SCOPED_LOCK(&disk_manager->state);
    disk_manager->disk_bytes = (uint64_t)disk.f_blocks * disk.f_frsize;
    /* Some file systems, such as ramfs, have no size. */
    disk_manager->free_bytes = disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize : INT64_MAX;
    disk_manager_apply_limits(disk_manager);
}

void disk_manager_release_room(struct disk_manager *disk_manager)
{
    disk_manager->held_bytes = MIN(disk_manager->held_bytes, disk_manager_footprint(disk_manager));
}

int disk_manager_list_session_dir(struct disk_manager *disk_manager,
                                  struct session_dir *session_dir)
{
    struct session_dir_listing listing;
    int r = session_dir_list(session_dir, &listing);

    if (r < 0)
        return r;
    SCOPED_LOCK(&disk_manager->state);
    bool has_fewer = listing.segments.list.count < session_dir->segments.list.count;

    disk_manager->has_garbage |= has_fewer;
    session_dir_adopt(session_dir, &listing);
    if (has_fewer)
        disk_manager_release_room(disk_manager);
    return 0;
}

/* By how much free space falls short of keep-free, once open segments have what they set aside. */
static uint64_t missing_bytes(const struct disk_manager *disk_manager, uint64_t extra)
{
    uint64_t wanted = MIN(disk_manager->limits.keep_free, INT64_MAX) + extra;

    array_for_each (session_dir, &disk_manager->session_dirs) {
        uint64_t used =
            (*session_dir)->has_open ? retention_footprint((*session_dir)->open.bytes) : 0;

        wanted += (*session_dir)->open_footprint - MIN(used, (*session_dir)->open_footprint);
    }
    return wanted - MIN(wanted, disk_manager->free_bytes);
}

bool disk_manager_has_room(struct disk_manager *disk_manager, const struct session_dir *session_dir)
{
    uint64_t keep_size = session_dir->retention.keep_size,
             footprint = disk_manager_footprint(disk_manager);

    if ((keep_size && session_dir->footprint + session_dir->open_footprint > keep_size) ||
        footprint > disk_manager->limits.max_size)
        return false;
    if (!missing_bytes(disk_manager, 0))
        disk_manager->held_bytes = MAX(disk_manager->held_bytes, footprint);
    return footprint <= disk_manager->held_bytes;
}

static uint64_t pinned_from(const struct disk_manager *disk_manager,
                            const struct session_dir *session_dir)
{
    uint64_t sequence = UINT64_MAX, now_ns = monotonic_ns();

    array_for_each (pin, &disk_manager->pins)
        if (now_ns < (*pin)->deadline_ns && streq((*pin)->session, session_dir->session))
            sequence = MIN(sequence, (*pin)->from_sequence);
    return sequence;
}

struct expiring_session_dirs {
    ARRAY(struct session_dir *) list;
};

/* In one step under `state`, so that no pin comes between deciding and marking. */
static struct retention_outcome doom(struct disk_manager *disk_manager, uint64_t extra,
                                     struct expiring_session_dirs *expiring)
{
    struct retention_facts facts = {.now = instant_now(), .boots = &disk_manager->boots};
    SCOPED_LOCK(&disk_manager->state);
    _cleanup_free_ struct retention_session_dir *views =
        xcalloc(disk_manager->session_dirs.count, sizeof(*views));
    struct retention_outcome outcome;

    facts.max_size = disk_manager->limits.max_size;
    facts.other_bytes =
        disk_manager_counted_symbol_bytes(disk_manager) + disk_manager->incident_bytes;
    facts.extra_bytes = extra;
    facts.held_bytes = disk_manager->held_bytes;
    facts.missing_bytes = missing_bytes(disk_manager, extra);
    for (size_t i = 0; i < disk_manager->session_dirs.count; i++) {
        const struct session_dir *session_dir = disk_manager->session_dirs.items[i];

        views[i] = (struct retention_session_dir){
            .segments = session_dir->segments.list.items,
            .count = session_dir->segments.list.count,
            .open_footprint = session_dir->open_footprint,
            .retention = session_dir->retention,
            .pinned_from = pinned_from(disk_manager, session_dir),
            .is_recording = session_dir->has_segment_sink,
        };
    }
    outcome = retention_decide(&facts, views, disk_manager->session_dirs.count);
    /* Room that is freed on a short disk stays ours; on any other it goes back to the host. */
    if (!facts.missing_bytes)
        disk_manager->held_bytes =
            MAX(disk_manager->held_bytes, disk_manager_footprint(disk_manager)) -
            outcome.freed_bytes;
    for (size_t i = 0; i < disk_manager->session_dirs.count; i++) {
        struct session_dir *session_dir = disk_manager->session_dirs.items[i];

        session_dir->n_expiring = views[i].n_expired;
        session_dir->expiring_by = views[i].expired_by;
        if (session_dir->n_expiring)
            array_push(&expiring->list, session_dir);
    }
    return outcome;
}

static void note_expiring(struct disk_manager *disk_manager, const struct session_dir *session_dir)
{
    size_t at = session_dir->expiring_by.by_time;

    /* All that went early before these would have expired by now. */
    if (at)
        disk_manager_forget_trims(disk_manager, session_dir->session, false);
    for (enum size_limit limit = LIMIT_KEEP_SIZE; limit < N_SIZE_LIMITS; limit++) {
        struct trim trim = {.limit = limit, .deleted_wall_ns = wall_ns()};

        for (; trim.files < session_dir->expiring_by.by_size[limit]; trim.files++) {
            const struct kept_segment *segment = &session_dir->segments.list.items[at++];

            trim.bytes += segment->bytes;
            trim.end_wall_ns = span_wall_end(&segment->span) ?: trim.end_wall_ns;
        }
        text_copy(trim.session, sizeof(trim.session), session_dir->session);
        if (trim.files)
            disk_manager_add_trim(disk_manager, &trim);
    }
}

int disk_manager_delete_expiring(struct disk_manager *disk_manager, struct session_dir *session_dir)
{
    int r = session_dir_unlink_expiring(session_dir);

    SCOPED_LOCK(&disk_manager->state);
    if (r >= 0)
        note_expiring(disk_manager, session_dir);
    session_dir_drop_expiring(session_dir);
    disk_manager->has_garbage = true;
    disk_manager->must_list |= r < 0;
    return r;
}

static int explain(struct disk_manager *disk_manager, const struct retention_outcome *outcome)
{
    SCOPED_LOCK(&disk_manager->state);

    if (outcome->lacks_free_space)
        return fail(-ENOSPC,
                    "the disk is full: %s has %s free, and keep-free is %s; free some space, or "
                    "lower keep-free",
                    disk_manager->store, format_size(disk_manager->free_bytes).text,
                    format_size(disk_manager->limits.keep_free).text);
    if (outcome->exceeds_max_size)
        return fail(
            -ENOSPC,
            "the store is full: max-size is %s, and symbols and incidents take %s; raise max-size",
            format_size(disk_manager->limits.max_size).text,
            format_size(disk_manager->symbol_bytes + disk_manager->incident_bytes).text);
    return 0;
}

int disk_manager_enforce(struct disk_manager *disk_manager, uint64_t extra,
                         uint64_t *ret_next_expiry_ns)
{
    _cleanup_(array_done) struct expiring_session_dirs expiring = {0};
    struct retention_outcome outcome;
    int r = 0;

    disk_manager_measure_disk(disk_manager);
    outcome = doom(disk_manager, extra, &expiring);
    array_for_each (session_dir, &expiring.list)
        r = disk_manager_delete_expiring(disk_manager, *session_dir) ?: r;
    if (expiring.list.count) {
        /* A file that will not go is tried again later, and is no reason to stop recording. */
        disk_manager_report(&disk_manager->deletion_result, r);
        disk_manager_measure_disk(disk_manager);
    }
    if (ret_next_expiry_ns)
        *ret_next_expiry_ns = outcome.next_expiry_ns;
    return explain(disk_manager, &outcome);
}

int disk_manager_make_room(struct disk_manager *disk_manager, uint64_t bytes)
{
    SCOPED_LOCK(&disk_manager->disk);
    return disk_manager_enforce(disk_manager, retention_footprint(bytes), NULL);
}
