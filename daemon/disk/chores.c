/* The keeper's thread: listing, repairing, expiring, removing, and collecting symbols. */
#include "base/file.h"
#include "base/log.h"
#include "base/output.h"
#include "base/text.h"
#include "disk/state.h"

#include <unistd.h>

/* With nothing to wake it, the keeper looks at the store this often. */
#define IDLE_PERIOD_NS NS_PER_MIN
#define REPAIR_RETRY_NS (5 * NS_PER_SEC)

/* A chore rests this many times as long as it last took the CPU. */
#define LISTING_REST 1000
#define REPAIRING_REST 100
#define COLLECTING_REST 10000
#define COLLECTING_REST_WHEN_FULL 50

void keeper_report(int *last, int r)
{
    if (r < 0 && r != *last)
        log_warning("%s", error_text(r));
    *last = r;
}

static bool pace_is_due(const struct pace *pace, uint64_t rest)
{
    return monotonic_ns() - pace->last_ns >= pace->cost_ns * rest;
}

static void pace_run(struct pace *pace, int (*chore)(struct keeper *), struct keeper *keeper)
{
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);

    keeper_report(&pace->result, chore(keeper));
    pace->cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    pace->last_ns = monotonic_ns();
}

bool keeper_is_closing(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    return keeper->is_closing;
}

/* NULL after the last. Others may add shelves meanwhile, but only this thread frees one. */
static struct shelf *shelf_at(struct keeper *keeper, size_t i)
{
    SCOPED_LOCK(&keeper->state);
    return i < keeper->shelves.count ? keeper->shelves.items[i] : NULL;
}

static void add_shelves(struct keeper *keeper, const struct session_names *names)
{
    SCOPED_LOCK(&keeper->state);
    array_for_each (name, &names->list)
        keeper_get_shelf(keeper, *name);
}

static bool has_name(const struct session_names *names, const char *session)
{
    array_for_each (name, &names->list)
        if (streq(*name, session))
            return true;
    return false;
}

/* Frees the shelves that have neither a folder nor a series. Returns how many segments are left. */
static size_t prune_shelves(struct keeper *keeper, const struct session_names *folders)
{
    SCOPED_LOCK(&keeper->state);
    size_t kept = 0, segments = 0;

    array_for_each (shelf, &keeper->shelves) {
        segments += (*shelf)->segments.list.count;
        if ((*shelf)->has_series || has_name(folders, (*shelf)->session))
            keeper->shelves.items[kept++] = *shelf;
        else
            shelf_free(*shelf);
    }
    keeper->shelves.count = kept;
    return segments;
}

static int list_store(struct keeper *keeper)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    SCOPED_LOCK(&keeper->disk);
    int r = catalog_list_sessions(keeper->store, &names);
    struct shelf *shelf;

    if (r < 0 && r != -ENOENT)
        return r;
    r = 0;
    add_shelves(keeper, &names);
    for (size_t i = 0; (shelf = shelf_at(keeper, i)); i++)
        r = keeper_list_shelf(keeper, shelf) ?: r;
    keeper_measure_incidents(keeper);
    /* A store that was deleted is made again only to write to it. */
    if (prune_shelves(keeper, &names) > 0)
        r = keeper_claim_store(keeper) ?: r;
    return r;
}

static int repair_store(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->disk);
    struct shelf *shelf;
    int failure = 0;

    for (size_t i = 0; (shelf = shelf_at(keeper, i)); i++) {
        int r = shelf_repair(shelf);

        if (r < 0)
            failure = fail_context(r, "cannot repair a segment yet");
        if (r != 0)
            failure = keeper_list_shelf(keeper, shelf) ?: failure;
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

static void remove_leftovers(const struct shelf *shelf)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, shelf->folder);

    for (struct dirent *entry; directory && (entry = directory_next(directory));)
        if (is_leftover(dirfd(directory), entry->d_name))
            (void)unlinkat(dirfd(directory), entry->d_name, 0);
}

int keeper_take_stock(struct keeper *keeper)
{
    int r = keeper_claim_store(keeper);

    if (r < 0)
        return r;
    keeper_load_records(keeper);
    keeper_report(&keeper->listing.result, list_store(keeper));
    array_for_each (shelf, &keeper->shelves)
        remove_leftovers(*shelf);
    keeper_report(&keeper->repairing.result, repair_store(keeper));
    keeper_measure_disk(keeper);
    keeper_measure_symbols(keeper);
    keeper->held_bytes = keeper_footprint(keeper);
    return 0;
}

static int doom_all(struct keeper *keeper, struct shelf *shelf)
{
    SCOPED_LOCK(&keeper->state);

    if (shelf->has_series)
        return fail(-EBUSY, "session %s is recording; stop it first", shelf->session);
    shelf->n_doomed = shelf->segments.list.count;
    shelf->doomed_by = (struct expiry){0};
    return shelf->n_doomed > 0;
}

static struct shelf *find_shelf(struct keeper *keeper, const char *session)
{
    SCOPED_LOCK(&keeper->state);
    return keeper_find_shelf(keeper, session);
}

static int remove_session(struct keeper *keeper, const char *session)
{
    int r = list_store(keeper);
    SCOPED_LOCK(&keeper->disk);
    struct shelf *shelf = find_shelf(keeper, session);
    int had_data;

    if (r == -EBUSY || !shelf)
        return r;
    had_data = doom_all(keeper, shelf);
    r = had_data > 0 ? keeper_delete_doomed(keeper, shelf) : had_data;
    if (r < 0)
        return r;
    (void)rmdir(shelf->folder); /* it stays if somebody has put a file there */
    return had_data;
}

static bool take_removal(struct keeper *keeper, struct removal *ret)
{
    SCOPED_LOCK(&keeper->state);
    struct removal *removals = keeper->removals.items;

    if (!keeper->removals.count)
        return false;
    *ret = removals[0];
    memmove(removals, removals + 1, --keeper->removals.count * sizeof(*removals));
    return true;
}

static void forget_session(struct keeper *keeper, const char *session)
{
    SCOPED_LOCK(&keeper->state);
    keeper_forget_trims(keeper, session, false);
    keeper_release_room(keeper);
}

static void serve_removals(struct keeper *keeper)
{
    struct removal removal;

    while (take_removal(keeper, &removal)) {
        int r = remove_session(keeper, removal.session);

        if (r > 0)
            keeper->collecting.cost_ns = 0;
        if (r >= 0) {
            forget_session(keeper, removal.session);
            keeper_save_records(keeper, false);
        }
        removal.done(r, removal.context);
        free(removal.session);
    }
}

static bool take_must_list(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    bool must_list = keeper->must_list;

    keeper->must_list = false;
    return must_list;
}

/* Only when new symbols are short of room is it worth waking up for. */
static bool collecting_is_urgent(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    return keeper->has_garbage && keeper_missing_symbol_room(keeper);
}

static bool collecting_is_due(struct keeper *keeper)
{
    uint64_t rest = collecting_is_urgent(keeper) ? COLLECTING_REST_WHEN_FULL : COLLECTING_REST;
    SCOPED_LOCK(&keeper->state);

    return keeper->has_garbage && pace_is_due(&keeper->collecting, rest);
}

/* Returns how long it is until something expires. */
static uint64_t expire(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->disk);
    uint64_t next_ns;

    /* Lack of room is for the sessions that it pauses to tell. */
    (void)keeper_enforce(keeper, 0, &next_ns);
    return next_ns;
}

/* Returns how long to sleep. */
static uint64_t do_chores(struct keeper *keeper)
{
    uint64_t sleep_ns;

    if (take_must_list(keeper) || pace_is_due(&keeper->listing, LISTING_REST))
        pace_run(&keeper->listing, list_store, keeper);
    /* Another daemon has taken a store that was deleted under us. */
    if (keeper->listing.result == -EBUSY)
        return IDLE_PERIOD_NS;
    if (collecting_is_due(keeper))
        pace_run(&keeper->collecting, keeper_collect_symbols, keeper);
    if (keeper->repairing.result == 0 || pace_is_due(&keeper->repairing, REPAIRING_REST))
        pace_run(&keeper->repairing, repair_store, keeper);
    sleep_ns = expire(keeper);
    keeper_save_records(keeper, false);
    if (collecting_is_urgent(keeper) && keeper->collecting.result == 0)
        sleep_ns = MIN(sleep_ns, keeper->collecting.cost_ns * COLLECTING_REST_WHEN_FULL);
    return MIN(sleep_ns, keeper->repairing.result < 0 ? REPAIR_RETRY_NS : IDLE_PERIOD_NS);
}

static bool sleep_until_woken(struct keeper *keeper, uint64_t sleep_ns)
{
    uint64_t deadline_ns = monotonic_ns() + sleep_ns;
    SCOPED_LOCK(&keeper->state);

    while (!keeper->is_woken && cond_wait_until(&keeper->wake, &keeper->state, deadline_ns))
        continue;
    keeper->is_woken = false;
    return !keeper->is_closing;
}

void *keeper_run_chores(void *argument)
{
    struct keeper *keeper = argument;

    do
        serve_removals(keeper);
    while (sleep_until_woken(keeper, do_chores(keeper)));
    serve_removals(keeper);
    if (keeper->listing.result != -EBUSY)
        keeper_save_records(keeper, true);
    return NULL;
}
