/* The binaries and builds that the daemon knows, and the bound on their tables. Any thread. */
#pragma once

#include "base/clock.h"
#include "base/map.h"
#include "binaries/binary.h"

#include <pthread.h>

/* For all unwind tables together. The largest programs of a distribution need 2 to 5 MiB each. */
#define TABLES_MAX_BYTES (64 * MiB)
#define TABLE_IDLE_NS (10 * NS_PER_MIN)

struct binary_cache {
    pthread_mutex_t lock;
    pthread_rwlock_t *readers; /* held by whoever uses a table */
    struct map binaries, builds;
    struct binary vdso;
    size_t sweep_at;
    _Atomic uint64_t table_bytes;
    atomic_size_t partial_tables;
};

void binary_cache_init(struct binary_cache *cache, pthread_rwlock_t *readers);
void binary_cache_done(struct binary_cache *cache);
size_t binary_cache_count(struct binary_cache *cache);

/* Counts the caller among its users. NULL only if two versions have one hash. */
struct binary *binary_cache_get(struct binary_cache *cache, const struct file_version *version);

void binary_cache_identify(struct binary_cache *cache, struct binary *binary,
                           const struct build_id *id);

/* Has each build's saved symbols checked when it is next sampled: they may be gone or damaged. */
void binary_cache_doubt_symbols(struct binary_cache *cache);

/*
 * A table follows the samples: it has rules for the pages of code that stacks have come through,
 * and is built again when they reach another. It is built for the whole file once that is cheaper.
 */

/* Where a stack needs rules. */
struct rules_request {
    uint64_t address;
    uint64_t start, end, file_offset; /* of the mapping that holds it */
    const void *stack;                /* the sample's copy, which hints at the callers */
    size_t stack_size;
};

void binary_cache_want_rules(struct binary_cache *cache, struct binary *binary,
                             const struct rules_request *request);

/* Counts a second in which the table was used. True if it is now worth having whole. */
bool build_note_use(struct build *build);

/* False if the table has all that is wanted. No pages in RET means the whole file. */
bool binary_cache_plan_table(struct binary_cache *cache, const struct binary *binary,
                             struct unwind_pages *ret);

/* The caller of the next two must not hold `readers`. */

/* Takes over TABLE, in place of its build's last. False if there is no room beside the tables in
 * use. */
bool binary_cache_add_table(struct binary_cache *cache, struct binary *binary,
                            struct unwind_table *table);
void binary_cache_drop_idle_tables(struct binary_cache *cache);
