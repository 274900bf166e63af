#include "binaries/mapped_file.h"

#include "base/clock.h"
#include "base/text.h"
#include "binaries/binary_cache.h"
#include "perfdata/format.h"

#include <xxhash.h>

#define DELETED_SUFFIX " (deleted)"

/* Once all paths together take this much, further files go by their last component. */
#define PATHS_MAX_BYTES (32 * MiB)

static atomic_size_t path_bytes;

static size_t path_length(const char *name)
{
    return strlen(name) - (text_has_suffix(name, DELETED_SUFFIX) ? strlen(DELETED_SUFFIX) : 0);
}

struct mapped_file *mapped_file_new(const struct file_key *key, const char *name)
{
    const char *last = strrchr(name, '/');
    const char *path = last && path_bytes > PATHS_MAX_BYTES ? last : name;
    size_t length = path_length(path);
    struct mapped_file *file = xcalloc(1, sizeof(*file) + length + 1);

    path_bytes += length;
    atomic_init(&file->references, 1);
    file->key = *key;
    text_copy(file->path, length + 1, path);
    file->path_hash = XXH3_64bits(path, length);
    return file;
}

struct mapped_file *mapped_file_ref(struct mapped_file *file)
{
    if (file)
        atomic_fetch_add_explicit(&file->references, 1, memory_order_relaxed);
    return file;
}

void mapped_file_unref(struct mapped_file *file)
{
    if (!file || --file->references)
        return;
    if (file->binary)
        file->binary->users--;
    path_bytes -= strlen(file->path);
    free(file);
}

void mapped_file_settle(struct mapped_file *file, struct binary *binary)
{
    file->binary = binary;
    file->settled = true;
}

bool mapping_name_is_anonymous(const char *name)
{
    static const char *const prefixes[] = {ANON_MAP_NAME, "/dev/zero", "/anon_hugepage", "/SYSV"};

    if (name[0] != '/')
        return !streq(name, VDSO_MAP_NAME);
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        if (name[1] == prefixes[i][1] && text_after_prefix(name, prefixes[i]))
            return true;
    /* libhugetlbfs gets its memory from deleted files. */
    return text_after_prefix(strrchr(name, '/'), "/libhugetlbfs.tmp.");
}

void new_mappings_done(struct new_mappings *new_mappings)
{
    array_for_each (new_mapping, &new_mappings->list) {
        mapped_file_unref((*new_mapping)->file);
        free(*new_mapping);
    }
    array_free(&new_mappings->list);
    map_done(&new_mappings->by_file);
    memset(new_mappings->recent, 0, sizeof(new_mappings->recent));
}

/* What was out of reach through one process may be within reach through another. */
static bool can_share(const struct mapped_file *file, const struct file_key *key)
{
    return (!file->settled || file->binary) && memcmp(&file->key, key, sizeof(*key)) == 0;
}

/* The vdso of 32-bit processes has the name of the other one, and lies below 4 GiB. */
static bool is_low(const struct file_site *site)
{
    return site->end <= UINT32_MAX;
}

static struct new_mapping **recent_slot(struct new_mappings *new_mappings,
                                        const struct file_key *key)
{
    return &new_mappings->recent[hash_u64(key->inode) % ARRAY_SIZE(new_mappings->recent)];
}

struct mapped_file *new_mappings_repeat(struct new_mappings *new_mappings,
                                        const struct file_key *key, const char *name,
                                        const struct file_site *site)
{
    struct new_mapping *recent = *recent_slot(new_mappings, key);

    if (!recent || !can_share(recent->file, key) || is_low(&recent->site) != is_low(site) ||
        !streq(recent->file->path, name))
        return NULL;
    recent->site = *site;
    return recent->file;
}

struct mapped_file *new_mappings_add(struct new_mappings *new_mappings, const struct file_key *key,
                                     const char *name, const struct file_site *site,
                                     uint64_t time_ns)
{
    uint64_t seed = hash_pair(key->device, key->inode) + is_low(site);
    size_t length = path_length(name);
    uint64_t hash = XXH3_64bits_withSeed(name, length, seed);
    struct new_mapping *new_mapping = map_get(&new_mappings->by_file, hash);
    struct mapped_file *file;

    if (new_mapping && can_share(new_mapping->file, key) &&
        strlen(new_mapping->file->path) == length &&
        memcmp(new_mapping->file->path, name, length) == 0) {
        new_mapping->site = *site;
        return mapped_file_ref(new_mapping->file);
    }
    file = mapped_file_new(key, name);
    if (new_mappings->list.count >= NEW_MAPPINGS_MAX) {
        mapped_file_settle(file, NULL);
        return file;
    }
    new_mapping = xmemdup(&(struct new_mapping){file, *site, time_ns, 0}, sizeof(*new_mapping));
    array_push(&new_mappings->list, new_mapping);
    map_put(&new_mappings->by_file, hash, new_mapping);
    *recent_slot(new_mappings, key) = new_mapping;
    return mapped_file_ref(file);
}

struct mapped_file *new_mappings_add_moved(struct new_mappings *new_mappings,
                                           const struct mapped_file *original, uint64_t offset,
                                           const struct file_site *site)
{
    struct new_mapping new_mapping = {.site = *site, .first_ns = monotonic_ns(), .offset = offset};

    if (new_mappings->list.count >= NEW_MAPPINGS_MAX)
        return NULL;
    new_mapping.file = mapped_file_new(&original->key, original->path);
    new_mapping.file->moves = (uint8_t)(original->moves + 1);
    array_push(&new_mappings->list, xmemdup(&new_mapping, sizeof(new_mapping)));
    return mapped_file_ref(new_mapping.file);
}
