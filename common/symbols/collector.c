#include "symbols/collector.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "symbols/store.h"

#include <sys/stat.h>
#include <unistd.h>

#define QUOTA_DIVISOR 4

/* An entry may be saved after its segment was sealed, and clocks may be set back. */
#define LATE_ENTRY_NS ((int64_t)(60 * NS_PER_MIN))

/* File times come from a coarse clock, and so may lie a little before what happened first. */
#define CLOCK_SLACK_NS ((int64_t)(20 * NS_PER_MS))

struct entry {
    struct build_id id;
    bool is_kernel;
    uint64_t bytes;
    int64_t made_wall_ns, used_wall_ns;
};

struct listing {
    ARRAY(struct entry) entries;
    uint64_t bytes;
};

static void listing_done(struct listing *listing)
{
    array_free(&listing->entries);
}

void symbol_collector_done(struct symbol_collector *collector)
{
    intern_done(&collector->expiring);
    intern_done(&collector->lasting);
}

void symbol_collector_need(struct symbol_collector *collector, const struct build_id *id,
                           bool expires)
{
    intern_add(expires ? &collector->expiring : &collector->lasting, id, sizeof(*id));
}

void symbol_collector_need_unknown(struct symbol_collector *collector, int64_t written_wall_ns)
{
    collector->unknown_until_wall_ns =
        MAX(collector->unknown_until_wall_ns, written_wall_ns + LATE_ENTRY_NS);
}

static bool is_among(const struct intern *ids, const struct entry *entry)
{
    struct build_id as_key = entry->id;

    as_key.is_content_key = true; /* a kernel's folder does not say which kind its id is */
    return intern_find(ids, &entry->id, sizeof(entry->id)) != INTERN_ABSENT ||
           (entry->is_kernel && intern_find(ids, &as_key, sizeof(as_key)) != INTERN_ABSENT);
}

/* 0 if the file system does not say. */
static int64_t birth_wall_ns(int fd)
{
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) < 0 || !(status.stx_mask & STATX_BTIME))
        return 0;
    return status.stx_btime.tv_sec * (int64_t)NS_PER_SEC + status.stx_btime.tv_nsec;
}

static int64_t changed_wall_ns(const struct stat *status)
{
    return status->st_mtim.tv_sec * (int64_t)NS_PER_SEC + status->st_mtim.tv_nsec;
}

static uint64_t disk_bytes(const struct stat *status)
{
    return MAX((uint64_t)status->st_blocks * 512, (uint64_t)status->st_size);
}

static void list_entry(struct listing *listing, int parent_fd, const char *name, struct entry entry)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(parent_fd, name);
    struct dirent *file;
    struct stat status;

    if (!folder || fstat(dirfd(folder), &status) < 0)
        return;
    entry.bytes = disk_bytes(&status);
    entry.used_wall_ns = changed_wall_ns(&status);
    entry.made_wall_ns = birth_wall_ns(dirfd(folder));
    while ((file = directory_next(folder))) {
        if (fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        entry.bytes += disk_bytes(&status);
        /* In a copy of a store, only the times of change are the original's. */
        entry.made_wall_ns = MIN(entry.made_wall_ns, status.st_mtime * (int64_t)NS_PER_SEC);
    }
    listing->bytes += entry.bytes;
    array_push(&listing->entries, entry);
}

/* The entries in TREE/PREFIX, whose names are the rest of their ids. */
static void list_folder(struct listing *listing, int store_fd, const char *tree, const char *prefix)
{
    _cleanup_free_ char *path = xasprintf("%s/%s", tree, prefix);
    _cleanup_(closedirp) DIR *folder = open_directory_at(store_fd, path);
    struct dirent *item;
    struct stat status;

    if (!folder || fstat(dirfd(folder), &status) < 0)
        return;
    listing->bytes += disk_bytes(&status);
    while ((item = directory_next(folder))) {
        _cleanup_free_ char *hex = xasprintf("%s%s", prefix, item->d_name);
        struct entry entry = {.is_kernel = streq(tree, SYMBOL_STORE_KERNELS)};

        if (!build_id_from_hex(hex, &entry.id))
            continue;
        entry.id.is_content_key = streq(tree, SYMBOL_STORE_CONTENT_KEYS);
        list_entry(listing, dirfd(folder), item->d_name, entry);
    }
}

static void list_tree(struct listing *listing, int store_fd, const char *tree)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(store_fd, tree);
    struct dirent *item;

    while (folder && (item = directory_next(folder)))
        list_folder(listing, store_fd, tree, item->d_name);
}

static int list_store(struct listing *listing, int store_fd)
{
    if (faccessat(store_fd, ".", R_OK | X_OK, AT_EACCESS) < 0)
        return fail_errno("cannot read the symbol store");
    list_tree(listing, store_fd, SYMBOL_STORE_BUILD_IDS);
    list_tree(listing, store_fd, SYMBOL_STORE_CONTENT_KEYS);
    list_folder(listing, store_fd, SYMBOL_STORE_KERNELS, "");
    return 0;
}

static struct symbol_path path_of(const struct entry *entry)
{
    return symbol_store_entry(&entry->id,
                              entry->is_kernel ? SYMBOL_FILE_KALLSYMS : SYMBOL_FILE_ELF);
}

/* Gives the bytes freed: 0 if the entry stays. */
static uint64_t remove_entry(int store_fd, const struct entry *entry)
{
    struct symbol_path path = path_of(entry);
    _cleanup_(closedirp) DIR *folder = open_directory_at(store_fd, path.text);
    struct dirent *file;
    struct stat parent;

    while (folder && (file = directory_next(folder)))
        (void)unlinkat(dirfd(folder), file->d_name, 0);
    if (unlinkat(store_fd, path.text, AT_REMOVEDIR) < 0)
        return 0;
    *strrchr(path.text, '/') = '\0';
    if (fstatat(store_fd, path.text, &parent, 0) == 0 &&
        unlinkat(store_fd, path.text, AT_REMOVEDIR) == 0)
        return entry->bytes + disk_bytes(&parent);
    return MAX(entry->bytes, 1);
}

static bool count_if_needed(const struct symbol_collector *collector, const struct entry *entry,
                            int64_t in_use_since_wall_ns, struct symbol_usage *usage)
{
    bool is_in_use = entry->used_wall_ns + CLOCK_SLACK_NS >= in_use_since_wall_ns;

    if (is_among(&collector->lasting, entry) ||
        entry->made_wall_ns < collector->unknown_until_wall_ns)
        return true;
    if (is_among(&collector->expiring, entry)) {
        usage->expiring_bytes += is_in_use ? 0 : entry->bytes;
        return true;
    }
    usage->only_in_use += is_in_use;
    return is_in_use;
}

/* Listing a large store takes a while, in which the binary may have run again. */
static bool is_untouched(int store_fd, const struct entry *entry)
{
    struct stat status;

    return fstatat(store_fd, path_of(entry).text, &status, 0) == 0 &&
           changed_wall_ns(&status) == entry->used_wall_ns;
}

int symbol_collector_run(const struct symbol_collector *collector, int store_fd,
                         int64_t in_use_since_wall_ns, struct symbol_usage *ret)
{
    _cleanup_(listing_done) struct listing listing = {0};
    int r = list_store(&listing, store_fd);

    if (r < 0)
        return r;
    *ret = (struct symbol_usage){.bytes = listing.bytes, .entries = listing.entries.count};
    array_for_each (entry, &listing.entries) {
        uint64_t freed;

        if (count_if_needed(collector, entry, in_use_since_wall_ns, ret) ||
            !is_untouched(store_fd, entry))
            continue;
        freed = remove_entry(store_fd, entry);
        ret->bytes -= MIN(freed, ret->bytes);
        ret->entries -= freed > 0;
        ret->removed += freed > 0;
    }
    return 0;
}

int symbol_store_measure(int store_fd, struct symbol_usage *ret)
{
    _cleanup_(listing_done) struct listing listing = {0};
    int r = list_store(&listing, store_fd);

    *ret = (struct symbol_usage){.bytes = listing.bytes, .entries = listing.entries.count};
    return r;
}

uint64_t symbol_store_quota(uint64_t max_store_bytes)
{
    return max_store_bytes / QUOTA_DIVISOR;
}
