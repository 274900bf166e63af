/*
 * The segments of a session, or of any folder, with what their footers say. One thread loads it;
 * then any may read.
 */
#pragma once

#include "base/string_list.h"
#include "segment/segment.h"
#include "store/segment_name.h"

struct catalog_entry {
    char *path;
    uint64_t bytes;
    bool is_open; /* not sealed yet */
    bool is_live; /* a daemon is writing it */
    bool is_packed;
    struct segment_summary summary;
};

/* A file that is named like a segment and cannot be read as one. */
struct catalog_reject {
    char *path, *why;
    int error;         /* such as -ENEWERFORMAT, -ENOTSEGMENT or -EBADMSG */
    uint64_t sequence; /* from its name, or 0 */
    /* With a sequence: the wall times in its name, and of its last change. */
    int64_t start_ns, changed_ns;
};

/* All zeros is empty. */
struct catalog {
    ARRAY(struct catalog_entry) entries; /* by host and session, then oldest first */
    ARRAY(struct catalog_reject) rejects;
    bool is_store; /* so the time after an interrupted last segment is a gap */
};

void catalog_done(struct catalog *catalog);

/* A session that has no data gives an empty catalog. A missing store is -ENOENT. */
int catalog_load_session(struct catalog *catalog, const char *store, const char *session);

/*
 * The same, but it may leave out segments that bear neither on WINDOW's samples nor on its gaps, so
 * that a long history costs little. NULL stands for catalog_last_window() of WINDOW_DEFAULT_NS.
 */
int catalog_load_window(struct catalog *catalog, const char *store, const char *session,
                        const struct window *window);

/*
 * As catalog_load_window(), for the session's wait segments. The two above load the CPU stream.
 * So many segments after the window are loaded too, since they tell who ended its waits.
 */
#define CATALOG_LATER_WAITS 12
int catalog_load_waits(struct catalog *catalog, const char *store, const char *session,
                       const struct window *window);

/* The sessions that have a folder, sorted. */
int catalog_list_sessions(const char *store, struct string_list *ret);

/* These add to a catalog; call catalog_sort() after the last. Bad files become rejects. */
void catalog_add_file(struct catalog *catalog, const char *path);

/* Adds every *.perf.data, *.open and *.archive in FOLDER and up to this many levels below it. */
#define CATALOG_DEPTH_MAX 8
int catalog_add_folder(struct catalog *catalog, const char *folder);
void catalog_sort(struct catalog *catalog);

/* Drops the entries of other sessions. */
void catalog_keep_session(struct catalog *catalog, const char *session);

/* Moves the wait segments to WAITS, in their order. All that follows is for one stream only. */
void catalog_split_waits(struct catalog *catalog, struct catalog *waits);

/* These follow a file that was sealed or packed since it was listed. An expired one is -ENOENT. */
int catalog_open(const struct catalog_entry *entry, struct segment **ret);
int catalog_open_path(const char *path, struct segment **ret);

/* Whether the entry may have recorded some of WINDOW. */
bool catalog_entry_overlaps(const struct catalog_entry *entry, const struct window *window);

/* The last LENGTH_NS up to where the newest entry ends. The catalog must not be empty. */
struct window catalog_last_window(const struct catalog *catalog, uint64_t length_ns);

/* -ERANGE, with a message that says what is recorded, unless some entry overlaps WINDOW. */
int catalog_check_window(const struct catalog *catalog, const struct window *window);

/*
 * Adds the gaps between segments, those of unreadable first and last ones and, if the window has an
 * end, that after an interrupted last one. It reads no file; segment_add_gaps() has the rest.
 */
void catalog_add_outer_gaps(const struct catalog *catalog, const struct window *window,
                            struct gaps *gaps);

/* The same for the gaps that follow the entries from FIRST up to, but without, END. */
void catalog_add_gaps_after(const struct catalog *catalog, size_t first, size_t end,
                            const struct window *window, struct gaps *gaps);

/* Both kinds, merged. It opens only the files that have gaps. */
void catalog_add_gaps(const struct catalog *catalog, const struct window *window,
                      struct gaps *gaps);

/* Logs a line for each of the first few rejects. */
void catalog_warn_rejects(const struct catalog *catalog);
