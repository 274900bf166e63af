/*
 * What the disk manager remembers of one session's folder. The disk is the truth and this a cache
 * of its footers, so whatever people do to the folder is put right by listing it again.
 *
 * state.h says which locks guard it.
 */
#pragma once

#include "disk/retention.h"

struct kept_segments {
    ARRAY(struct kept_segment) list;
};

struct session_dir {
    char *session, *folder;
    struct retention retention; /* the segment sink', or else the newest segment's */
    uint64_t next_sequence;
    bool is_listed; /* at least once */

    struct kept_segments segments; /* oldest first, without the open one */
    uint64_t bytes, footprint;     /* their sums */
    int64_t end_wall_ns;           /* the latest time in any of them */
    size_t n_expiring;             /* of the oldest, being deleted */
    struct expiry expiring_by;

    uint64_t segment_sink_sequence; /* of the first segment of the segment sink */
    bool has_segment_sink;
    bool has_open;
    struct kept_segment open;        /* as of its last sync */
    struct kept_segment first_round; /* the same, as of its first */
    uint64_t open_footprint;         /* with the room set aside for writing and sealing it */
    int64_t in_use_since_wall_ns;    /* symbols touched since are in no sealed index yet */
};

/* A folder as it was found. */
struct session_dir_listing {
    struct kept_segments segments;
    uint64_t last_sequence; /* files of a newer format included */
    bool has_retention;
    struct retention retention;
};

struct session_dir *session_dir_new(const char *store, const char *session);
void session_dir_free(struct session_dir *session_dir);

/* Reads the footers that SHELF does not know. The first time, it logs the files that it leaves. */
int session_dir_list(const struct session_dir *session_dir, struct session_dir_listing *ret);

/* Takes over the listing's segments. */
void session_dir_adopt(struct session_dir *session_dir, struct session_dir_listing *listing);

/* The open segment joins the others. */
void session_dir_close_open(struct session_dir *session_dir);
void session_dir_drop_expiring(struct session_dir *session_dir);

/* Deletes the files of the expiring segments, going on after a failure. */
int session_dir_unlink_expiring(const struct session_dir *session_dir);

/* Seals what a crash or a failure left open, going on after a failure. Returns how many. */
int session_dir_repair(const struct session_dir *session_dir);
