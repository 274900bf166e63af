#include "binaries/binary_cache.h"

#include "base/array.h"
#include "base/thread.h"
#include "binaries/inline_demand.h"

#include <string.h>
#include <xxhash.h>

/* Binaries that no process maps are remembered until there are this many more. */
#define SWEEP_STEP 2048

/* A table used this lately is not dropped for another: they would only take turns. */
#define TABLE_BUSY_NS (10 * NS_PER_SEC)

/* The whole table of such a file takes little longer than a part. */
#define WHOLE_FILE_MAX_BYTES MiB

/* A table is built whole at this demand, or when it would cover one in so many of the file's pages.
 */
#define WHOLE_TABLE_DEMAND 6
#define WHOLE_TABLE_DIVISOR 8

/* On a build host most are of programs that will never run again. Beyond this, idle ones go. */
#define PARTIAL_TABLES_KEPT 512

/* A stack also holds stale return addresses, and pointers to functions. */
#define GUESSED_PAGES_MAX 32

/* What the cache allocates for a binary that is a file. */
struct cached_binary {
    struct binary binary;
    struct inline_demand inlines;
};

struct inline_demand *binary_inlines(const struct binary *binary)
{
    static struct inline_demand none = {.source = INLINE_SOURCE_NONE};

    return binary->is_vdso ? &none : &((struct cached_binary *)binary)->inlines;
}

static void binary_free(struct binary *binary)
{
    free(binary->wanted);
    array_free(&binary->sampled);
    inline_demand_done(binary_inlines(binary));
    free(binary);
}

void binary_cache_init(struct binary_cache *cache, pthread_rwlock_t *readers)
{
    *cache = (struct binary_cache){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .readers = readers,
        .vdso.is_vdso = true,
        .sweep_at = SWEEP_STEP,
    };
}

void binary_cache_done(struct binary_cache *cache)
{
    map_for_each (slot, &cache->binaries)
        binary_free(slot->value);
    map_for_each (slot, &cache->builds) {
        struct build *build = slot->value;
        struct unwind_table *table = build->table;

        unwind_table_freep(&table);
        free(build);
    }
    array_free(&cache->vdso.sampled);
    map_done(&cache->binaries);
    map_done(&cache->builds);
}

size_t binary_cache_count(struct binary_cache *cache)
{
    SCOPED_LOCK(&cache->lock);

    return cache->binaries.count;
}

void binary_cache_doubt_symbols(struct binary_cache *cache)
{
    SCOPED_LOCK(&cache->lock);

    map_for_each (slot, &cache->builds)
        ((struct build *)slot->value)->symbols_checked = false;
}

static bool binary_try_free(void *value)
{
    struct binary *binary = value;

    if (binary->users)
        return false;
    if (binary->build)
        binary->build->binaries--;
    binary_free(binary);
    return true;
}

static bool build_try_free(void *value)
{
    struct build *build = value;

    if (build->binaries || build->table)
        return false;
    free(build);
    return true;
}

static void sweep(struct map *map, bool (*try_free)(void *value))
{
    struct map kept = {0};

    map_for_each (slot, map)
        if (!try_free(slot->value))
            map_put(&kept, slot->key, slot->value);
    map_done(map);
    *map = kept;
}

struct binary *binary_cache_get(struct binary_cache *cache, const struct file_version *version)
{
    uint64_t hash = XXH3_64bits(version, sizeof(*version));
    SCOPED_LOCK(&cache->lock);
    struct binary *binary = map_get(&cache->binaries, hash);

    if (binary && memcmp(&binary->version, version, sizeof(*version)) != 0)
        return NULL;
    if (!binary) {
        binary = &xnew(struct cached_binary)->binary;
        binary->version = *version;
        inline_demand_init(binary_inlines(binary), version->size);
        map_put(&cache->binaries, hash, binary);
    }
    binary->users++;
    if (cache->binaries.count >= cache->sweep_at) {
        sweep(&cache->binaries, binary_try_free);
        sweep(&cache->builds, build_try_free);
        cache->sweep_at = cache->binaries.count + SWEEP_STEP;
    }
    return binary;
}

void binary_cache_identify(struct binary_cache *cache, struct binary *binary,
                           const struct build_id *id)
{
    uint64_t hash = XXH3_64bits(id, sizeof(*id));
    SCOPED_LOCK(&cache->lock);
    struct build *build = map_get(&cache->builds, hash);

    if (build && !build_id_equal(&build->id, id)) {
        binary->state = BINARY_UNREADABLE;
        return;
    }
    if (!build) {
        build = xnew(struct build);
        build->id = *id;
        map_put(&cache->builds, hash, build);
    }
    build->binaries++;
    binary->build = build;
    binary->state = BINARY_IDENTIFIED;
}

static bool is_built_whole(const struct binary *binary)
{
    return binary->version.size <= WHOLE_FILE_MAX_BYTES;
}

static bool want_address(struct binary *binary, const struct rules_request *request,
                         uint64_t address)
{
    return address >= request->start && address < request->end &&
           unwind_pages_add(binary->wanted, address - request->start + request->file_offset);
}

/* Each caller would cost another trip to the loader, so what looks like one is wanted too. */
static void want_callers(struct binary *binary, const struct rules_request *request)
{
    uint64_t word;

    for (size_t at = 0, added = 0;
         at + sizeof(word) <= request->stack_size && added < GUESSED_PAGES_MAX;
         at += sizeof(word)) {
        memcpy(&word, (const uint8_t *)request->stack + at, sizeof(word));
        added += want_address(binary, request, (word & UNWIND_ADDRESS_MASK) - 1);
    }
}

void binary_cache_want_rules(struct binary_cache *cache, struct binary *binary,
                             const struct rules_request *request)
{
    SCOPED_LOCK(&cache->lock);

    binary->wants_more_rules = true;
    if (is_built_whole(binary))
        return;
    if (!binary->wanted)
        binary->wanted = xnew(struct unwind_pages);
    if (want_address(binary, request, request->address))
        want_callers(binary, request);
}

bool build_note_use(struct build *build)
{
    return ++build->demand >= WHOLE_TABLE_DEMAND;
}

void binary_cache_plan_table(struct binary_cache *cache, const struct binary *binary,
                             struct table_plan *ret)
{
    SCOPED_LOCK(&cache->lock);
    struct build *build = binary->build;
    const struct unwind_table *table = build->table;
    const struct unwind_pages *covered = table ? unwind_table_pages(table) : NULL;
    uint64_t most = binary->version.size / UNWIND_PAGE_BYTES / WHOLE_TABLE_DIVISOR;

    *ret = (struct table_plan){0};
    if (table && !covered)
        return;
    if (covered)
        ret->pages = *covered;
    if (binary->wanted)
        unwind_pages_add_all(&ret->pages, binary->wanted);
    if (ret->pages.count == UNWIND_PAGES_MAX)
        build->refuses_parts = true;
    ret->wants_whole = is_built_whole(binary) || build->refuses_parts || ret->pages.count >= most ||
                       build->demand >= WHOLE_TABLE_DEMAND;
    ret->wants_part = !build->refuses_parts && ret->pages.count > (covered ? covered->count : 0);
}

enum table_choice {
    ANY_TABLE,
    PARTIAL_TABLE
};

/* Takes the table that has been unused longest, if for at least IDLE_NS. */
static struct unwind_table *detach_idlest_table(struct binary_cache *cache,
                                                enum table_choice choice, uint64_t idle_ns)
{
    SCOPED_LOCK(&cache->lock);
    struct build *idlest = NULL;

    map_for_each (slot, &cache->builds) {
        struct build *build = slot->value;

        if (build->table && (choice == ANY_TABLE || unwind_table_pages(build->table)) &&
            (!idlest || build->last_used_ns < idlest->last_used_ns))
            idlest = build;
    }
    if (!idlest || idlest->last_used_ns + idle_ns > monotonic_ns())
        return NULL;
    idlest->demand = 0;
    return atomic_exchange(&idlest->table, NULL);
}

/* False if TABLE is NULL. */
static bool free_detached_table(struct binary_cache *cache, struct unwind_table *table)
{
    if (!table)
        return false;
    /* Waits out the workers that found the table before it was detached. */
    pthread_rwlock_wrlock(cache->readers);
    pthread_rwlock_unlock(cache->readers);
    cache->table_bytes -= unwind_table_size(table);
    cache->partial_tables -= unwind_table_pages(table) != NULL;
    unwind_table_free(table);
    return true;
}

static bool drop_idlest_table(struct binary_cache *cache, enum table_choice choice,
                              uint64_t idle_ns)
{
    return free_detached_table(cache, detach_idlest_table(cache, choice, idle_ns));
}

/* So that all the parts together cost about half as much as the whole. */
static unsigned demand_of(const struct binary *binary, const struct unwind_pages *pages)
{
    uint64_t bytes = pages ? pages->count * UNWIND_PAGE_BYTES : 0;

    return 1 + (unsigned)(bytes * 2 * WHOLE_TABLE_DEMAND / MAX(binary->version.size, 1));
}

/* Samples that the new table does not serve will ask again. */
static struct unwind_table *exchange_table(struct binary_cache *cache, struct binary *binary,
                                           struct unwind_table *table)
{
    SCOPED_LOCK(&cache->lock);
    const struct unwind_table *last = binary->build->table;

    free(take_ptr(&binary->wanted));
    if (last && !unwind_table_pages(last))
        return table;
    binary->build->is_partial = unwind_table_pages(table) != NULL;
    binary->build->demand += demand_of(binary, unwind_table_pages(table));
    binary->build->last_used_ns = monotonic_ns();
    return atomic_exchange(&binary->build->table, table);
}

bool binary_cache_add_table(struct binary_cache *cache, struct binary *binary,
                            struct unwind_table *table)
{
    while (cache->partial_tables >= PARTIAL_TABLES_KEPT &&
           drop_idlest_table(cache, PARTIAL_TABLE, TABLE_BUSY_NS))
        ;
    while (cache->table_bytes + unwind_table_size(table) > TABLES_MAX_BYTES) {
        if (!drop_idlest_table(cache, ANY_TABLE, TABLE_BUSY_NS)) {
            unwind_table_free(table);
            return false;
        }
    }
    cache->table_bytes += unwind_table_size(table);
    cache->partial_tables += unwind_table_pages(table) != NULL;
    free_detached_table(cache, exchange_table(cache, binary, table));
    return true;
}

void binary_cache_drop_idle_tables(struct binary_cache *cache)
{
    while (drop_idlest_table(cache, ANY_TABLE, TABLE_IDLE_NS))
        ;
}
