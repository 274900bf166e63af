/*
 * The keeper's insides, for this folder alone. There are two locks, taken in this order:
 *
 * `disk` is held while files are made, renamed or deleted, and so may be held for long.
 * `state` is never held over I/O, so that the control thread can always take it.
 *
 * Changing a shelf's segments or its open file's name, or freeing a shelf, takes both; reading
 * those takes either. All else in a shelf, and all below `state`, takes `state`.
 */
#pragma once

#include "base/thread.h"
#include "disk/disk_manager.h"
#include "disk/session_dir.h"

struct keeper_pin {
    struct keeper *keeper;
    char *session;
    uint64_t from_sequence, deadline_ns;
};

struct removal {
    char *session;
    keeper_removed *done;
    void *context;
};

/* Keeps a chore's share of a CPU small, however large the store. */
struct pace {
    uint64_t last_ns, cost_ns;
    int result;
};

struct keeper {
    char *store;
    pthread_t thread;
    bool has_thread;

    /* The keeper's thread alone. */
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
    struct keeper_limits configured, limits;
    uint64_t disk_bytes, free_bytes, symbol_bytes, incident_bytes;
    uint64_t held_bytes; /* the footprint that the store may keep, however full the disk gets */
    struct boots boots;
    struct trims trims, unlogged_trims;
    uint64_t log_trims_ns;
    bool must_save_trims;
    ARRAY(struct shelf *) shelves;
    ARRAY(struct keeper_pin *) pins;
    ARRAY(struct removal) removals;
};

/* These need `state` held. */
struct shelf *keeper_find_shelf(struct keeper *keeper, const char *session);
struct shelf *keeper_get_shelf(struct keeper *keeper, const char *session);
void keeper_ring(struct keeper *keeper);
void keeper_apply_limits(struct keeper *keeper);
uint64_t keeper_footprint(const struct keeper *keeper);

/*
 * Less than they take only after max-size was lowered. The excess goes as segments are deleted and
 * their symbols collected; deleting segments until it fits would leave none.
 */
uint64_t keeper_counted_symbol_bytes(const struct keeper *keeper);

/* By how much max-size falls short of the room that is kept ready for new symbols. */
uint64_t keeper_missing_symbol_room(const struct keeper *keeper);
void keeper_add_trim(struct keeper *keeper, const struct trim *trim);
void keeper_forget_trims(struct keeper *keeper, const char *session, bool of_incidents);

/* After people have deleted data: that room is the host's again. */
void keeper_release_room(struct keeper *keeper);

/* What each of the store's limits leaves for the segments of all sessions. */
struct segment_budgets {
    uint64_t by_max_size, by_keep_free;
};
struct segment_budgets keeper_budgets(const struct keeper *keeper);

/* Logs the result R if it is a failure other than *LAST, so that one that recurs is told once. */
void keeper_report(int *last, int r);

/* room.c. No lock: looks at the file system's size and free space. */
void keeper_measure_disk(struct keeper *keeper);

/* The rest need `disk` held, and not `state`. */

/* Makes the store and locks it, unless that lock still stands. */
int keeper_claim_store(struct keeper *keeper);
int keeper_list_shelf(struct keeper *keeper, struct shelf *shelf);
int keeper_delete_doomed(struct keeper *keeper, struct shelf *shelf);

/* Deletes what has expired, and what must go for EXTRA bytes more. -ENOSPC if they do not fit. */
int keeper_enforce(struct keeper *keeper, uint64_t extra, uint64_t *ret_next_expiry_ns);

/*
 * Whether, by the last figures, SHELF and the store are within their sizes. If so, the store holds
 * that room from then on. `state` is held.
 */
bool keeper_has_room(struct keeper *keeper, const struct shelf *shelf);

/* chores.c. No lock. */
bool keeper_is_closing(struct keeper *keeper);
int keeper_take_stock(struct keeper *keeper);
void *keeper_run_chores(void *keeper);

/* records.c. No lock: the first is for the start, and the second for the keeper's thread. */
void keeper_load_records(struct keeper *keeper);
void keeper_save_records(struct keeper *keeper, bool is_last);

/* extras.c: symbols and incidents. No lock. */
void keeper_measure_incidents(struct keeper *keeper);
void keeper_measure_symbols(struct keeper *keeper);
int keeper_collect_symbols(struct keeper *keeper);
