/* What the store holds beside segments: symbols, and incidents. Both count towards max-size. */
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "disk/state.h"
#include "symbols/collector.h"

#include <sys/stat.h>
#include <unistd.h>

/* Shares of max-size. */
#define SYMBOLS_LEAVE_DIVISOR 8 /* what symbols never take */
#define FREE_DIVISOR 32         /* what they leave free once they are beyond their quota */
#define HEADROOM_DIVISOR 16     /* what is kept ready for new ones */

#define COLLECTING_PASSES_MAX 8

/* File times come from a coarser clock than ours. */
#define FILE_TIME_SLACK_US 25000

struct paths {
    ARRAY(char *) list;
};

static void paths_done(struct paths *paths)
{
    array_for_each (path, &paths->list)
        free(*path);
    array_free(&paths->list);
}

/* Returns their footprint. */
static uint64_t list_incidents(const struct keeper *keeper, struct paths *paths)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, keeper->store);
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);
    uint64_t footprint = 0;
    struct stat status;

    for (struct dirent *entry; directory && (entry = directory_next(directory));) {
        if (!text_has_suffix(entry->d_name, SEALED_SUFFIX) ||
            fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        footprint += retention_footprint((uint64_t)status.st_size);
        array_push(&paths->list, xasprintf("%s/%s", folder, entry->d_name));
    }
    return footprint;
}

void keeper_measure_incidents(struct keeper *keeper)
{
    _cleanup_(paths_done) struct paths paths = {0};
    uint64_t footprint = list_incidents(keeper, &paths);

    SCOPED_LOCK(&keeper->state);
    keeper->has_garbage |= footprint < keeper->incident_bytes;
    keeper->incident_bytes = footprint;
}

static int open_symbols(const struct keeper *keeper)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_SYMBOLS, keeper->store);

    return open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static uint64_t symbol_bytes(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    return keeper->symbol_bytes;
}

/* What was saved during the walk may have been missed by it, so it is counted on top. */
static void settle_symbol_bytes(struct keeper *keeper, uint64_t before_walk, uint64_t found)
{
    SCOPED_LOCK(&keeper->state);
    keeper->symbol_bytes = found + (keeper->symbol_bytes - before_walk);
}

void keeper_measure_symbols(struct keeper *keeper)
{
    _cleanup_close_ int fd = open_symbols(keeper);
    uint64_t before = symbol_bytes(keeper);
    struct symbol_usage usage = {0};

    if (fd < 0 || symbol_store_measure(fd, &usage) >= 0)
        settle_symbol_bytes(keeper, before, usage.bytes);
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

static uint64_t most_symbol_bytes(const struct keeper *keeper)
{
    return keeper->limits.max_size - keeper->limits.max_size / SYMBOLS_LEAVE_DIVISOR;
}

uint64_t keeper_counted_symbol_bytes(const struct keeper *keeper)
{
    return MIN(keeper->symbol_bytes, most_symbol_bytes(keeper));
}

static uint64_t unused_bytes(const struct keeper *keeper)
{
    return less(keeper->limits.max_size, keeper_footprint(keeper));
}

/*
 * Within their quota, symbols push out old segments as new segments do. Beyond it they take only
 * what is unused: a segment may be tiny beside its symbols, which go only when they are collected,
 * so making room on the spot could cost all of them.
 */
static uint64_t room_by_max_size(const struct keeper *keeper)
{
    uint64_t max_size = keeper->limits.max_size;
    uint64_t room = MAX(less(symbol_store_quota(max_size), keeper->symbol_bytes),
                        less(unused_bytes(keeper), max_size / FREE_DIVISOR));

    return MIN(room, less(most_symbol_bytes(keeper), keeper->symbol_bytes));
}

uint64_t keeper_missing_symbol_room(const struct keeper *keeper)
{
    return less(keeper->limits.max_size / HEADROOM_DIVISOR, room_by_max_size(keeper)) +
           less(keeper->symbol_bytes, most_symbol_bytes(keeper));
}

uint64_t keeper_symbol_room(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    return MIN(room_by_max_size(keeper), keeper_budgets(keeper).by_keep_free / 2);
}

void keeper_symbols_grew(struct keeper *keeper, uint64_t bytes)
{
    SCOPED_LOCK(&keeper->state);
    keeper->symbol_bytes += bytes;
    keeper->has_garbage |= bytes > 0;
    if (bytes)
        keeper_ring(keeper);
}

/* The start of the oldest open segment, or INT64_MAX. */
static int64_t begin_collecting(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    int64_t since_wall_ns = INT64_MAX;

    array_for_each (shelf, &keeper->shelves)
        if ((*shelf)->has_series)
            since_wall_ns = MIN(since_wall_ns, (*shelf)->in_use_since_wall_ns);
    keeper->has_garbage = false;
    return since_wall_ns;
}

/* Fails only if the file may need symbols that we cannot learn of just now. */
static int add_needs(struct symbol_collector *collector, char *path, bool expires)
{
    struct catalog_entry entry = {.path = path, .is_open = text_has_suffix(path, OPEN_SUFFIX)};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(array_done) struct build_ids ids = {0};
    int r = catalog_open(&entry, &segment);
    struct stat status;

    /* A later release, or a repair, may yet read it. */
    if (r == -ENOTSEGMENT || r == -EBADMSG || r == -ENEWERFORMAT) {
        if (stat(path, &status) < 0)
            return errno == ENOENT ? 0 : fail_errno("cannot read %s", path);
        if (status.st_size)
            symbol_collector_need_unknown(collector, MAX(status.st_mtime, status.st_ctime) *
                                                         (int64_t)NS_PER_SEC);
        return 0;
    }
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    segment_list_ids(segment, &ids);
    array_for_each (id, &ids.list)
        symbol_collector_need(collector, id, expires && !entry.is_open);
    return 0;
}

/* The folder is read and not its shelf, which lacks the files that the keeper leaves alone. */
static int add_folder_needs(struct keeper *keeper, struct symbol_collector *collector,
                            const char *folder, bool are_segments)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);
    struct segment_name name;
    int r = 0;

    if (!directory && errno != ENOENT && errno != ENOTDIR)
        return fail_errno("cannot read %s", folder);
    for (struct dirent *entry; r >= 0 && directory && (entry = directory_next(directory));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entry->d_name);

        if (keeper_is_closing(keeper))
            return -ECANCELED;
        if (are_segments ? segment_name_parse(entry->d_name, &name)
                         : text_has_suffix(entry->d_name, SEALED_SUFFIX))
            r = add_needs(collector, path, are_segments);
    }
    return r;
}

static int add_all_needs(struct keeper *keeper, struct symbol_collector *collector)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    _cleanup_free_ char *incidents = xasprintf("%s/" STORE_INCIDENTS, keeper->store);
    int r = catalog_list_sessions(keeper->store, &names);

    if (r < 0 && r != -ENOENT)
        return r;
    array_for_each (name, &names.list) {
        _cleanup_free_ char *folder = session_folder(keeper->store, *name);

        r = add_folder_needs(keeper, collector, folder, true);
        if (r < 0)
            return r;
    }
    return add_folder_needs(keeper, collector, incidents, false);
}

/* 1 if another pass would remove more. */
static int collect_once(struct keeper *keeper, struct symbol_usage *ret)
{
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    _cleanup_close_ int fd = open_symbols(keeper);
    int64_t now_ns = wall_ns(), open_since_ns = begin_collecting(keeper);
    uint64_t before = symbol_bytes(keeper);
    int r = fd < 0 ? 0 : add_all_needs(keeper, &collector);

    *ret = (struct symbol_usage){0};
    if (fd >= 0 && r >= 0)
        r = symbol_collector_run(&collector, fd, MIN(now_ns, open_since_ns), ret);
    if (r < 0)
        return r;
    settle_symbol_bytes(keeper, before, ret->bytes);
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
static uint64_t room_to_make(struct keeper *keeper, const struct symbol_usage *usage)
{
    SCOPED_LOCK(&keeper->state);
    uint64_t missing = keeper_missing_symbol_room(keeper);
    uint64_t segments = 0;

    array_for_each (shelf, &keeper->shelves)
        segments += (*shelf)->footprint;
    if (!missing || !segments || missing > segments + usage->expiring_bytes)
        return 0;
    return unused_bytes(keeper) + 1 +
           (uint64_t)((double)missing / (double)(segments + usage->expiring_bytes) *
                      (double)segments / 2);
}

static bool has_garbage(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    return keeper->has_garbage;
}

/* Whether any went. */
static bool expire_for_symbols(struct keeper *keeper, const struct symbol_usage *usage)
{
    SCOPED_LOCK(&keeper->disk);
    uint64_t room = room_to_make(keeper, usage);

    if (room)
        (void)keeper_enforce(keeper, room, NULL);
    return room && has_garbage(keeper);
}

int keeper_collect_symbols(struct keeper *keeper)
{
    struct symbol_usage usage;
    int r;

    for (int pass = 1; (r = collect_once(keeper, &usage)) >= 0; pass++)
        if ((!r && !expire_for_symbols(keeper, &usage)) || pass == COLLECTING_PASSES_MAX)
            return 0;

    SCOPED_LOCK(&keeper->state);
    keeper->has_garbage = true;
    return r == -ECANCELED ? 0 : fail_context(r, "cannot remove unused symbols");
}
