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

int keeper_claim_store(struct keeper *keeper)
{
    _cleanup_free_ char *path = xasprintf("%s/" LOCK_NAME, keeper->store);
    _cleanup_close_ int fd = -1;
    int r;

    if (is_file_at(keeper->lock_fd, path))
        return 0;
    r = make_directories_at(AT_FDCWD, keeper->store, STORE_DIRECTORY_MODE);
    if (r < 0)
        return r;
    fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, LOCK_MODE);
    if (fd < 0) {
        r = -errno;
        return fail(
            r, "cannot write to the store %s: %s; run as its owner, or name another with --store",
            keeper->store, strerror(-r));
    }
    /* A POSIX lock ends with us; any other would live on in a child that has not exec'd yet. */
    r = fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK});
    if (r < 0 && (errno == EAGAIN || errno == EACCES))
        return fail(
            -EBUSY,
            "another perfcompd is using the store %s; stop it, or name another with --store",
            keeper->store);
    if (r < 0)
        return fail_errno("cannot lock %s", path);
    close_fd(&keeper->lock_fd);
    keeper->lock_fd = take_fd(&fd);
    return 0;
}

void keeper_apply_limits(struct keeper *keeper)
{
    uint64_t percent = keeper->disk_bytes / 100;

    keeper->limits = keeper->configured;
    if (keeper->limits.max_size == KEEPER_LIMIT_DEFAULT && keeper->disk_bytes)
        keeper->limits.max_size = percent * DEFAULT_MAX_SIZE_PERCENT;
    if (keeper->limits.keep_free == KEEPER_LIMIT_DEFAULT)
        keeper->limits.keep_free = MIN(percent * DEFAULT_KEEP_FREE_PERCENT, DEFAULT_KEEP_FREE_MAX);
}

void keeper_measure_disk(struct keeper *keeper)
{
    struct statvfs disk;

    if (statvfs(keeper->store, &disk) < 0)
        return;
    SCOPED_LOCK(&keeper->state);
    keeper->disk_bytes = (uint64_t)disk.f_blocks * disk.f_frsize;
    /* Some file systems, such as ramfs, have no size. */
    keeper->free_bytes = disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize : INT64_MAX;
    keeper_apply_limits(keeper);
}

void keeper_release_room(struct keeper *keeper)
{
    keeper->held_bytes = MIN(keeper->held_bytes, keeper_footprint(keeper));
}

int keeper_list_shelf(struct keeper *keeper, struct shelf *shelf)
{
    struct shelf_listing listing;
    int r = shelf_list(shelf, &listing);

    if (r < 0)
        return r;
    SCOPED_LOCK(&keeper->state);
    bool has_fewer = listing.segments.list.count < shelf->segments.list.count;

    keeper->has_garbage |= has_fewer;
    shelf_adopt(shelf, &listing);
    if (has_fewer)
        keeper_release_room(keeper);
    return 0;
}

/* By how much free space falls short of keep-free, once open segments have what they set aside. */
static uint64_t missing_bytes(const struct keeper *keeper, uint64_t extra)
{
    uint64_t wanted = MIN(keeper->limits.keep_free, INT64_MAX) + extra;

    array_for_each (shelf, &keeper->shelves) {
        uint64_t used = (*shelf)->has_open ? retention_footprint((*shelf)->open.bytes) : 0;

        wanted += (*shelf)->open_footprint - MIN(used, (*shelf)->open_footprint);
    }
    return wanted - MIN(wanted, keeper->free_bytes);
}

bool keeper_has_room(struct keeper *keeper, const struct shelf *shelf)
{
    uint64_t keep_size = shelf->retention.keep_size, footprint = keeper_footprint(keeper);

    if ((keep_size && shelf->footprint + shelf->open_footprint > keep_size) ||
        footprint > keeper->limits.max_size)
        return false;
    if (!missing_bytes(keeper, 0))
        keeper->held_bytes = MAX(keeper->held_bytes, footprint);
    return footprint <= keeper->held_bytes;
}

static uint64_t pinned_from(const struct keeper *keeper, const struct shelf *shelf)
{
    uint64_t sequence = UINT64_MAX, now_ns = monotonic_ns();

    array_for_each (pin, &keeper->pins)
        if (now_ns < (*pin)->deadline_ns && streq((*pin)->session, shelf->session))
            sequence = MIN(sequence, (*pin)->from_sequence);
    return sequence;
}

struct doomed_shelves {
    ARRAY(struct shelf *) list;
};

/* In one step under `state`, so that no pin comes between deciding and marking. */
static struct retention_outcome doom(struct keeper *keeper, uint64_t extra,
                                     struct doomed_shelves *doomed)
{
    struct retention_facts facts = {.now = instant_now(), .boots = &keeper->boots};
    SCOPED_LOCK(&keeper->state);
    _cleanup_free_ struct retention_shelf *views = xcalloc(keeper->shelves.count, sizeof(*views));
    struct retention_outcome outcome;

    facts.max_size = keeper->limits.max_size;
    facts.other_bytes = keeper_counted_symbol_bytes(keeper) + keeper->incident_bytes;
    facts.extra_bytes = extra;
    facts.held_bytes = keeper->held_bytes;
    facts.missing_bytes = missing_bytes(keeper, extra);
    for (size_t i = 0; i < keeper->shelves.count; i++) {
        const struct shelf *shelf = keeper->shelves.items[i];

        views[i] = (struct retention_shelf){
            .segments = shelf->segments.list.items,
            .count = shelf->segments.list.count,
            .open_footprint = shelf->open_footprint,
            .retention = shelf->retention,
            .pinned_from = pinned_from(keeper, shelf),
            .is_recording = shelf->has_series,
        };
    }
    outcome = retention_decide(&facts, views, keeper->shelves.count);
    /* Room that is freed on a short disk stays ours; on any other it goes back to the host. */
    if (!facts.missing_bytes)
        keeper->held_bytes =
            MAX(keeper->held_bytes, keeper_footprint(keeper)) - outcome.freed_bytes;
    for (size_t i = 0; i < keeper->shelves.count; i++) {
        struct shelf *shelf = keeper->shelves.items[i];

        shelf->n_doomed = views[i].n_expired;
        shelf->doomed_by = views[i].expired_by;
        if (shelf->n_doomed)
            array_push(&doomed->list, shelf);
    }
    return outcome;
}

static void note_doomed(struct keeper *keeper, const struct shelf *shelf)
{
    size_t at = shelf->doomed_by.by_time;

    /* All that went early before these would have expired by now. */
    if (at)
        keeper_forget_trims(keeper, shelf->session, false);
    for (enum size_limit limit = LIMIT_KEEP_SIZE; limit < N_SIZE_LIMITS; limit++) {
        struct trim trim = {.limit = limit, .deleted_wall_ns = wall_ns()};

        for (; trim.files < shelf->doomed_by.by_size[limit]; trim.files++) {
            const struct kept_segment *segment = &shelf->segments.list.items[at++];

            trim.bytes += segment->bytes;
            trim.end_wall_ns = span_wall_end(&segment->span) ?: trim.end_wall_ns;
        }
        text_copy(trim.session, sizeof(trim.session), shelf->session);
        if (trim.files)
            keeper_add_trim(keeper, &trim);
    }
}

int keeper_delete_doomed(struct keeper *keeper, struct shelf *shelf)
{
    int r = shelf_unlink_doomed(shelf);

    SCOPED_LOCK(&keeper->state);
    if (r >= 0)
        note_doomed(keeper, shelf);
    shelf_drop_doomed(shelf);
    keeper->has_garbage = true;
    keeper->must_list |= r < 0;
    return r;
}

static int explain(struct keeper *keeper, const struct retention_outcome *outcome)
{
    SCOPED_LOCK(&keeper->state);

    if (outcome->lacks_free_space)
        return fail(-ENOSPC,
                    "the disk is full: %s has %s free, and keep-free is %s; free some space, or "
                    "lower keep-free",
                    keeper->store, format_size(keeper->free_bytes).text,
                    format_size(keeper->limits.keep_free).text);
    if (outcome->exceeds_max_size)
        return fail(
            -ENOSPC,
            "the store is full: max-size is %s, and symbols and incidents take %s; raise max-size",
            format_size(keeper->limits.max_size).text,
            format_size(keeper->symbol_bytes + keeper->incident_bytes).text);
    return 0;
}

int keeper_enforce(struct keeper *keeper, uint64_t extra, uint64_t *ret_next_expiry_ns)
{
    _cleanup_(array_done) struct doomed_shelves doomed = {0};
    struct retention_outcome outcome;
    int r = 0;

    keeper_measure_disk(keeper);
    outcome = doom(keeper, extra, &doomed);
    array_for_each (shelf, &doomed.list)
        r = keeper_delete_doomed(keeper, *shelf) ?: r;
    if (doomed.list.count) {
        /* A file that will not go is tried again later, and is no reason to stop recording. */
        keeper_report(&keeper->deletion_result, r);
        keeper_measure_disk(keeper);
    }
    if (ret_next_expiry_ns)
        *ret_next_expiry_ns = outcome.next_expiry_ns;
    return explain(keeper, &outcome);
}

int keeper_make_room(struct keeper *keeper, uint64_t bytes)
{
    SCOPED_LOCK(&keeper->disk);
    return keeper_enforce(keeper, retention_footprint(bytes), NULL);
}
