/* What the store holds beside segments: symbols, and incidents. Both count towards max-size. */
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "storage/keeper/state.h"
#include "symbols/collector.h"

#include <sys/stat.h>

/* File times come from a coarser clock than ours. */
#define FILE_TIME_SLACK_NS (20 * (int64_t)NS_PER_MS)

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

uint64_t keeper_symbol_room(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    uint64_t quota = symbol_store_quota(keeper->limits.max_size);

    /* Old segments give way to symbols, as they do to new segments. */
    return MIN(quota - MIN(keeper->symbol_bytes, quota), keeper_budgets(keeper).by_keep_free / 2);
}

void keeper_symbols_grew(struct keeper *keeper, uint64_t bytes)
{
    SCOPED_LOCK(&keeper->state);
    keeper->symbol_bytes += bytes;
    keeper->has_garbage |= bytes > 0;
    if (bytes)
        keeper_ring(keeper);
}

static struct symbol_limits list_segments(struct keeper *keeper, struct paths *paths)
{
    SCOPED_LOCK(&keeper->state);
    struct symbol_limits limits = {symbol_store_quota(keeper->limits.max_size), wall_ns()};

    array_for_each (shelf, &keeper->shelves) {
        if ((*shelf)->has_series)
            limits.in_use_since_wall_ns =
                MIN(limits.in_use_since_wall_ns, (*shelf)->in_use_since_wall_ns);
        if ((*shelf)->has_open)
            array_push(&paths->list, segment_name_path((*shelf)->folder, &(*shelf)->open.name));
        array_for_each (segment, &(*shelf)->segments.list)
            array_push(&paths->list, segment_name_path((*shelf)->folder, &segment->name));
    }
    limits.in_use_since_wall_ns -= FILE_TIME_SLACK_NS;
    keeper->has_garbage = false;
    return limits;
}

/* Fails only if the file may need symbols that we cannot learn of just now. */
static int add_needs(struct symbol_collector *collector, char *path)
{
    struct catalog_entry entry = {.path = path, .is_open = text_has_suffix(path, OPEN_SUFFIX)};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(array_done) struct build_ids ids = {0};
    int r = catalog_open(&entry, &segment);

    if (r == -ENOENT || r == -ENOTSEGMENT || r == -EBADMSG || r == -ENEWERFORMAT)
        return 0;
    if (r < 0)
        return r;
    segment_list_ids(segment, &ids);
    array_for_each (id, &ids.list)
        symbol_collector_need(collector, id, 1);
    return 0;
}

int keeper_collect_symbols(struct keeper *keeper)
{
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    _cleanup_(paths_done) struct paths paths = {0};
    _cleanup_close_ int fd = open_symbols(keeper);
    struct symbol_limits limits = list_segments(keeper, &paths);
    uint64_t before = symbol_bytes(keeper);
    struct symbol_usage usage = {0};
    int r = 0;

    list_incidents(keeper, &paths);
    for (size_t i = 0; fd >= 0 && r >= 0 && i < paths.list.count; i++)
        r = keeper_is_closing(keeper) ? -ECANCELED : add_needs(&collector, paths.list.items[i]);
    if (fd >= 0 && r >= 0)
        r = symbol_collector_run(&collector, fd, &limits, &usage);
    if (r < 0) {
        SCOPED_LOCK(&keeper->state);
        keeper->has_garbage = true;
        return r == -ECANCELED ? 0 : fail_context(r, "cannot remove unused symbols");
    }
    settle_symbol_bytes(keeper, before, usage.bytes);
    if (usage.evicted)
        log_warning("removed the symbols of %zu binaries that recordings still use, to stay within "
                    "%s; raise max-size",
                    usage.evicted, format_size(limits.quota_bytes).text);
    return 0;
}
