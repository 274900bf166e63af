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
static uint64_t list_incidents(const struct disk_manager *disk_manager, struct paths *paths)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, disk_manager->store);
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

void disk_manager_measure_incidents(struct disk_manager *disk_manager)
{
    _cleanup_(paths_done) struct paths paths = {0};
    uint64_t footprint = list_incidents(disk_manager, &paths);

    SCOPED_LOCK(&disk_manager->state);
    disk_manager->has_garbage |= footprint < disk_manager->incident_bytes;
    disk_manager->incident_bytes = footprint;
}

static int open_symbols(const struct disk_manager *disk_manager)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_SYMBOLS, disk_manager->store);

    return open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static uint64_t symbol_bytes(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    return disk_manager->symbol_bytes;
}

/* What was saved during the walk may have been missed by it, so it is counted on top. */
static void settle_symbol_bytes(struct disk_manager *disk_manager, uint64_t before_walk,
                                uint64_t found)
{
    SCOPED_LOCK(&disk_manager->state);
    disk_manager->symbol_bytes = found + (disk_manager->symbol_bytes - before_walk);
}

void disk_manager_measure_symbols(struct disk_manager *disk_manager)
{
    _cleanup_close_ int fd = open_symbols(disk_manager);
    uint64_t before = symbol_bytes(disk_manager);
    struct symbol_usage usage = {0};

    if (fd < 0 || symbol_store_measure(fd, &usage) >= 0)
        settle_symbol_bytes(disk_manager, before, usage.bytes);
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

static uint64_t most_symbol_bytes(const struct disk_manager *disk_manager)
{
    return disk_manager->limits.max_size - disk_manager->limits.max_size / SYMBOLS_LEAVE_DIVISOR;
}

uint64_t disk_manager_counted_symbol_bytes(const struct disk_manager *disk_manager)
{
    return MIN(disk_manager->symbol_bytes, most_symbol_bytes(disk_manager));
}

static uint64_t unused_bytes(const struct disk_manager *disk_manager)
{
    return less(disk_manager->limits.max_size, disk_manager_footprint(disk_manager));
}

/*
 * Within their quota, symbols push out old segments as new segments do. Beyond it they take only
 * what is unused: a segment may be tiny beside its symbols, which go only when they are collected,
 * so making room on the spot could cost all of them.
 */
static uint64_t room_by_max_size(const struct disk_manager *disk_manager)
{
    uint64_t max_size = disk_manager->limits.max_size;
    uint64_t room = MAX(less(symbol_store_quota(max_size), disk_manager->symbol_bytes),
                        less(unused_bytes(disk_manager), max_size / FREE_DIVISOR));

    return MIN(room, less(most_symbol_bytes(disk_manager), disk_manager->symbol_bytes));
}

uint64_t disk_manager_missing_symbol_room(const struct disk_manager *disk_manager)
{
    return less(disk_manager->limits.max_size / HEADROOM_DIVISOR, room_by_max_size(disk_manager)) +
           less(disk_manager->symbol_bytes, most_symbol_bytes(disk_manager));
}

uint64_t disk_manager_symbol_room(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    return MIN(room_by_max_size(disk_manager), disk_manager_budgets(disk_manager).by_keep_free / 2);
}

void disk_manager_symbols_grew(struct disk_manager *disk_manager, uint64_t bytes)
{
    SCOPED_LOCK(&disk_manager->state);
    disk_manager->symbol_bytes += bytes;
    disk_manager->has_garbage |= bytes > 0;
    if (bytes)
        disk_manager_ring(disk_manager);
}

/* The start of the oldest open segment, or INT64_MAX. */
static int64_t begin_collecting(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    int64_t since_wall_ns = INT64_MAX;

    array_for_each (session_dir, &disk_manager->session_dirs)
        if ((*session_dir)->has_segment_sink)
            since_wall_ns = MIN(since_wall_ns, (*session_dir)->in_use_since_wall_ns);
    disk_manager->has_garbage = false;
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

/* The folder is read and not its session dir, which lacks the files that the disk manager leaves
 * alone. */
static int add_folder_needs(struct disk_manager *disk_manager, struct symbol_collector *collector,
                            const char *folder, bool are_segments)
{
    _cleanup_(closedirp) DIR *directory = open_directory_at(AT_FDCWD, folder);
    struct segment_name name;
    int r = 0;

    if (!directory && errno != ENOENT && errno != ENOTDIR)
        return fail_errno("cannot read %s", folder);
    for (struct dirent *entry; r >= 0 && directory && (entry = directory_next(directory));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entry->d_name);

        if (disk_manager_is_closing(disk_manager))
            return -ECANCELED;
        if (are_segments ? segment_name_parse(entry->d_name, &name)
                         : text_has_suffix(entry->d_name, SEALED_SUFFIX))
            r = add_needs(collector, path, are_segments);
    }
    return r;
}

static int add_all_needs(struct disk_manager *disk_manager, struct symbol_collector *collector)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    _cleanup_free_ char *incidents = xasprintf("%s/" STORE_INCIDENTS, disk_manager->store);
    int r = catalog_list_sessions(disk_manager->store, &names);

    if (r < 0 && r != -ENOENT)
        return r;
    array_for_each (name, &names.list) {
        _cleanup_free_ char *folder = session_folder(disk_manager->store, *name);

        r = add_folder_needs(disk_manager, collector, folder, true);
        if (r < 0)
            return r;
    }
    return add_folder_needs(disk_manager, collector, incidents, false);
}

/* 1 if another pass would remove more. */
static int collect_once(struct disk_manager *disk_manager, struct symbol_usage *ret)
{
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    _cleanup_close_ int fd = open_symbols(disk_manager);
    int64_t now_ns = wall_ns(), open_since_ns = begin_collecting(disk_manager);
    uint64_t before = symbol_bytes(disk_manager);
    int r = fd < 0 ? 0 : add_all_needs(disk_manager, &collector);

    *ret = (struct symbol_usage){0};
    if (fd >= 0 && r >= 0)
        r = symbol_collector_run(&collector, fd, MIN(now_ns, open_since_ns), ret);
    if (r < 0)
        return r;
    settle_symbol_bytes(disk_manager, before, ret->bytes);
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
static uint64_t room_to_make(struct disk_manager *disk_manager, const struct symbol_usage *usage)
{
    SCOPED_LOCK(&disk_manager->state);
    uint64_t missing = disk_manager_missing_symbol_room(disk_manager);
    uint64_t segments = 0;

    array_for_each (session_dir, &disk_manager->session_dirs)
        segments += (*session_dir)->footprint;
    if (!missing || !segments || missing > segments + usage->expiring_bytes)
        return 0;
    return unused_bytes(disk_manager) + 1 +
           (uint64_t)((double)missing / (double)(segments + usage->expiring_bytes) *
                      (double)segments / 2);
}

static bool has_garbage(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    return disk_manager->has_garbage;
}

/* Whether any went. */
static bool expire_for_symbols(struct disk_manager *disk_manager, const struct symbol_usage *usage)
{
    SCOPED_LOCK(&disk_manager->disk);
    uint64_t room = room_to_make(disk_manager, usage);

    if (room)
        (void)disk_manager_enforce(disk_manager, room, NULL);
    return room && has_garbage(disk_manager);
}

int disk_manager_collect_symbols(struct disk_manager *disk_manager)
{
    struct symbol_usage usage;
    int r;

    for (int pass = 1; (r = collect_once(disk_manager, &usage)) >= 0; pass++)
        if ((!r && !expire_for_symbols(disk_manager, &usage)) || pass == COLLECTING_PASSES_MAX)
            return 0;

    SCOPED_LOCK(&disk_manager->state);
    disk_manager->has_garbage = true;
    return r == -ECANCELED ? 0 : fail_context(r, "cannot remove unused symbols");
}
