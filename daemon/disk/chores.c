/* The disk manager's thread: listing, repairing, expiring, removing, and collecting symbols. */
#include "base/file.h"
#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "disk/state.h"

#include <unistd.h>

/* With nothing to wake it, the disk manager looks at the store this often. */
#define IDLE_PERIOD_NS NS_PER_MIN
#define REPAIR_RETRY_NS (5 * NS_PER_SEC)

/* A chore rests this many times as long as it last took the CPU. */
#define LISTING_REST 1000
#define REPAIRING_REST 100
#define COLLECTING_REST 10000
#define COLLECTING_REST_WHEN_FULL 50

void disk_manager_report(int *last, int r)
{
    if (r < 0 && r != *last)
        log_warning("%s", error_text(r));
    *last = r;
}

static bool pace_is_due(const struct pace *pace, uint64_t rest)
{
    return monotonic_ns() - pace->last_ns >= pace->cost_ns * rest;
}

static void pace_run(struct pace *pace, int (*chore)(struct disk_manager *),
                     struct disk_manager *disk_manager)
{
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

    disk_manager_report(&pace->result, chore(disk_manager));
    pace->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    pace->last_ns = monotonic_ns();
}

bool disk_manager_is_closing(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    return disk_manager->is_closing;
}

/* NULL after the last. Others may add session dirs meanwhile, but only this thread frees one. */
static struct session_dir *session_dir_at(struct disk_manager *disk_manager, size_t i)
{
    SCOPED_LOCK(&disk_manager->state);
    return i < disk_manager->session_dirs.count ? disk_manager->session_dirs.items[i] : NULL;
}

static void add_session_dirs(struct disk_manager *disk_manager, const struct session_names *names)
{
    SCOPED_LOCK(&disk_manager->state);
    array_for_each (name, &names->list)
        disk_manager_get_session_dir(disk_manager, *name);
}

static bool has_name(const struct session_names *names, const char *session)
{
    array_for_each (name, &names->list)
        if (streq(*name, session))
            return true;
    return false;
}

/* Frees the session dirs that have neither a folder nor a segment sink. Returns how many segments
 * are left. */
static size_t prune_session_dirs(struct disk_manager *disk_manager,
                                 const struct session_names *folders)
{
    SCOPED_LOCK(&disk_manager->state);
    size_t kept = 0, segments = 0;

    array_for_each (session_dir, &disk_manager->session_dirs) {
        segments += (*session_dir)->segments.list.count;
        if ((*session_dir)->has_segment_sink || has_name(folders, (*session_dir)->session))
            disk_manager->session_dirs.items[kept++] = *session_dir;
        else
            session_dir_free(*session_dir);
    }
    disk_manager->session_dirs.count = kept;
    return segments;
}

static int list_store(struct disk_manager *disk_manager)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    SCOPED_LOCK(&disk_manager->disk);
    int r = catalog_list_sessions(disk_manager->store, &names);
    struct session_dir *session_dir;

    if (r < 0 && r != -ENOENT)
        return r;
    r = 0;
    add_session_dirs(disk_manager, &names);
    for (size_t i = 0; (session_dir = session_dir_at(disk_manager, i)); i++)
        r = disk_manager_list_session_dir(disk_manager, session_dir) ?: r;
    disk_manager_measure_incidents(disk_manager);
    /* A store that was deleted is made again only to write to it. */
    if (prune_session_dirs(disk_manager, &names) > 0)
        r = disk_manager_claim_store(disk_manager) ?: r;
    return r;
}

static int repair_store(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->disk);
    struct session_dir *session_dir;
    int failure = 0;

    for (size_t i = 0; (session_dir = session_dir_at(disk_manager, i)); i++) {
        int r = session_dir_repair(session_dir);

        if (r < 0)
            failure = fail_context(r, "cannot repair a segment yet");
        if (r != 0)
            failure = disk_manager_list_session_dir(disk_manager, session_dir) ?: failure;
    }
    return failure;
}

/* What a crash can leave: a file on its way to its name, and the original of a repaired copy. */
static bool is_leftover(int dir_fd, const char *name)
{
    _cleanup_(segment_freep) struct segment *copy = NULL;
    _cleanup_free_ char *sealed = NULL;
    _cleanup_close_ int fd = -1;
    struct segment_name parsed;

    if (name[0] == '.')
        return streq(name + 1 + strspn(name + 1, "0123456789abcdef-"), OUTPUT_TEMPORARY_SUFFIX) &&
               strchr(name, '-');
    if (!text_has_suffix(name, OPEN_SUFFIX) || !segment_name_parse(name, &parsed))
        return false;
    sealed = sealed_path_of(name);
    fd = openat(dir_fd, sealed, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || segment_open_fd(fd, sealed, &copy) < 0 || !copy->has_footer)
        return false;
    return copy->summary.sequence == parsed.sequence;
}

static void remove_leftovers(const struct session_dir *session_dir)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, session_dir->folder);

    for (struct dirent *entry; directory && (entry = directory_next(directory));)
        if (is_leftover(dirfd(directory), entry->d_name))
            (void)unlinkat(dirfd(directory), entry->d_name, 0);
}

int disk_manager_take_stock(struct disk_manager *disk_manager)
{
    int r = disk_manager_claim_store(disk_manager);

    if (r < 0)
        return r;
    disk_manager_load_records(disk_manager);
    disk_manager_report(&disk_manager->listing.result, list_store(disk_manager));
    array_for_each (session_dir, &disk_manager->session_dirs)
        remove_leftovers(*session_dir);
    disk_manager_report(&disk_manager->repairing.result, repair_store(disk_manager));
    disk_manager_measure_disk(disk_manager);
    disk_manager_measure_symbols(disk_manager);
    disk_manager->held_bytes = disk_manager_footprint(disk_manager);
    return 0;
}

static int doom_all(struct disk_manager *disk_manager, struct session_dir *session_dir)
{
    SCOPED_LOCK(&disk_manager->state);

    if (session_dir->has_segment_sink)
        return fail(-EBUSY, "session %s is recording; stop it first", session_dir->session);
    session_dir->n_expiring = session_dir->segments.list.count;
    session_dir->expiring_by = (struct expiry){0};
    return session_dir->n_expiring > 0;
}

static struct session_dir *find_session_dir(struct disk_manager *disk_manager, const char *session)
{
    SCOPED_LOCK(&disk_manager->state);
    return disk_manager_find_session_dir(disk_manager, session);
}

static int remove_session(struct disk_manager *disk_manager, const char *session)
{
    int r = list_store(disk_manager);
    SCOPED_LOCK(&disk_manager->disk);
    struct session_dir *session_dir = find_session_dir(disk_manager, session);
    int had_data;

    if (r == -EBUSY || !session_dir)
        return r;
    had_data = doom_all(disk_manager, session_dir);
    r = had_data > 0 ? disk_manager_delete_expiring(disk_manager, session_dir) : had_data;
    if (r < 0)
        return r;
    (void)rmdir(session_dir->folder); /* it stays if somebody has put a file there */
    return had_data;
}

static bool take_removal(struct disk_manager *disk_manager, struct removal *ret)
{
    SCOPED_LOCK(&disk_manager->state);
    struct removal *removals = disk_manager->removals.items;

    if (!disk_manager->removals.count)
        return false;
    *ret = removals[0];
    memmove(removals, removals + 1, --disk_manager->removals.count * sizeof(*removals));
    return true;
}

static void forget_session(struct disk_manager *disk_manager, const char *session)
{
    SCOPED_LOCK(&disk_manager->state);
    disk_manager_forget_trims(disk_manager, session, false);
    disk_manager_release_room(disk_manager);
}

static void serve_removals(struct disk_manager *disk_manager)
{
    struct removal removal;

    while (take_removal(disk_manager, &removal)) {
        int r = remove_session(disk_manager, removal.session);

        if (r > 0)
            disk_manager->collecting.cost_ns = 0;
        if (r >= 0) {
            forget_session(disk_manager, removal.session);
            disk_manager_save_records(disk_manager, false);
        }
        removal.done(r, removal.context);
        free(removal.session);
    }
}

static bool take_must_list(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    bool must_list = disk_manager->must_list;

    disk_manager->must_list = false;
    return must_list;
}

/* Only when new symbols are short of room is it worth waking up for. */
static bool collecting_is_urgent(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    return disk_manager->has_garbage && disk_manager_missing_symbol_room(disk_manager);
}

static bool collecting_is_due(struct disk_manager *disk_manager)
{
    uint64_t rest =
        collecting_is_urgent(disk_manager) ? COLLECTING_REST_WHEN_FULL : COLLECTING_REST;
    SCOPED_LOCK(&disk_manager->state);

    return disk_manager->has_garbage && pace_is_due(&disk_manager->collecting, rest);
}

/* Returns how long it is until something expires. */
static uint64_t expire(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->disk);
    uint64_t next_ns;

    /* Lack of room is for the sessions that it pauses to tell. */
    (void)disk_manager_enforce(disk_manager, 0, &next_ns);
    return next_ns;
}

/* Returns how long to sleep. */
static uint64_t do_chores(struct disk_manager *disk_manager)
{
    uint64_t sleep_ns;

    if (take_must_list(disk_manager) || pace_is_due(&disk_manager->listing, LISTING_REST))
        pace_run(&disk_manager->listing, list_store, disk_manager);
    /* Another daemon has taken a store that was deleted under us. */
    if (disk_manager->listing.result == -EBUSY)
        return IDLE_PERIOD_NS;
    if (collecting_is_due(disk_manager))
        pace_run(&disk_manager->collecting, disk_manager_collect_symbols, disk_manager);
    if (disk_manager->repairing.result == 0 ||
        pace_is_due(&disk_manager->repairing, REPAIRING_REST))
        pace_run(&disk_manager->repairing, repair_store, disk_manager);
    sleep_ns = expire(disk_manager);
    disk_manager_save_records(disk_manager, false);
    if (collecting_is_urgent(disk_manager) && disk_manager->collecting.result == 0)
        sleep_ns = MIN(sleep_ns, disk_manager->collecting.cost_ns * COLLECTING_REST_WHEN_FULL);
    return MIN(sleep_ns, disk_manager->repairing.result < 0 ? REPAIR_RETRY_NS : IDLE_PERIOD_NS);
}

static bool sleep_until_woken(struct disk_manager *disk_manager, uint64_t sleep_ns)
{
    uint64_t deadline_ns = monotonic_ns() + sleep_ns;
    SCOPED_LOCK(&disk_manager->state);

    while (!disk_manager->is_woken &&
           cond_wait_until(&disk_manager->wake, &disk_manager->state, deadline_ns))
        continue;
    disk_manager->is_woken = false;
    return !disk_manager->is_closing;
}

void *disk_manager_run_chores(void *argument)
{
    struct disk_manager *disk_manager = argument;

    do
        serve_removals(disk_manager);
    while (sleep_until_woken(disk_manager, do_chores(disk_manager)));
    serve_removals(disk_manager);
    if (disk_manager->listing.result != -EBUSY)
        disk_manager_save_records(disk_manager, true);
    return NULL;
}
