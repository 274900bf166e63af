/*
 * The name of everything in the store. Any thread.
 *
 *     STORE/sessions/NAME/20260301T030700Z-000041.archive
 *     STORE/sessions/NAME/20260301T031200Z-000042.perf.data
 *     STORE/sessions/NAME/20260301T031700Z-000043.open
 *     STORE/sessions/NAME/waits/20260301T031200Z-000042.perf.data
 *     STORE/incidents/ANYTHING.perf.data
 *     STORE/incidents/waits/ANYTHING.perf.data
 *     STORE/symbols/
 *     STORE/trims.json
 */
#pragma once

#include "base/array.h"
#include "base/units.h"
#include "perfdata/wait.h"

#define STORE_SESSIONS "sessions"
#define STORE_WAITS "waits"
#define STORE_INCIDENTS "incidents"
#define STORE_SYMBOLS "symbols"
#define STORE_TRIMS "trims.json"
#define STORE_DIRECTORY_MODE 0750
#define STORE_FILE_MODE 0640
#define SEALED_SUFFIX ".perf.data"
#define OPEN_SUFFIX ".open"
#define ARCHIVE_SUFFIX ".archive"

struct segment_name {
    int64_t start_sec; /* wall time, for people; only the sequence gives the order */
    uint64_t sequence;
    bool is_open, is_packed;
};

/* True only for what segment_name_format() makes. */
bool segment_name_parse(const char *text, struct segment_name *ret);
struct short_text segment_name_format(const struct segment_name *name);

struct segment_names {
    ARRAY(struct segment_name) list;
};

/* Whether NAME, or a path, ends like a segment's or an archive's. */
bool has_segment_suffix(const char *name);

/* By sequence, and each segment once: as perf.data if it has two forms. A missing folder is empty.
 */
int segment_names_list(const char *folder, struct segment_names *ret);
void segment_names_done(struct segment_names *names);

/* The caller frees these. OPEN_PATH ends in OPEN_SUFFIX. */
char *segment_name_path(const char *folder, const struct segment_name *name);
char *sealed_path_of(const char *open_path);
char *incident_waits_path(const char *incident_path);

/* Where the file is after it was sealed, or else packed; NULL if PATH has no later form. */
char *next_path_of(const char *path);
char *session_folder(const char *store, const char *session);
char *stream_folder(const char *store, const char *session, enum stream_kind stream);
