/*
 * The keeper owns the store: it locks it, repairs it at start, knows its segments, and deletes the
 * oldest to stay within the limits. It has a thread of its own for that.
 *
 * Any thread may call. Only functions marked "blocks" wait for the disk.
 */
#pragma once

#include "store/catalog.h"

/* For either limit: 10% of the file system; and the smaller of 5% and 2 GiB. */
#define KEEPER_LIMIT_DEFAULT UINT64_MAX

/* A client cannot hold segments for longer. */
#define KEEPER_PIN_MAX_NS (10 * NS_PER_MIN)

struct keeper_limits {
    uint64_t max_size, keep_free;
};

struct store_usage {
    struct keeper_limits limits; /* with defaults worked out */
    uint64_t bytes;              /* in all, with the next two */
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

struct keeper;
struct keeper_pin;

/* Blocks. Makes STORE if need be. -EBUSY if another daemon has it. */
int keeper_open(const char *store, const struct keeper_limits *limits, struct keeper **ret);

/* Blocks. Every series and pin must be gone. */
void keeper_free(struct keeper *keeper);
DEFINE_CLEANUP(struct keeper *, keeper_free)

/* Absolute. */
const char *keeper_store(const struct keeper *keeper);
void keeper_set_limits(struct keeper *keeper, const struct keeper_limits *limits);

/* Has the store looked over soon, as after saving an incident. */
void keeper_wake(struct keeper *keeper);

/* How long before NOW THEN was, as keep-time counts: without the time between boots. */
uint64_t keeper_age(struct keeper *keeper, const struct instant *then, const struct instant *now);

/* Call it after deleting one. IS_EARLY: for room, before its time. */
void keeper_incident_went(struct keeper *keeper, const struct catalog_entry *incident,
                          bool is_early);

/* Blocks. Deletes old data until BYTES more are within the limits; -ENOSPC if they cannot be. */
int keeper_make_room(struct keeper *keeper, uint64_t bytes);

/* How many more bytes of symbols may be saved now; and how many were. */
uint64_t keeper_symbol_room(struct keeper *keeper);
void keeper_symbols_grew(struct keeper *keeper, uint64_t bytes);

struct store_usage keeper_store_usage(struct keeper *keeper);

/* All zeros for an unknown session. */
struct session_usage keeper_session_usage(struct keeper *keeper, const char *session);

/* The sessions that have data or a series, sorted. */
void keeper_list_sessions(struct keeper *keeper, struct session_names *ret);

/*
 * Keeps the segments that overlap WINDOW, and all later ones, from expiring until keeper_unpin()
 * or KEEPER_PIN_MAX_NS. Only keep-free overrides a pin. If COVERING is not NULL it gets those that
 * overlap, with their path, synced length, state, and the summary's span, sequence and samples.
 */
struct keeper_pin *keeper_pin(struct keeper *keeper, const char *session,
                              const struct window *window, struct catalog *covering);
void keeper_unpin(struct keeper_pin *pin);
DEFINE_CLEANUP(struct keeper_pin *, keeper_unpin)

/*
 * Has the keeper's thread delete the session's segments, and its folder unless other files are in
 * it. That thread then calls DONE, at the latest during keeper_free(), with 1, or 0 if there were
 * none, or an error whose error_text() it may read: -EBUSY while the session has a series.
 */
typedef void keeper_removed(int result, void *context);
void keeper_remove(struct keeper *keeper, const char *session, keeper_removed *done, void *context);
