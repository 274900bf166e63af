/*
 * What is known of the files that processes run. binaries.c owns these objects. Workers read the
 * atomic fields, and use a table only while they hold the process table's read lock.
 */
#pragma once

#include "base/array.h"
#include "base/build_id.h"
#include "binaries/file_finder.h"
#include "unwind/table.h"

#include <stdatomic.h>

/* One build id: all copies of a file share it, and so its table and its symbols. */
struct build {
    struct build_id id;
    _Atomic(struct unwind_table *) table;
    atomic_bool table_ordered;
    atomic_bool symbols_checked;   /* in the store, since the last segment began */
    atomic_bool has_all_symbols;   /* had them saved once, so nothing less will do */
    uint64_t symbol_cost;          /* of growing its entry; the symbols lane's */
    atomic_bool is_partial;        /* the last table ordered: the file may be needed again */
    atomic_uint demand;            /* grows with each partial table, and each second of its use */
    _Atomic uint64_t last_used_ns; /* of the table, to the second */
    size_t binaries;               /* under the lock of binaries.c */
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
    ARRAY(uint32_t) sampled; /* file offsets, in order; see symbol_demand.h */
    bool is_watched;         /* to see whether its process lasts; the symbols lane's */
    /*
     * After a failure, that step is not tried again before then; UINT64_MAX is never. These are not
     * the build's, or one doctored copy could spoil all others.
     */
    _Atomic uint64_t retry_ns, table_due_ns, symbols_due_ns;
    atomic_uint failures;
    bool is_vdso;
    struct file_version version;
};
