/*
 * The disk manager owns the store: it locks it, repairs it at start, knows its segments, and
 * deletes the oldest to stay within the limits. It has a thread of its own for that.
 *
 * Any thread may call. Only functions marked "blocks" wait for the disk.
 */
#pragma once

#include "store/catalog.h"

/* For either limit: 10% of the file system; and the smaller of 5% and 2 GiB. */
#define DISK_MANAGER_LIMIT_DEFAULT UINT64_MAX

/* A client cannot hold segments for longer. */
#define DISK_MANAGER_PIN_MAX_NS (10 * NS_PER_MIN)

struct disk_manager_limits {
    uint64_t max_size, keep_free;
};

struct store_usage {
    struct disk_manager_limits limits; /* with defaults worked out */
    uint64_t bytes;                    /* in all, with the next two */
    uint64_t symbol_bytes, incident_bytes;
    uint64_t free_bytes; /* on the file system, when last looked at */
};

struct session_usage {
    uint64_t segments, bytes; /* the open one included */
    int64_t oldest_wall_ns;   /* 0 if there are no segments */
    uint64_t history_ns;      /* from the oldest sample to now */
    uint64_t reach_ns;        /* what the limits will allow at the present rate; 0 if unknown */
    const char *reach_limit;  /* "keep-time", "keep-size", "max-size" or "keep-free" */
    bool falls_short;         /* of keep-time */
};

struct disk_manager;
struct disk_manager_pin;

/* Blocks. Makes STORE if need be. -EBUSY if another daemon has it. */
int disk_manager_open(const char *store, const struct disk_manager_limits *limits,
                      struct disk_manager **ret);

/* Blocks. Every segment sink and pin must be gone. */
void disk_manager_free(struct disk_manager *disk_manager);
DEFINE_CLEANUP(struct disk_manager *, disk_manager_free)

/* Absolute. */
const char *disk_manager_store(const struct disk_manager *disk_manager);
void disk_manager_set_limits(struct disk_manager *disk_manager,
                             const struct disk_manager_limits *limits);

/* Has the store looked over soon, as after saving an incident. */
void disk_manager_wake(struct disk_manager *disk_manager);

/* How long before NOW THEN was, as keep-time counts: without the time between boots. */
uint64_t disk_manager_age(struct disk_manager *disk_manager, const struct instant *then,
                          const struct instant *now);

/* Call it after deleting one. IS_EARLY: for room, before its time. */
void disk_manager_incident_went(struct disk_manager *disk_manager,
                                const struct catalog_entry *incident, bool is_early);

/* Blocks. Deletes old data until BYTES more are within the limits; -ENOSPC if they cannot be. */
int disk_manager_make_room(struct disk_manager *disk_manager, uint64_t bytes);

/* How many more bytes of symbols may be saved now; and how many were. */
uint64_t disk_manager_symbol_room(struct disk_manager *disk_manager);
void disk_manager_symbols_grew(struct disk_manager *disk_manager, uint64_t bytes);

struct store_usage disk_manager_store_usage(struct disk_manager *disk_manager);

/* All zeros for an unknown session. */
struct session_usage disk_manager_session_usage(struct disk_manager *disk_manager,
                                                const char *session);

/* The sessions that have data or a segment sink, sorted. */
void disk_manager_list_sessions(struct disk_manager *disk_manager, struct session_names *ret);

/*
 * Keeps the segments that overlap WINDOW, and all later ones, from expiring until
 * disk_manager_unpin() or DISK_MANAGER_PIN_MAX_NS. Only keep-free overrides a pin. If COVERING is
 * not NULL it gets those that overlap, with their path, synced length, state, and the summary's
 * span, sequence and samples.
 */
struct disk_manager_pin *disk_manager_pin(struct disk_manager *disk_manager, const char *session,
                                          const struct window *window, struct catalog *covering);
void disk_manager_unpin(struct disk_manager_pin *pin);
DEFINE_CLEANUP(struct disk_manager_pin *, disk_manager_unpin)

/*
 * Has the disk manager's thread delete the session's segments, and its folder unless other files
 * are in it. That thread then calls DONE, at the latest during disk_manager_free(), with 1, or 0 if
 * there were none, or an error whose error_text() it may read: -EBUSY while the session has a
 * segment sink.
 */
typedef void disk_manager_removed(int result, void *context);
void disk_manager_remove(struct disk_manager *disk_manager, const char *session,
                         disk_manager_removed *done, void *context);
