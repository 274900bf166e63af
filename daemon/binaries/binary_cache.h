/* The binaries and builds that the daemon knows, and the bound on their tables. Any thread. */
#pragma once

#include "base/array.h"
#include "base/build_id.h"
#include "base/clock.h"
#include "base/map.h"
#include "binaries/file_finder.h"
#include "unwind/table.h"

#include <pthread.h>
#include <stdatomic.h>

/*
 * What is known of the files that processes run. binaries.c owns these objects. Workers read the
 * atomic fields, and use a table only while they hold the process table's read lock.
 */
/* One build id: all copies of a file share it, and so its table and its symbols. */
struct build {
    struct build_id id;
    _Atomic(struct unwind_table *) table;
    atomic_bool table_ordered;
    atomic_bool slow_whole_ordered; /* parts go on being built meanwhile */
    atomic_bool refuses_parts;      /* they would be slow, or have too many pages */
    atomic_bool symbols_checked;    /* in the store, since the last segment began */
    atomic_bool has_all_symbols;    /* had them saved once, so nothing less will do */
    uint64_t symbol_cost;           /* of growing its entry; the symbols thread's */
    atomic_bool is_partial;         /* the last table ordered: the file may be needed again */
    atomic_uint demand;             /* grows with each partial table, and each second of its use */
    _Atomic uint64_t last_used_ns;  /* of the table, to the second */
    size_t binaries;                /* under the lock of binaries.c */
};

enum binary_state {
    BINARY_UNREAD,
    BINARY_IDENTIFIED,
    BINARY_NOT_ELF,
    BINARY_UNREADABLE,
};

/* One version of one inode, or the vdso. */
struct binary {
    atomic_uint users; /* it is freed some time after this falls to 0 */
    _Atomic enum binary_state state;
    struct build *build; /* once identified */
    atomic_bool queued, wants_table;
    atomic_bool wants_more_rules; /* than the table has */
    struct unwind_pages *wanted;  /* under the cache's lock; may be NULL */
    atomic_bool symbols_ordered, wants_more_symbols, wants_all_symbols;
    ARRAY(uint32_t) sampled; /* file offsets, in order; see binaries.c */
    bool is_watched;         /* to see whether its process lasts; the symbols thread's */
    /*
     * After a failure, that step is not tried again before then; UINT64_MAX is never. These are not
     * the build's, or one doctored copy could spoil all others.
     */
    _Atomic uint64_t retry_ns, table_due_ns, symbols_due_ns;
    atomic_uint failures;
    bool is_vdso;
    struct file_version version;
};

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

/* Neither, if the table has all that is wanted. */
struct table_plan {
    bool wants_whole, wants_part;
    struct unwind_pages pages; /* of the part */
};

void binary_cache_plan_table(struct binary_cache *cache, const struct binary *binary,
                             struct table_plan *ret);

/* The caller of the next two must not hold `readers`. */

/*
 * Takes over TABLE, in place of its build's last, unless that is whole. False if there is no room
 * beside the tables in use.
 */
bool binary_cache_add_table(struct binary_cache *cache, struct binary *binary,
                            struct unwind_table *table);
void binary_cache_drop_idle_tables(struct binary_cache *cache);
