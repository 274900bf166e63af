/* The binaries and builds that the daemon knows, and the bound on their tables. Any thread. */
#pragma once

#include "base/clock.h"
#include "base/map.h"
#include "process/binary.h"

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
};

void binary_cache_init(struct binary_cache *cache, pthread_rwlock_t *readers);
void binary_cache_done(struct binary_cache *cache);
size_t binary_cache_count(struct binary_cache *cache);

/* Counts the caller among its users. NULL only if two versions have one hash. */
struct binary *binary_cache_get(struct binary_cache *cache, const struct file_version *version);

void binary_cache_identify(struct binary_cache *cache, struct binary *binary,
                           const struct build_id *id);

/* The caller of the next two must not hold `readers`. */

/* Takes over TABLE. False if there is no room beside the tables in use. */
bool binary_cache_add_table(struct binary_cache *cache, struct build *build,
                            struct unwind_table *table);
void binary_cache_drop_idle_tables(struct binary_cache *cache);
