/*
 * What the disk manager remembers of the folder of one stream of a session. The disk is the truth
 * and this a cache of its footers, so whatever people do to the folder is put right by listing it
 * again.
 *
 * disk_manager.c says which locks guard it.
 */
#pragma once

#include "disk/retention.h"

struct kept_segments {
    ARRAY(struct kept_segment) list;
};

struct session_dir {
    char *session, *folder;
    enum stream_kind stream;
    struct retention retention; /* the segment sink's, or else the newest segment's */
    uint64_t archive_after_ns;  /* likewise */
    uint64_t next_sequence;
    bool is_listed; /* at least once */

    struct kept_segments segments; /* oldest first, without the open one */
    uint64_t bytes, footprint;     /* their sums */
    int64_t end_wall_ns;           /* the latest time in any of them */
    size_t n_expiring;             /* of the oldest, being deleted */
    struct expiry expiring_by;

    uint64_t sink_sequence; /* of the first segment of the segment sink */
    bool has_sink;
    bool has_open;
    bool has_rounds;                 /* the open segment has been synced */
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
    uint64_t archive_after_ns;
};

struct session_dir *session_dir_new(const char *store, const char *session,
                                    enum stream_kind stream);
void session_dir_free(struct session_dir *dir);

/* Reads the footers that DIR does not know. The first time, it logs the files that it leaves. */
int session_dir_list(const struct session_dir *dir, struct session_dir_listing *ret);

/* Takes over the listing's segments. */
void session_dir_adopt(struct session_dir *dir, struct session_dir_listing *listing);

enum segment_step {
    SEGMENT_STEP_BEGUN,
    SEGMENT_STEP_SYNCED,
    SEGMENT_STEP_CLOSED, /* sealed or given up: it joins the others */
    SEGMENT_STEP_DISCARDED,
};

/* What has become of the open segment. */
void session_dir_note_segment(struct session_dir *dir, enum segment_step step,
                              const struct kept_segment *segment);
void session_dir_drop_expiring(struct session_dir *dir);

/* NULL if it is not there. */
struct kept_segment *session_dir_find(const struct session_dir *dir,
                                      const struct segment_name *name);
void session_dir_note_packed(struct session_dir *dir, struct kept_segment *segment, uint64_t bytes);

/* The disk space that it took as perf.data. */
uint64_t unpacked_footprint(const struct kept_segment *segment);

/* Deletes the files of the expiring segments, going on after a failure. */
int session_dir_unlink_expiring(const struct session_dir *dir);

/* Seals what a crash or a failure left open, going on after a failure. Returns how many. */
int session_dir_repair(const struct session_dir *dir, const char *store);

/* Deletes the temporary and duplicate files that a crash has left. */
void session_dir_remove_leftovers(const struct session_dir *dir);

/* How fast its segment sink writes perf.data; 0 if there is none, or it is too early to tell. */
double session_dir_bytes_per_ns(const struct session_dir *dir);
