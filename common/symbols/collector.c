#include "symbols/collector.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "symbols/store.h"

#include <sys/stat.h>
#include <unistd.h>

/* Samples keep three quarters of the store, whatever the host runs. */
#define QUOTA_DIVISOR 4
#define HEADROOM_DIVISOR 8

/* File times come from a coarse clock, and so may lie a little before what happened first. */
#define CLOCK_SLACK_NS ((int64_t)(20 * NS_PER_MS))

struct entry {
    struct build_id id;
    bool is_kernel, is_needed;
    uint64_t bytes, users;
    int64_t used_wall_ns;
};

struct survey {
    ARRAY(struct entry) entries;
    uint64_t bytes;
};

static void survey_done(struct survey *survey)
{
    array_free(&survey->entries);
}

void symbol_collector_done(struct symbol_collector *collector)
{
    intern_done(&collector->ids);
    array_free(&collector->users);
}

void symbol_collector_need(struct symbol_collector *collector, const struct build_id *id,
                           uint64_t users)
{
    uint32_t number = intern_add(&collector->ids, id, sizeof(*id));

    if (number == collector->users.count)
        array_push(&collector->users, 0);
    collector->users.items[number] += users;
}

static uint64_t users_of(const struct symbol_collector *collector, struct build_id id)
{
    uint32_t number = intern_find(&collector->ids, &id, sizeof(id));

    return number == INTERN_ABSENT ? 0 : collector->users.items[number];
}

static uint64_t disk_bytes(const struct stat *status)
{
    return MAX((uint64_t)status->st_blocks * 512, (uint64_t)status->st_size);
}

static void survey_entry(struct survey *survey, int parent_fd, const char *name, struct entry entry)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(parent_fd, name);
    struct dirent *file;
    struct stat status;

    if (!folder || fstat(dirfd(folder), &status) < 0)
        return;
    entry.bytes = disk_bytes(&status);
    entry.used_wall_ns = status.st_mtim.tv_sec * (int64_t)NS_PER_SEC + status.st_mtim.tv_nsec;
    while ((file = directory_next(folder)))
        if (fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            entry.bytes += disk_bytes(&status);
    survey->bytes += entry.bytes;
    array_push(&survey->entries, entry);
}

/* The entries in TREE/PREFIX, whose names are the rest of their ids. */
static void survey_folder(struct survey *survey, int store_fd, const char *tree, const char *prefix)
{
    _cleanup_free_ char *path = xasprintf("%s/%s", tree, prefix);
    _cleanup_(closedirp) DIR *folder = open_directory_at(store_fd, path);
    struct dirent *item;
    struct stat status;

    if (!folder || fstat(dirfd(folder), &status) < 0)
        return;
    survey->bytes += disk_bytes(&status);
    while ((item = directory_next(folder))) {
        _cleanup_free_ char *hex = xasprintf("%s%s", prefix, item->d_name);
        struct entry entry = {.is_kernel = streq(tree, SYMBOL_STORE_KERNELS)};

        if (!build_id_from_hex(hex, &entry.id))
            continue;
        entry.id.is_content_key = streq(tree, SYMBOL_STORE_CONTENT_KEYS);
        survey_entry(survey, dirfd(folder), item->d_name, entry);
    }
}

static void survey_tree(struct survey *survey, int store_fd, const char *tree)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(store_fd, tree);
    struct dirent *item;

    while (folder && (item = directory_next(folder)))
        survey_folder(survey, store_fd, tree, item->d_name);
}

static int survey_store(struct survey *survey, int store_fd)
{
    if (faccessat(store_fd, ".", R_OK | X_OK, AT_EACCESS) < 0)
        return fail_errno("cannot read the symbol store");
    survey_tree(survey, store_fd, SYMBOL_STORE_BUILD_IDS);
    survey_tree(survey, store_fd, SYMBOL_STORE_CONTENT_KEYS);
    survey_folder(survey, store_fd, SYMBOL_STORE_KERNELS, "");
    return 0;
}

static void judge_entry(struct entry *entry, const struct symbol_collector *collector,
                        const struct symbol_limits *limits)
{
    struct build_id as_key = entry->id;

    as_key.is_content_key = true; /* a kernel's folder does not say which kind its id is */
    entry->users = users_of(collector, entry->id);
    if (entry->is_kernel)
        entry->users += users_of(collector, as_key);
    entry->users += entry->used_wall_ns + CLOCK_SLACK_NS >= limits->in_use_since_wall_ns;
    entry->is_needed = entry->users > 0;
}

/* What is missed least comes first. */
static int compare_worth(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    if (a->is_needed != b->is_needed)
        return COMPARE(a->is_needed, b->is_needed);
    if (a->is_kernel != b->is_kernel)
        return COMPARE(a->is_kernel, b->is_kernel);
    if (a->users != b->users)
        return COMPARE(a->users, b->users);
    return COMPARE(a->used_wall_ns, b->used_wall_ns);
}

/* Gives the bytes freed: 0 if the entry stays. */
static uint64_t remove_entry(int store_fd, const struct entry *entry)
{
    struct symbol_path path =
        symbol_store_entry(&entry->id, entry->is_kernel ? SYMBOL_FILE_KALLSYMS : SYMBOL_FILE_ELF);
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

/* Some of the quota is kept free, or the first binaries to fill it would shut out all later ones.
 */
static bool may_stay(const struct entry *entry, uint64_t store_bytes, uint64_t quota_bytes)
{
    return entry->is_needed &&
           store_bytes <= quota_bytes - (entry->is_kernel ? 0 : quota_bytes / HEADROOM_DIVISOR);
}

int symbol_collector_run(const struct symbol_collector *collector, int store_fd,
                         const struct symbol_limits *limits, struct symbol_usage *ret)
{
    _cleanup_(survey_done) struct survey survey = {0};
    int r = survey_store(&survey, store_fd);

    if (r < 0)
        return r;
    array_for_each (entry, &survey.entries)
        judge_entry(entry, collector, limits);
    array_sort(&survey.entries, compare_worth);
    *ret = (struct symbol_usage){.bytes = survey.bytes, .entries = survey.entries.count};
    array_for_each (entry, &survey.entries) {
        uint64_t freed;

        if (may_stay(entry, ret->bytes, limits->quota_bytes))
            break;
        freed = remove_entry(store_fd, entry);
        if (!freed)
            continue;
        ret->bytes -= MIN(freed, ret->bytes);
        ret->entries--;
        ret->removed++;
        ret->evicted += entry->is_needed;
    }
    return 0;
}

int symbol_store_measure(int store_fd, struct symbol_usage *ret)
{
    _cleanup_(survey_done) struct survey survey = {0};
    int r = survey_store(&survey, store_fd);

    *ret = (struct symbol_usage){.bytes = survey.bytes, .entries = survey.entries.count};
    return r;
}

uint64_t symbol_store_quota(uint64_t max_store_bytes)
{
    return max_store_bytes / QUOTA_DIVISOR;
}
