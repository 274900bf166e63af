/*
 * What the keeper remembers of one session's folder. The disk is the truth and this a cache of its
 * footers, so whatever people do to the folder is put right by listing it again.
 *
 * state.h says which locks guard it.
 */
#pragma once

#include "disk/retention.h"

struct kept_segments {
    ARRAY(struct kept_segment) list;
};

struct shelf {
    char *session, *folder;
    struct retention retention; /* the series', or else the newest segment's */
    uint64_t next_sequence;
    bool is_listed; /* at least once */

    struct kept_segments segments; /* oldest first, without the open one */
    uint64_t bytes, footprint;     /* their sums */
    int64_t end_wall_ns;           /* the latest time in any of them */
    size_t n_doomed;               /* of the oldest, being deleted */
    struct expiry doomed_by;

    uint64_t series_sequence; /* of the first segment of the series */
    bool has_series;
    bool has_open;
    struct kept_segment open;        /* as of its last sync */
    struct kept_segment first_round; /* the same, as of its first */
    uint64_t open_footprint;         /* with the room set aside for writing and sealing it */
    int64_t in_use_since_wall_ns;    /* symbols touched since are in no sealed index yet */
};

/* A folder as it was found. */
struct shelf_listing {
    struct kept_segments segments;
    uint64_t last_sequence; /* files of a newer format included */
    bool has_retention;
    struct retention retention;
};

struct shelf *shelf_new(const char *store, const char *session);
void shelf_free(struct shelf *shelf);

/* Reads the footers that SHELF does not know. The first time, it logs the files that it leaves. */
int shelf_list(const struct shelf *shelf, struct shelf_listing *ret);

/* Takes over the listing's segments. */
void shelf_adopt(struct shelf *shelf, struct shelf_listing *listing);

/* The open segment joins the others. */
void shelf_close_open(struct shelf *shelf);
void shelf_drop_doomed(struct shelf *shelf);

/* Deletes the files of the doomed segments, going on after a failure. */
int shelf_unlink_doomed(const struct shelf *shelf);

/* Seals what a crash or a failure left open, going on after a failure. Returns how many. */
int shelf_repair(const struct shelf *shelf);
