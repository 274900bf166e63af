#include "commands/store_usage.h"

#include "base/file.h"
#include "store/catalog.h"
#include "store/segment_name.h"

#include <fts.h>
#include <sys/stat.h>

DEFINE_CLEANUP(FTS *, fts_close)

static uint64_t folder_bytes(const char *store, const char *folder)
{
    _cleanup_free_ char *path = xasprintf("%s/%s", store, folder);
    _cleanup_(fts_closep) FTS *walk =
        fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    uint64_t bytes = 0;

    for (FTSENT *file; walk && (file = fts_read(walk));)
        if (file->fts_info == FTS_F)
            bytes += (uint64_t)file->fts_statp->st_size;
    return bytes;
}

static void add_history(json_object *session, const struct catalog *catalog)
{
    struct instant start = segment_summary_start(&catalog->entries.items[0].summary);
    struct instant end = segment_summary_end(&array_last(&catalog->entries)->summary);
    struct instant now = instant_now();

    json_set_int(session, "history_us",
                 MAX(instant_distance(&start, &now), 0) / (int64_t)NS_PER_US);
    json_set_int(session, "last_sync_us", end.wall_ns / (int64_t)NS_PER_US);
}

/* Returns its bytes. */
static uint64_t add_session(json_object *sessions, const char *store, const char *name)
{
    _cleanup_(catalog_done) struct catalog catalog = {0};
    json_object *session;
    uint64_t bytes = 0;

    if (catalog_load_session(&catalog, store, name) < 0 || !catalog.entries.count)
        return 0;
    array_for_each (entry, &catalog.entries)
        bytes += entry->bytes;
    session = json_append(sessions, json_new_object());
    json_set_text(session, "name", name);
    json_set_uint(session, "bytes_stored", bytes);
    json_set_uint(session, "segments_stored", catalog.entries.count);
    add_history(session, &catalog);
    return bytes;
}

json_object *survey_store(const char *store)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    json_object *status = json_new_object(), *sessions, *disk;
    uint64_t symbols = folder_bytes(store, STORE_SYMBOLS);
    uint64_t incidents = folder_bytes(store, STORE_INCIDENTS), bytes = symbols + incidents;

    sessions = json_set(status, "sessions", json_new_array());
    if (catalog_list_sessions(store, &names) < 0)
        return status;
    array_for_each (name, &names.list)
        bytes += add_session(sessions, store, *name);
    disk = json_set(status, "disk", json_new_object());
    json_set_uint(disk, "bytes", bytes);
    json_set_uint(disk, "symbol_bytes", symbols);
    json_set_uint(disk, "incident_bytes", incidents);
    return status;
}

/* By name alone: this runs every minute, and must not read thousands of footers. */
static char *newest_path(const char *store, const char *session, int64_t *ret_start_sec)
{
    _cleanup_free_ char *path = session_folder(store, session);
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, path);
    struct segment_name name, newest = {0};

    for (struct dirent *entry; folder && (entry = directory_next(folder));)
        if (segment_name_parse(entry->d_name, &name) && name.sequence > newest.sequence)
            newest = name;
    *ret_start_sec = newest.start_sec;
    return newest.sequence ? segment_name_path(path, &newest) : NULL;
}

bool survey_newest_description(const char *store, struct description *ret)
{
    _cleanup_(session_names_done) struct session_names names = {0};
    int64_t best_sec = INT64_MIN;

    if (catalog_list_sessions(store, &names) < 0)
        return false;
    array_for_each (name, &names.list) {
        int64_t start_sec;
        _cleanup_free_ char *path = newest_path(store, *name, &start_sec);
        _cleanup_(segment_freep) struct segment *segment = NULL;

        if (!path || start_sec <= best_sec ||
            catalog_open(&(struct catalog_entry){.path = path, .is_open = true}, &segment) < 0)
            continue;
        best_sec = start_sec;
        description_done(ret);
        description_copy(ret, &segment->description);
    }
    return best_sec != INT64_MIN;
}
