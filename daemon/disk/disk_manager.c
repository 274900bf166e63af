/*
 * Writers make their own room before they write. The thread does what no writer waits for: it lists
 * the store again, repairs segments, expires by time, and collects symbols.
 *
 * There are two locks, taken in this order:
 *
 * `files_lock` is held while files are made, renamed or deleted, and so may be held for long.
 * `state_lock` is never held over I/O, so that the control thread can always take it.
 *
 * Changing a session dir's segments or its open file's name, or freeing a session dir, takes both;
 * reading those takes either. All else in a session dir takes `state_lock`.
 */
#include "disk/disk_manager.h"

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/work_queue.h"
#include "disk/needed_symbols.h"
#include "disk/packing.h"
#include "store/catalog.h"
#include "store/segment_name.h"
#include "symbols/collector.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* A crash makes old data last longer by up to this. */
#define BOOTS_SAVE_PERIOD_NS NS_PER_HOUR

/* With nothing to wake it, the disk manager looks at the store this often. */
#define IDLE_PERIOD_NS NS_PER_MIN
#define REPAIR_RETRY_NS (5 * NS_PER_SEC)

/* A task rests this many times as long as it last took the CPU. */
#define LISTING_REST 1000
#define REPAIRING_REST 100
#define COLLECTING_REST 10000
#define COLLECTING_REST_WHEN_FULL 50

#define COLLECTING_PASSES_MAX 8

/* File times come from a coarser clock than ours. */
#define FILE_TIME_SLACK_US 25000

#define INCIDENTS_PERIOD_MIN_NS NS_PER_SEC
#define INCIDENTS_PERIOD_MAX_NS NS_PER_HOUR

/* Not the folder itself, which any reader could lock. */
#define LOCK_NAME "lock"
#define LOCK_MODE 0600

struct disk_manager_pin {
    struct disk_manager *disk;
    char *session;
    uint64_t from_sequence[STREAM_COUNT], deadline_ns;
};

/* Keeps a task's share of a CPU small, however large the store. */
struct paced_task {
    uint64_t last_ns, cost_ns;
    int result;
};

struct disk_manager {
    char *store;
    struct trim_log *trims;
    struct work_queue *thread; /* it only ticks; NULL while the store is loaded */
    atomic_bool is_closing, has_packer;
    int packing_doorbell;

    /* The disk manager's thread alone. */
    struct paced_task listing, repairing, collecting;
    uint64_t save_boots_ns;
    int boots_result;

    pthread_mutex_t files_lock;
    int lock_fd;
    int deletion_result;

    pthread_mutex_t state_lock; /* guards the rest */
    bool must_list, must_collect;
    bool has_garbage;       /* something has gone since symbols were last collected */
    bool holds_estimate;    /* space.held_bytes covers symbols that are yet to be measured */
    uint64_t symbol_growth; /* all that savers have reported */
    struct store_space space;
    struct boots boots;
    struct incident_quota incident_quota;
    uint64_t expire_incidents_ns;     /* monotonic */
    ARRAY(struct session_dir *) dirs; /* a session's come together, by stream */
    ARRAY(struct disk_manager_pin *) pins;
};

/* One daemon to a store. */

static bool is_file_at(int fd, const char *path)
{
    struct stat held, named;

    return fd >= 0 && fstat(fd, &held) == 0 && stat(path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

/* Makes the store and locks it, unless it still is locked: people may delete it at any time.
 * -EBUSY if another daemon has it. */
static int lock_store(struct disk_manager *disk)
{
    const char *store = disk->store;
    _cleanup_free_ char *path = xasprintf("%s/" LOCK_NAME, store);
    _cleanup_close_ int fd = -1;
    int r;

    if (is_file_at(disk->lock_fd, path))
        return 0;
    r = make_directories_at(AT_FDCWD, store, STORE_DIRECTORY_MODE);
    if (r < 0)
        return r;
    fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, LOCK_MODE);
    if (fd < 0) {
        r = -errno;
        return fail(
            r, "cannot write to the store %s: %s; run as its owner, or name another with --store",
            store, strerror(-r));
    }
    /* A POSIX lock ends with us; any other would live on in a child that has not exec'd yet. */
    r = fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK});
    if (r < 0 && (errno == EAGAIN || errno == EACCES))
        return fail(
            -EBUSY,
            "another perfcompd is using the store %s; stop it, or name another with --store",
            store);
    if (r < 0)
        return fail_errno("cannot lock %s", path);
    close_fd(&disk->lock_fd);
    disk->lock_fd = take_fd(&fd);
    return 0;
}

/* Bookkeeping, with `state_lock` held. */

static struct session_dir *find_dir(const struct disk_manager *disk, const char *session,
                                    enum stream_kind stream)
{
    array_for_each (dir, &disk->dirs)
        if ((*dir)->stream == stream && streq((*dir)->session, session))
            return *dir;
    return NULL;
}

static void add_session(struct disk_manager *disk, const char *session)
{
    if (find_dir(disk, session, STREAM_CPU))
        return;
    for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++)
        array_push(&disk->dirs, session_dir_new(disk->store, session, stream));
}

/*
 * The limits of a session's waits, with the keep-size of both streams together. The session may
 * since have run without waits, and with other limits.
 */
static struct retention wait_retention(const struct disk_manager *disk, const char *session)
{
    struct retention own = find_dir(disk, session, STREAM_WAITS)->retention;
    struct retention cpu = find_dir(disk, session, STREAM_CPU)->retention;

    if (own.keep_size == retention_size_with_waits(cpu.keep_size))
        cpu.keep_size = own.keep_size;
    return cpu.keep_size || cpu.keep_time_ns ? cpu : own;
}

static bool exceeds_shared_size(const struct disk_manager *disk, const char *session)
{
    uint64_t keep_size = wait_retention(disk, session).keep_size, total = 0;

    for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
        const struct session_dir *dir = find_dir(disk, session, stream);

        total += dir->footprint + dir->open_footprint;
    }
    return keep_size && total > keep_size;
}

static void wake_thread(struct disk_manager *disk)
{
    if (disk->thread)
        work_queue_wake(disk->thread);
}

static uint64_t store_footprint(const struct disk_manager *disk)
{
    uint64_t total = space_other_bytes(&disk->space);

    array_for_each (dir, &disk->dirs)
        total += (*dir)->footprint + (*dir)->open_footprint;
    return total;
}

/* After people have deleted data, that room is the host's again. */
static void release_held_bytes(struct disk_manager *disk)
{
    disk->space.held_bytes = MIN(disk->space.held_bytes, store_footprint(disk));
}

/* By how much free space falls short of keep-free, once open segments have what they set aside. */
static uint64_t missing_bytes(const struct disk_manager *disk, uint64_t extra)
{
    uint64_t wanted = MIN(disk->space.limits.keep_free, INT64_MAX) + extra;

    array_for_each (dir, &disk->dirs) {
        uint64_t used = (*dir)->has_open ? retention_footprint((*dir)->open.bytes) : 0;

        wanted += (*dir)->open_footprint - MIN(used, (*dir)->open_footprint);
    }
    return wanted - MIN(wanted, disk->space.free_bytes);
}

/* False if the disk is short, and then the store holds no more than it did. */
static bool hold_footprint(struct disk_manager *disk)
{
    if (missing_bytes(disk, 0))
        return false;
    disk->space.held_bytes = MAX(disk->space.held_bytes, store_footprint(disk));
    return true;
}

/* If so, by the last figures, the store holds that room from then on. */
static bool is_within_limits(struct disk_manager *disk, const struct session_dir *dir)
{
    uint64_t keep_size = dir->retention.keep_size, footprint = store_footprint(disk);

    if ((keep_size && dir->footprint + dir->open_footprint > keep_size) ||
        exceeds_shared_size(disk, dir->session) || footprint > disk->space.limits.max_size)
        return false;
    return hold_footprint(disk) || footprint <= disk->space.held_bytes;
}

static uint64_t pinned_from(const struct disk_manager *disk, const struct session_dir *dir)
{
    uint64_t sequence = UINT64_MAX, now_ns = monotonic_ns();

    array_for_each (pin, &disk->pins)
        if (now_ns < (*pin)->deadline_ns && streq((*pin)->session, dir->session))
            sequence = MIN(sequence, (*pin)->from_sequence[dir->stream]);
    return sequence;
}

static void note_expiring(struct disk_manager *disk, const struct session_dir *dir)
{
    size_t at = dir->expiring_by.by_time;

    /* All that went early before these would have expired by now. */
    if (at)
        trim_log_forget(disk->trims, dir->session, false);
    for (enum size_limit limit = LIMIT_KEEP_SIZE; limit < N_SIZE_LIMITS; limit++) {
        struct trim trim = {.limit = limit, .deleted_wall_ns = wall_ns()};

        for (; trim.files < dir->expiring_by.by_size[limit]; trim.files++) {
            const struct kept_segment *segment = &dir->segments.list.items[at++];

            trim.bytes += segment->bytes;
            trim.end_wall_ns = span_wall_end(&segment->span) ?: trim.end_wall_ns;
        }
        text_copy(trim.session, sizeof(trim.session), dir->session);
        if (trim.files)
            trim_log_add(disk->trims, &trim);
    }
}

/* Listing, repairing and expiring. Static functions that take no `files_lock` need it held. */

void disk_manager_measure_disk(struct disk_manager *disk)
{
    struct statvfs status;

    if (statvfs(disk->store, &status) < 0)
        return;
    SCOPED_LOCK(&disk->state_lock);
    disk->space.disk_bytes = (uint64_t)status.f_blocks * status.f_frsize;
    /* Some file systems, such as ramfs, have no size. */
    disk->space.free_bytes =
        status.f_blocks ? (uint64_t)status.f_bavail * status.f_frsize : INT64_MAX;
    space_apply_limits(&disk->space);
}

static int list_dir(struct disk_manager *disk, struct session_dir *dir)
{
    struct session_dir_listing listing;
    int r = session_dir_list(dir, &listing);

    if (r < 0)
        return r;
    SCOPED_LOCK(&disk->state_lock);
    bool has_fewer = listing.segments.list.count < dir->segments.list.count;

    disk->has_garbage |= has_fewer;
    session_dir_adopt(dir, &listing);
    if (has_fewer)
        release_held_bytes(disk);
    return 0;
}

static void measure_incidents(struct disk_manager *disk)
{
    uint64_t footprint = incident_dir_footprint(disk->store);

    SCOPED_LOCK(&disk->state_lock);
    disk->has_garbage |= footprint < disk->space.incident_bytes;
    disk->space.incident_bytes = footprint;
}

/* NULL after the last. Others may add session dirs meanwhile, but freeing one takes `files_lock`.
 */
static struct session_dir *dir_at(struct disk_manager *disk, size_t i)
{
    SCOPED_LOCK(&disk->state_lock);
    return i < disk->dirs.count ? disk->dirs.items[i] : NULL;
}

static void add_session_dirs(struct disk_manager *disk, const struct string_list *names)
{
    SCOPED_LOCK(&disk->state_lock);
    array_for_each (name, names)
        add_session(disk, *name);
}

/* Frees the session dirs that have neither a folder nor a segment sink. Returns how many segments
 * are left. */
static size_t prune_session_dirs(struct disk_manager *disk, const struct string_list *folders)
{
    SCOPED_LOCK(&disk->state_lock);
    size_t kept = 0, segments = 0;
    bool is_kept = false;

    array_for_each (dir, &disk->dirs) {
        segments += (*dir)->segments.list.count;
        if ((*dir)->stream == STREAM_CPU)
            is_kept = (*dir)->has_sink || dir[STREAM_WAITS]->has_sink ||
                      string_list_contains(folders, (*dir)->session);
        if (is_kept)
            disk->dirs.items[kept++] = *dir;
        else
            session_dir_free(*dir);
    }
    disk->dirs.count = kept;
    return segments;
}

static int list_store(struct disk_manager *disk)
{
    _cleanup_(string_list_done) struct string_list names = {0};
    SCOPED_LOCK(&disk->files_lock);
    int r = catalog_list_sessions(disk->store, &names);
    struct session_dir *dir;

    if (r < 0 && r != -ENOENT)
        return r;
    r = 0;
    add_session_dirs(disk, &names);
    for (size_t i = 0; (dir = dir_at(disk, i)); i++)
        r = list_dir(disk, dir) ?: r;
    measure_incidents(disk);
    /* A store that was deleted is made again only to write to it. */
    if (prune_session_dirs(disk, &names) > 0)
        r = lock_store(disk) ?: r;
    return r;
}

static int repair_store(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->files_lock);
    struct session_dir *dir;
    int failure = 0;

    for (size_t i = 0; (dir = dir_at(disk, i)); i++) {
        int r = session_dir_repair(dir, disk->store);

        if (r < 0)
            failure = fail_context(r, "cannot repair a segment yet");
        if (r != 0)
            failure = list_dir(disk, dir) ?: failure;
    }
    return failure;
}

struct expiring_session_dirs {
    ARRAY(struct session_dir *) list;
};

/* In one step under `state_lock`, so that no pin comes between deciding and marking. */
static struct retention_outcome mark_expiring(struct disk_manager *disk, uint64_t extra,
                                              struct expiring_session_dirs *expiring)
{
    struct retention_input input = {.now = instant_now(), .boots = &disk->boots};
    SCOPED_LOCK(&disk->state_lock);
    _cleanup_free_ struct retention_session_dir *views = xcalloc(disk->dirs.count, sizeof(*views));
    struct retention_outcome outcome;

    input.max_size = disk->space.limits.max_size;
    input.other_bytes = space_other_bytes(&disk->space);
    input.extra_bytes = extra;
    input.held_bytes = disk->space.held_bytes;
    input.missing_bytes = missing_bytes(disk, extra);
    for (size_t i = 0; i < disk->dirs.count; i++) {
        const struct session_dir *dir = disk->dirs.items[i];

        views[i] = (struct retention_session_dir){
            .segments = dir->segments.list.items,
            .count = dir->segments.list.count,
            .open_footprint = dir->open_footprint,
            .retention = dir->retention,
            .pinned_from = pinned_from(disk, dir),
            .is_recording = dir->has_sink,
        };
        if (dir->stream == STREAM_WAITS) {
            views[i].retention = wait_retention(disk, dir->session);
            views[i].cpu_stream = &views[i - STREAM_WAITS];
        }
    }
    outcome = retention_decide(&input, views, disk->dirs.count);
    /* Room that is freed on a short disk stays ours; on any other it goes back to the host. */
    if (!input.missing_bytes)
        disk->space.held_bytes =
            MAX(disk->space.held_bytes, store_footprint(disk)) - outcome.freed_bytes;
    for (size_t i = 0; i < disk->dirs.count; i++) {
        struct session_dir *dir = disk->dirs.items[i];

        dir->n_expiring = views[i].n_expired;
        dir->expiring_by = views[i].expired_by;
        if (dir->n_expiring)
            array_push(&expiring->list, dir);
    }
    return outcome;
}

static int delete_expiring(struct disk_manager *disk, struct session_dir *dir)
{
    int r = session_dir_unlink_expiring(dir);

    SCOPED_LOCK(&disk->state_lock);
    if (r >= 0 && dir->stream == STREAM_CPU) {
        note_expiring(disk, dir);
        wake_thread(disk); /* to save the trims */
    }
    session_dir_drop_expiring(dir);
    disk->has_garbage = true;
    disk->must_list |= r < 0;
    return r;
}

static int explain_lack_of_room(struct disk_manager *disk, const struct retention_outcome *outcome)
{
    SCOPED_LOCK(&disk->state_lock);

    if (outcome->lacks_free_space)
        return fail(-ENOSPC,
                    "the disk is full: %s has %s free, and keep-free is %s; free some space, or "
                    "lower keep-free",
                    disk->store, format_size(disk->space.free_bytes).text,
                    format_size(disk->space.limits.keep_free).text);
    if (outcome->exceeds_max_size)
        return fail(
            -ENOSPC,
            "the store is full: max-size is %s, and symbols and incidents take %s; raise max-size",
            format_size(disk->space.limits.max_size).text,
            format_size(disk->space.symbol_bytes + disk->space.incident_bytes).text);
    return 0;
}

/* Deletes what has expired, and what must go for EXTRA bytes more. -ENOSPC if they do not fit. */
static int enforce_limits(struct disk_manager *disk, uint64_t extra, uint64_t *ret_next_expiry_ns)
{
    _cleanup_(array_done) struct expiring_session_dirs expiring = {0};
    struct retention_outcome outcome;
    int r = 0;

    disk_manager_measure_disk(disk);
    outcome = mark_expiring(disk, extra, &expiring);
    array_for_each (dir, &expiring.list)
        r = delete_expiring(disk, *dir) ?: r;
    if (expiring.list.count) {
        /* A file that will not go is tried again later, and is no reason to stop recording. */
        log_new_failure(&disk->deletion_result, r);
        disk_manager_measure_disk(disk);
    }
    if (ret_next_expiry_ns)
        *ret_next_expiry_ns = outcome.next_expiry_ns;
    return explain_lack_of_room(disk, &outcome);
}

int disk_manager_make_room(struct disk_manager *disk, uint64_t bytes)
{
    SCOPED_LOCK(&disk->files_lock);
    return enforce_limits(disk, retention_footprint(bytes), NULL);
}

static int mark_all_expiring(struct disk_manager *disk, const char *session,
                             enum stream_kind stream, struct session_dir **ret)
{
    SCOPED_LOCK(&disk->state_lock);
    struct session_dir *dir = *ret = find_dir(disk, session, stream);

    if (!dir)
        return 0;
    if (dir->has_sink || find_dir(disk, session, STREAM_CPU)->has_sink)
        return fail(-EBUSY, "session %s is recording; stop it first", dir->session);
    dir->n_expiring = dir->segments.list.count;
    dir->expiring_by = (struct expiry){0};
    return dir->n_expiring > 0;
}

static void forget_session(struct disk_manager *disk, const char *session, bool had_data)
{
    SCOPED_LOCK(&disk->state_lock);
    trim_log_forget(disk->trims, session, false);
    release_held_bytes(disk);
    disk->must_collect |= had_data;
    wake_thread(disk);
}

int disk_manager_remove(struct disk_manager *disk, const char *session)
{
    int r = list_store(disk);
    SCOPED_LOCK(&disk->files_lock);
    bool had_data = false;

    if (r == -EBUSY)
        return r;
    /* The folder of the waits is inside the other. */
    for (enum stream_kind stream = STREAM_COUNT; stream-- > 0;) {
        struct session_dir *dir;
        int has_data = mark_all_expiring(disk, session, stream, &dir);

        if (dir)
            r = has_data > 0 ? delete_expiring(disk, dir) : has_data;
        if (r < 0)
            return r;
        if (dir)
            (void)rmdir(dir->folder); /* it stays if somebody has put a file there */
        had_data |= has_data > 0;
    }
    forget_session(disk, session, had_data);
    trim_log_flush(disk->trims, false);
    return had_data;
}

/* Segment sinks. */

int disk_manager_attach(struct disk_manager *disk, const char *session, enum stream_kind stream,
                        struct session_dir **ret)
{
    SCOPED_LOCK(&disk->state_lock);
    struct session_dir *dir;

    add_session(disk, session);
    dir = find_dir(disk, session, stream);
    if (dir->has_sink)
        return fail(-EBUSY, "session %s is recording already", session);
    dir->has_sink = true;
    dir->sink_sequence = UINT64_MAX;
    dir->in_use_since_wall_ns = wall_ns();
    *ret = dir;
    return 0;
}

void disk_manager_detach(struct disk_manager *disk, struct session_dir *dir)
{
    SCOPED_LOCK(&disk->state_lock);
    dir->has_sink = false;
    wake_thread(disk);
}

pthread_mutex_t *disk_manager_files_lock(struct disk_manager *disk)
{
    return &disk->files_lock;
}

bool disk_manager_set_aside(struct disk_manager *disk, struct session_dir *dir, uint64_t bytes)
{
    SCOPED_LOCK(&disk->state_lock);
    dir->open_footprint = retention_footprint(bytes);
    return is_within_limits(disk, dir);
}

/* Not when the sink attaches: a start that then fails must cost no history. */
static void impose_retention(struct disk_manager *disk, struct session_dir *dir,
                             const struct retention *retention, uint64_t archive_after_ns)
{
    SCOPED_LOCK(&disk->state_lock);
    dir->retention = *retention;
    dir->archive_after_ns = archive_after_ns;
    dir->sink_sequence = MIN(dir->sink_sequence, dir->next_sequence);
}

int disk_manager_prepare_segment(struct disk_manager *disk, struct session_dir *dir,
                                 const struct retention *retention, uint64_t archive_after_ns,
                                 uint64_t bytes)
{
    int r = lock_store(disk);

    if (r >= 0 && !dir->is_listed)
        r = list_dir(disk, dir);
    if (r < 0)
        return r;
    impose_retention(disk, dir, retention, archive_after_ns);
    disk_manager_set_aside(disk, dir, bytes);
    return enforce_limits(disk, 0, NULL);
}

void disk_manager_note_segment(struct disk_manager *disk, struct session_dir *dir,
                               enum segment_step step, const struct kept_segment *segment)
{
    SCOPED_LOCK(&disk->state_lock);
    session_dir_note_segment(dir, step, segment);
    if (step == SEGMENT_STEP_CLOSED)
        wake_thread(disk);
}

uint64_t disk_manager_sink_budget(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    struct segment_budgets budgets = space_budgets(&disk->space, store_footprint(disk));
    uint64_t sinks = 0;

    array_for_each (dir, &disk->dirs)
        sinks += (*dir)->has_sink && (*dir)->stream == STREAM_CPU;
    return MIN(budgets.by_max_size, budgets.by_keep_free) / MAX(sinks, 1);
}

/* Packing. */

static struct shared_limit store_limit(const struct disk_manager *disk, uint64_t bytes)
{
    return (struct shared_limit){bytes, disk->dirs.items, disk->dirs.count};
}

/* The keep-size that ends with the stream of DIR, an item of `dirs`. Its bytes are 0 for none. */
static struct shared_limit keep_size_limit(const struct disk_manager *disk,
                                           struct session_dir *const *dir)
{
    if ((*dir)->stream == STREAM_CPU)
        return (struct shared_limit){(*dir)->retention.keep_size, dir, 1};
    return (struct shared_limit){wait_retention(disk, (*dir)->session).keep_size,
                                 dir - STREAM_WAITS, STREAM_COUNT};
}

void packing_job_done(struct packing_job *job)
{
    free(job->session);
    free(job->path);
}

int disk_manager_packing_doorbell(struct disk_manager *disk)
{
    disk->has_packer = true;
    return disk->packing_doorbell;
}

bool disk_manager_next_to_pack(struct disk_manager *disk, struct packing_job *ret)
{
    _cleanup_(array_done) ARRAY(struct shared_limit) limits = {0};
    struct instant now = instant_now();
    SCOPED_LOCK(&disk->state_lock);
    struct segment_budgets budgets = space_budgets(&disk->space, store_footprint(disk));
    struct packing_choice choice;

    array_push(&limits, store_limit(disk, MIN(budgets.by_max_size, budgets.by_keep_free)));
    array_for_each (dir, &disk->dirs)
        if (keep_size_limit(disk, dir).bytes)
            array_push(&limits, keep_size_limit(disk, dir));
    choice = packing_choose(&(struct packing_input){now, &disk->boots, limits.items, limits.count});
    *ret = (struct packing_job){.is_urgent = choice.is_urgent, .due_in_ns = choice.due_in_ns};
    if (!choice.dir)
        return false;
    ret->session = xstrdup(choice.dir->session);
    ret->stream = choice.dir->stream;
    ret->name = choice.segment->name;
    ret->length_ns = choice.segment->span.end_ns - choice.segment->span.start_ns;
    ret->path = segment_name_path(choice.dir->folder, &ret->name);
    return true;
}

/* With `files_lock` held, under which the result stays where it is. */
static struct kept_segment *find_job(struct disk_manager *disk, const struct packing_job *job,
                                     struct session_dir **ret_dir)
{
    SCOPED_LOCK(&disk->state_lock);

    *ret_dir = find_dir(disk, job->session, job->stream);
    return *ret_dir ? session_dir_find(*ret_dir, &job->name) : NULL;
}

int disk_manager_replace(struct disk_manager *disk, const struct packing_job *job, int segment_fd,
                         struct output *archive)
{
    SCOPED_LOCK(&disk->files_lock);
    struct session_dir *dir;
    struct kept_segment *segment = find_job(disk, job, &dir);
    struct segment_outline outline;
    int r;

    if (!segment || !is_file_at(segment_fd, job->path))
        return 0;
    r = lock_store(disk);
    if (r < 0)
        return r;
    r = output_commit(archive);
    /* After an upgrade, the loader may have written what this daemon cannot read. */
    if (r >= 0)
        r = segment_read_outline(archive->path, &outline);
    if (r >= 0 && unlink(job->path) < 0)
        r = fail_errno("cannot delete it");
    if (r < 0) {
        (void)unlink(archive->path);
        return r;
    }
    pthread_mutex_lock(&disk->state_lock);
    session_dir_note_packed(dir, segment, outline.file_size);
    pthread_mutex_unlock(&disk->state_lock);
    disk_manager_measure_disk(disk);
    return 0;
}

void disk_manager_note_unpacked(struct disk_manager *disk, const struct packing_job *job,
                                bool for_good)
{
    SCOPED_LOCK(&disk->files_lock);
    struct session_dir *dir;
    struct kept_segment *segment = find_job(disk, job, &dir);

    pthread_mutex_lock(&disk->state_lock);
    if (segment)
        segment->packing_failures =
            for_good ? PACKING_FAILURES_MAX : (uint8_t)(segment->packing_failures + 1);
    pthread_mutex_unlock(&disk->state_lock);
}

/* Ages, and incidents. */

uint64_t disk_manager_age(struct disk_manager *disk, const struct instant *then,
                          const struct instant *now)
{
    SCOPED_LOCK(&disk->state_lock);
    return boots_age(&disk->boots, then, now);
}

/* NULL if the store holds nothing that ages. */
static json_object *describe_boots(struct disk_manager *disk)
{
    struct instant now = instant_now();
    SCOPED_LOCK(&disk->state_lock);

    return store_footprint(disk) > disk->space.symbol_bytes ? boots_to_json(&disk->boots, &now)
                                                            : NULL;
}

void disk_manager_set_incident_quota(struct disk_manager *disk, struct incident_quota quota)
{
    SCOPED_LOCK(&disk->state_lock);
    disk->incident_quota = quota;
    disk->expire_incidents_ns = 0;
    wake_thread(disk);
}

/* Also sets when incidents are next looked at. */
static struct incident_quota take_incident_quota(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    disk->expire_incidents_ns =
        monotonic_ns() +
        CLAMP(disk->incident_quota.keep_ns / 10, INCIDENTS_PERIOD_MIN_NS, INCIDENTS_PERIOD_MAX_NS);
    return disk->incident_quota;
}

static uint64_t age_of_incident(void *disk, const struct instant *then, const struct instant *now)
{
    return disk_manager_age(disk, then, now);
}

void disk_manager_expire_incidents(struct disk_manager *disk, uint64_t extra_bytes)
{
    SCOPED_LOCK(&disk->files_lock);

    if (incident_dir_expire(disk->store, take_incident_quota(disk), extra_bytes, disk->trims,
                            age_of_incident, disk))
        disk_manager_wake(disk);
}

static uint64_t incidents_due_in_ns(struct disk_manager *disk)
{
    uint64_t now_ns = monotonic_ns();
    SCOPED_LOCK(&disk->state_lock);

    return disk->expire_incidents_ns - MIN(disk->expire_incidents_ns, now_ns);
}

/* Symbols. */

static int open_symbols(const struct disk_manager *disk)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_SYMBOLS, disk->store);

    return open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static uint64_t symbol_growth(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    return disk->symbol_growth;
}

/* What was saved during the walk may have been missed by it, so it is counted on top. */
static void settle_symbol_bytes(struct disk_manager *disk, uint64_t earlier_growth, uint64_t found)
{
    SCOPED_LOCK(&disk->state_lock);
    struct store_space *space = &disk->space;
    uint64_t on_top = disk->symbol_growth - earlier_growth, bytes = found + on_top;

    /* Room that the store never had must not be left for it to grow into on a short disk. */
    if (disk->holds_estimate && bytes < space->symbol_bytes)
        space->held_bytes -= MIN(space->symbol_bytes - bytes, space->held_bytes);
    disk->holds_estimate &= on_top > 0;
    space->symbol_bytes = bytes;
}

static void measure_symbols(struct disk_manager *disk)
{
    _cleanup_close_ int fd = open_symbols(disk);
    uint64_t before = symbol_growth(disk);
    struct symbol_usage usage = {0};

    if (fd < 0 || symbol_store_measure(fd, &usage) >= 0)
        settle_symbol_bytes(disk, before, usage.bytes);
}

uint64_t disk_manager_symbol_room(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    return MIN(space_symbol_room(&disk->space, store_footprint(disk)),
               space_budgets(&disk->space, store_footprint(disk)).by_keep_free / 2);
}

void disk_manager_symbols_grew(struct disk_manager *disk, uint64_t bytes)
{
    SCOPED_LOCK(&disk->state_lock);

    if (!bytes)
        return;
    disk->symbol_growth += bytes;
    disk->space.symbol_bytes += bytes;
    disk->holds_estimate |= hold_footprint(disk);
    disk->has_garbage = true;
    wake_thread(disk);
}

/* The start of the oldest open segment, or INT64_MAX. */
static int64_t begin_collecting(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    int64_t since_wall_ns = INT64_MAX;

    array_for_each (dir, &disk->dirs)
        if ((*dir)->has_sink)
            since_wall_ns = MIN(since_wall_ns, (*dir)->in_use_since_wall_ns);
    disk->has_garbage = disk->must_collect = false;
    return since_wall_ns;
}

/* 1 if another pass would remove more. */
static int collect_once(struct disk_manager *disk, struct symbol_usage *ret)
{
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    _cleanup_close_ int fd = open_symbols(disk);
    int64_t now_ns = wall_ns(), open_since_ns = begin_collecting(disk);
    uint64_t before = symbol_growth(disk);
    int r = fd < 0 ? 0 : needed_symbols_find(disk->store, &disk->is_closing, &collector);

    *ret = (struct symbol_usage){0};
    if (fd >= 0 && r >= 0)
        r = symbol_collector_run(&collector, fd, MIN(now_ns, open_since_ns), ret);
    if (r < 0)
        return r;
    settle_symbol_bytes(disk, before, ret->bytes);
    /* They were used in the last moments of a session that has since been removed. */
    if (open_since_ns == INT64_MAX && ret->only_in_use) {
        (void)usleep(FILE_TIME_SLACK_US);
        return 1;
    }
    return 0;
}

/*
 * The room to ask for so that some of the oldest segments go, and their symbols after them: half of
 * what that should take, as they differ. 0 if new symbols have room, or this would not make it.
 */
static uint64_t room_to_make(struct disk_manager *disk, const struct symbol_usage *usage)
{
    SCOPED_LOCK(&disk->state_lock);
    uint64_t missing = space_missing_symbol_room(&disk->space, store_footprint(disk));
    uint64_t segments = 0, max_size = disk->space.limits.max_size;

    array_for_each (dir, &disk->dirs)
        segments += (*dir)->footprint;
    if (!missing || !segments || missing > segments + usage->expiring_bytes)
        return 0;
    return max_size - MIN(max_size, store_footprint(disk)) + 1 +
           (uint64_t)((double)missing / (double)(segments + usage->expiring_bytes) *
                      (double)segments / 2);
}

static bool has_garbage(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    return disk->has_garbage;
}

/* Whether any went. */
static bool expire_for_symbols(struct disk_manager *disk, const struct symbol_usage *usage)
{
    SCOPED_LOCK(&disk->files_lock);
    uint64_t room = room_to_make(disk, usage);

    if (room)
        (void)enforce_limits(disk, room, NULL);
    return room && has_garbage(disk);
}

int disk_manager_collect_symbols(struct disk_manager *disk)
{
    struct symbol_usage usage;
    int r;

    for (int pass = 1; (r = collect_once(disk, &usage)) >= 0; pass++)
        if ((!r && !expire_for_symbols(disk, &usage)) || pass == COLLECTING_PASSES_MAX)
            return 0;

    SCOPED_LOCK(&disk->state_lock);
    disk->has_garbage = true;
    return r == -ECANCELED ? 0 : fail_context(r, "cannot remove unused symbols");
}

/* The thread. */

static bool task_is_due(const struct paced_task *task, uint64_t rest)
{
    return monotonic_ns() - task->last_ns >= task->cost_ns * rest;
}

static void task_run(struct paced_task *task, int (*run)(struct disk_manager *),
                     struct disk_manager *disk)
{
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

    log_new_failure(&task->result, run(disk));
    task->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    task->last_ns = monotonic_ns();
}

static bool take_must_list(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    bool must_list = disk->must_list;

    disk->must_list = false;
    return must_list;
}

/* Only when new symbols are short of room is it worth waking up for. */
static bool collecting_is_urgent(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    return disk->has_garbage && space_missing_symbol_room(&disk->space, store_footprint(disk));
}

static bool collecting_is_due(struct disk_manager *disk)
{
    uint64_t rest = collecting_is_urgent(disk) ? COLLECTING_REST_WHEN_FULL : COLLECTING_REST;
    SCOPED_LOCK(&disk->state_lock);

    return disk->must_collect || (disk->has_garbage && task_is_due(&disk->collecting, rest));
}

/* Returns how long it is until something expires. */
static uint64_t expire(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->files_lock);
    uint64_t next_ns;

    /* Lack of room is for the sessions that it pauses to tell. */
    (void)enforce_limits(disk, 0, &next_ns);
    return next_ns;
}

static void save_records(struct disk_manager *disk, bool is_last)
{
    if (is_last || monotonic_ns() >= disk->save_boots_ns) {
        _cleanup_json_ json_object *boots = describe_boots(disk);

        disk->save_boots_ns = monotonic_ns() + BOOTS_SAVE_PERIOD_NS;
        log_new_failure(&disk->boots_result, boots ? boots_save(disk->store, boots) : 0);
    }
    SCOPED_LOCK(&disk->files_lock);
    trim_log_flush(disk->trims, is_last);
}

/* Returns when to run again. */
static uint64_t run_tasks(void *context)
{
    struct disk_manager *disk = context;
    uint64_t sleep_ns;

    if (take_must_list(disk) || task_is_due(&disk->listing, LISTING_REST))
        task_run(&disk->listing, list_store, disk);
    /* Another daemon has taken a store that was deleted under us. */
    if (disk->listing.result == -EBUSY)
        return monotonic_ns() + IDLE_PERIOD_NS;
    if (collecting_is_due(disk))
        task_run(&disk->collecting, disk_manager_collect_symbols, disk);
    if (disk->repairing.result == 0 || task_is_due(&disk->repairing, REPAIRING_REST))
        task_run(&disk->repairing, repair_store, disk);
    if (!incidents_due_in_ns(disk))
        disk_manager_expire_incidents(disk, 0);
    sleep_ns = MIN(expire(disk), incidents_due_in_ns(disk));
    save_records(disk, false);
    doorbell_ring(disk->packing_doorbell);
    if (collecting_is_urgent(disk) && disk->collecting.result == 0)
        sleep_ns = MIN(sleep_ns, disk->collecting.cost_ns * COLLECTING_REST_WHEN_FULL);
    return monotonic_ns() +
           MIN(sleep_ns, disk->repairing.result < 0 ? REPAIR_RETRY_NS : IDLE_PERIOD_NS);
}

static int load_store(struct disk_manager *disk)
{
    struct instant now = instant_now();
    int r = lock_store(disk);

    if (r < 0)
        return r;
    log_new_failure(&disk->boots_result, boots_load(disk->store, &disk->boots));
    disk->save_boots_ns = monotonic_ns() + BOOTS_SAVE_PERIOD_NS;
    disk->trims = trim_log_load(disk->store);
    log_new_failure(&disk->listing.result, list_store(disk));
    array_for_each (dir, &disk->dirs)
        session_dir_remove_leftovers(*dir);
    log_new_failure(&disk->repairing.result, repair_store(disk));
    /* After a crash, only the segments tell how long the last boot lasted. */
    array_for_each (dir, &disk->dirs)
        (void)retention_ages((*dir)->segments.list.items, (*dir)->segments.list.count, &disk->boots,
                             &now, NULL);
    disk_manager_measure_disk(disk);
    measure_symbols(disk);
    disk->space.held_bytes = store_footprint(disk);
    return 0;
}

static struct disk_manager *disk_manager_new(const struct disk_manager_limits *limits)
{
    struct disk_manager *disk = xnew(struct disk_manager);

    pthread_mutex_init(&disk->files_lock, NULL);
    pthread_mutex_init(&disk->state_lock, NULL);
    disk->lock_fd = disk->packing_doorbell = -1;
    disk->incident_quota = (struct incident_quota){INT64_MAX, INT64_MAX};
    disk->expire_incidents_ns = UINT64_MAX;
    disk->space.configured = disk->space.limits = *limits;
    disk->has_garbage = true;
    return disk;
}

int disk_manager_open(const char *store, const struct disk_manager_limits *limits,
                      struct disk_manager **ret)
{
    _cleanup_(disk_manager_freep) struct disk_manager *disk = disk_manager_new(limits);
    int r = make_directories_at(AT_FDCWD, store, STORE_DIRECTORY_MODE);

    if (r < 0)
        return fail_context(r, "cannot use the store (name another with --store)");
    disk->store = realpath(store, NULL);
    if (!disk->store)
        return fail_errno("cannot use the store %s", store);
    r = doorbell_open(&disk->packing_doorbell);
    if (r >= 0)
        r = load_store(disk);
    if (r >= 0)
        r = work_queue_new(
            &(struct work_queue_options){.name = "disk", .tick = run_tasks, .context = disk},
            &disk->thread);
    if (r < 0)
        return r;
    *ret = take_ptr(&disk);
    return 0;
}

void disk_manager_free(struct disk_manager *disk)
{
    if (!disk)
        return;
    disk->is_closing = true;
    if (disk->thread) {
        work_queue_free(disk->thread);
        if (disk->listing.result != -EBUSY)
            save_records(disk, true);
    }
    array_for_each (dir, &disk->dirs)
        session_dir_free(*dir);
    array_free(&disk->dirs);
    array_free(&disk->pins);
    array_free(&disk->boots.list);
    trim_log_free(disk->trims);
    close_fd(&disk->lock_fd);
    close_fd(&disk->packing_doorbell);
    pthread_mutex_destroy(&disk->state_lock);
    pthread_mutex_destroy(&disk->files_lock);
    free(disk->store);
    free(disk);
}

const char *disk_manager_store(const struct disk_manager *disk)
{
    return disk->store;
}

void disk_manager_set_limits(struct disk_manager *disk, const struct disk_manager_limits *limits)
{
    SCOPED_LOCK(&disk->state_lock);
    disk->space.configured = *limits;
    disk->has_garbage = true;
    space_apply_limits(&disk->space);
    wake_thread(disk);
}

void disk_manager_wake(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    disk->must_list = true;
    wake_thread(disk);
}

/* Pins and usage, from memory alone. */

void disk_manager_list_sessions(struct disk_manager *disk, struct string_list *ret)
{
    SCOPED_LOCK(&disk->state_lock);
    *ret = (struct string_list){0};
    array_for_each (dir, &disk->dirs)
        if (((*dir)->has_sink || (*dir)->segments.list.count) &&
            !string_list_contains(ret, (*dir)->session))
            string_list_add(ret, (*dir)->session);
    string_list_sort(ret);
}

static void pin_if_covering(struct disk_manager_pin *pin, const struct session_dir *dir,
                            const struct kept_segment *segment, const struct window *window,
                            struct catalog *covering)
{
    struct catalog_entry entry = {
        .bytes = segment->bytes,
        .is_open = segment->name.is_open,
        .is_live = segment == &dir->open,
        .summary = {.span = segment->span,
                    .end_anchor = segment->span.anchor,
                    .sequence = segment->name.sequence,
                    .samples = segment->samples},
    };

    if (!window_clip(window, &segment->span, NULL))
        return;
    pin->from_sequence[dir->stream] = MIN(pin->from_sequence[dir->stream], segment->name.sequence);
    if (covering && dir->stream == STREAM_CPU && segment->span.end_ns) {
        entry.path = segment_name_path(dir->folder, &segment->name);
        array_push(&covering->entries, entry);
    }
}

struct disk_manager_pin *disk_manager_pin(struct disk_manager *disk, const char *session,
                                          const struct window *window, struct catalog *covering)
{
    struct disk_manager_pin *pin = xnew(struct disk_manager_pin);
    SCOPED_LOCK(&disk->state_lock);

    *pin = (struct disk_manager_pin){
        disk, xstrdup(session), {1, 1}, monotonic_ns() + DISK_MANAGER_PIN_MAX_NS};
    array_push(&disk->pins, pin);
    for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
        const struct session_dir *dir = find_dir(disk, session, stream);

        if (!dir)
            break;
        pin->from_sequence[stream] = dir->has_open ? dir->open.name.sequence : dir->next_sequence;
        for (size_t i = dir->n_expiring; i < dir->segments.list.count; i++)
            pin_if_covering(pin, dir, &dir->segments.list.items[i], window, covering);
        if (dir->has_open)
            pin_if_covering(pin, dir, &dir->open, window, covering);
    }
    return pin;
}

void disk_manager_unpin(struct disk_manager_pin *pin)
{
    struct disk_manager *disk = pin->disk;
    SCOPED_LOCK(&disk->state_lock);

    array_for_each (slot, &disk->pins) {
        if (*slot == pin) {
            *slot = disk->pins.items[--disk->pins.count];
            break;
        }
    }
    wake_thread(disk);
    free(pin->session);
    free(pin);
}

struct store_usage disk_manager_store_usage(struct disk_manager *disk)
{
    SCOPED_LOCK(&disk->state_lock);
    struct store_usage usage = {
        .limits = disk->space.limits,
        .bytes = disk->space.symbol_bytes + disk->space.incident_bytes,
        .symbol_bytes = disk->space.symbol_bytes,
        .incident_bytes = disk->space.incident_bytes,
        .free_bytes = disk->space.free_bytes,
    };

    array_for_each (dir, &disk->dirs)
        usage.bytes += (*dir)->bytes + ((*dir)->has_open ? (*dir)->open.bytes : 0);
    return usage;
}

static void lower_reach(const struct disk_manager *disk, struct session_usage *usage,
                        const char *name, struct shared_limit limit)
{
    double reach_ns = MAX(packing_reach_ns(&limit, disk->has_packer), 1);

    if (reach_ns < (usage->reach_ns ? (double)usage->reach_ns : (double)INT64_MAX)) {
        usage->reach_ns = (uint64_t)reach_ns;
        usage->reach_limit = name;
    }
}

/*
 * Of a CPU stream. The oldest goes first whoever wrote it, so the store's limits give all sessions
 * the same reach. Waits do not count, since they make way.
 */
static void estimate_reach(const struct disk_manager *disk, struct session_dir *dir,
                           struct session_usage *usage)
{
    struct segment_budgets budgets = space_budgets(&disk->space, store_footprint(disk));
    _cleanup_(array_done) ARRAY(struct session_dir *) cpu_streams = {0};

    if (session_dir_bytes_per_ns(dir) <= 0)
        return;
    array_for_each (other, &disk->dirs)
        if ((*other)->stream == STREAM_CPU)
            array_push(&cpu_streams, *other);
    usage->reach_ns = dir->retention.keep_time_ns;
    if (dir->retention.keep_size)
        lower_reach(disk, usage, "keep-size",
                    (struct shared_limit){dir->retention.keep_size, &dir, 1});
    lower_reach(disk, usage, "max-size",
                (struct shared_limit){budgets.by_max_size, cpu_streams.items, cpu_streams.count});
    lower_reach(disk, usage, "keep-free",
                (struct shared_limit){budgets.by_keep_free, cpu_streams.items, cpu_streams.count});
    usage->falls_short = usage->reach_ns < dir->retention.keep_time_ns;
}

static void measure_span(const struct session_dir *dir, struct boots *boots,
                         const struct instant *now, struct session_usage *usage)
{
    const struct kept_segment *oldest = dir->has_open ? &dir->open : NULL;

    for (size_t i = dir->segments.list.count; i-- > 0;)
        if (dir->segments.list.items[i].span.end_ns)
            oldest = &dir->segments.list.items[i];
    if (!oldest)
        return;
    usage->oldest_wall_ns = span_wall_start(&oldest->span);
    usage->history_ns =
        oldest == &dir->open
            ? retention_ages(oldest, 1, boots, now, NULL)
            : retention_ages(dir->segments.list.items, dir->segments.list.count, boots, now, NULL);
}

static struct session_usage usage_of(struct disk_manager *disk, const struct session_dir *dir)
{
    struct instant now = instant_now();
    struct session_usage usage = {
        .segments = dir->segments.list.count + dir->has_open,
        .bytes = dir->bytes + (dir->has_open ? dir->open.bytes : 0),
    };

    measure_span(dir, &disk->boots, &now, &usage);
    return usage;
}

struct session_usage disk_manager_session_usage(struct disk_manager *disk, const char *session)
{
    SCOPED_LOCK(&disk->state_lock);
    struct session_dir *dir = find_dir(disk, session, STREAM_CPU);
    struct session_usage usage = {0};

    if (!dir)
        return usage;
    usage = usage_of(disk, dir);
    usage.reach_limit = "keep-time";
    estimate_reach(disk, dir, &usage);
    /* Whoever watches sees files that were deleted by hand go from the next answer. */
    wake_thread(disk);
    return usage;
}

struct session_usage disk_manager_wait_usage(struct disk_manager *disk, const char *session)
{
    SCOPED_LOCK(&disk->state_lock);
    const struct session_dir *dir = find_dir(disk, session, STREAM_WAITS);

    return dir ? usage_of(disk, dir) : (struct session_usage){0};
}
