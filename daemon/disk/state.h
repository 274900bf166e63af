/*
 * The disk manager's insides, for this folder alone. There are two locks, taken in this order:
 *
 * `disk` is held while files are made, renamed or deleted, and so may be held for long.
 * `state` is never held over I/O, so that the control thread can always take it.
 *
 * Changing a session dir's segments or its open file's name, or freeing a session dir, takes both;
 * reading those takes either. All else in a session dir, and all below `state`, takes `state`.
 */
#pragma once

#include "base/thread.h"
#include "disk/disk_manager.h"
#include "disk/session_dir.h"

struct disk_manager_pin {
    struct disk_manager *disk_manager;
    char *session;
    uint64_t from_sequence, deadline_ns;
};

struct removal {
    char *session;
    disk_manager_removed *done;
    void *context;
};

/* Keeps a chore's share of a CPU small, however large the store. */
struct pace {
    uint64_t last_ns, cost_ns;
    int result;
};

struct disk_manager {
    char *store;
    pthread_t thread;
    bool has_thread;

    /* The disk manager's thread alone. */
    struct pace listing, repairing, collecting;
    uint64_t save_boots_ns;
    int boots_result, trims_result;
    bool has_unsaved_trims;

    pthread_mutex_t disk;
    int lock_fd;
    int deletion_result;

    pthread_mutex_t state;
    pthread_cond_t wake;
    bool is_woken, must_list, is_closing;
    bool has_garbage; /* something has gone since symbols were last collected */
    struct disk_manager_limits configured, limits;
    uint64_t disk_bytes, free_bytes, symbol_bytes, incident_bytes;
    uint64_t held_bytes; /* the footprint that the store may keep, however full the disk gets */
    struct boots boots;
    struct trims trims, unlogged_trims;
    uint64_t log_trims_ns;
    bool must_save_trims;
    ARRAY(struct session_dir *) session_dirs;
    ARRAY(struct disk_manager_pin *) pins;
    ARRAY(struct removal) removals;
};

/* These need `state` held. */
struct session_dir *disk_manager_find_session_dir(struct disk_manager *disk_manager,
                                                  const char *session);
struct session_dir *disk_manager_get_session_dir(struct disk_manager *disk_manager,
                                                 const char *session);
void disk_manager_ring(struct disk_manager *disk_manager);
void disk_manager_apply_limits(struct disk_manager *disk_manager);
uint64_t disk_manager_footprint(const struct disk_manager *disk_manager);

/*
 * Less than they take only after max-size was lowered. The excess goes as segments are deleted and
 * their symbols collected; deleting segments until it fits would leave none.
 */
uint64_t disk_manager_counted_symbol_bytes(const struct disk_manager *disk_manager);

/* By how much max-size falls short of the room that is kept ready for new symbols. */
uint64_t disk_manager_missing_symbol_room(const struct disk_manager *disk_manager);
void disk_manager_add_trim(struct disk_manager *disk_manager, const struct trim *trim);
void disk_manager_forget_trims(struct disk_manager *disk_manager, const char *session,
                               bool of_incidents);

/* After people have deleted data: that room is the host's again. */
void disk_manager_release_room(struct disk_manager *disk_manager);

/* What each of the store's limits leaves for the segments of all sessions. */
struct segment_budgets {
    uint64_t by_max_size, by_keep_free;
};
struct segment_budgets disk_manager_budgets(const struct disk_manager *disk_manager);

/* Logs the result R if it is a failure other than *LAST, so that one that recurs is told once. */
void disk_manager_report(int *last, int r);

/* room.c. No lock: looks at the file system's size and free space. */
void disk_manager_measure_disk(struct disk_manager *disk_manager);

/* The rest need `disk` held, and not `state`. */

/* Makes the store and locks it, unless that lock still stands. */
int disk_manager_claim_store(struct disk_manager *disk_manager);
int disk_manager_list_session_dir(struct disk_manager *disk_manager,
                                  struct session_dir *session_dir);
int disk_manager_delete_expiring(struct disk_manager *disk_manager,
                                 struct session_dir *session_dir);

/* Deletes what has expired, and what must go for EXTRA bytes more. -ENOSPC if they do not fit. */
int disk_manager_enforce(struct disk_manager *disk_manager, uint64_t extra,
                         uint64_t *ret_next_expiry_ns);

/*
 * Whether, by the last figures, SHELF and the store are within their sizes. If so, the store holds
 * that room from then on. `state` is held.
 */
bool disk_manager_has_room(struct disk_manager *disk_manager,
                           const struct session_dir *session_dir);

/* chores.c. No lock. */
bool disk_manager_is_closing(struct disk_manager *disk_manager);
int disk_manager_take_stock(struct disk_manager *disk_manager);
void *disk_manager_run_chores(void *disk_manager);

/* records.c. No lock: the first is for the start, and the second for the disk manager's thread. */
void disk_manager_load_records(struct disk_manager *disk_manager);
void disk_manager_save_records(struct disk_manager *disk_manager, bool is_last);

/* extras.c: symbols and incidents. No lock. */
void disk_manager_measure_incidents(struct disk_manager *disk_manager);
void disk_manager_measure_symbols(struct disk_manager *disk_manager);
int disk_manager_collect_symbols(struct disk_manager *disk_manager);
