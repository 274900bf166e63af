#include "inventory.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <sys/stat.h>
#include <unistd.h>

#define NEWEST_PREFIX "newest/"
#define LISTING_TRIES 20
/* A folder may change twice within one step of its timestamp. */
#define TIMESTAMP_STEP_SECONDS 2

void inventory_done(struct inventory *inventory)
{
    string_list_done(&inventory->sessions);
    array_free(&inventory->segments);
    inventory->stamp = 0;
}

static uint64_t folder_stamp(const struct stat *status)
{
    return hash_pair(hash_pair(status->st_ino, (uint64_t)status->st_ctim.tv_sec),
                     (uint64_t)status->st_ctim.tv_nsec);
}

uint64_t inventory_stamp(const char *folder)
{
    struct stat status;

    if (stat(folder, &status) < 0)
        return errno == ENOENT;
    if (labs(time(NULL) - status.st_ctim.tv_sec) <= TIMESTAMP_STEP_SECONDS)
        return 0;
    return folder_stamp(&status);
}

static uint64_t store_stamp(const char *store, const struct string_list *sessions)
{
    uint64_t stamp = 1;

    array_for_each (session, sessions) {
        for (enum stream_kind stream = 0; stream < STREAM_COUNT; stream++) {
            _cleanup_free_ char *path = stream_folder(store, *session, stream);
            uint64_t own = inventory_stamp(path);

            if (!own)
                return 0;
            stamp = hash_pair(stamp, own);
        }
    }
    return stamp;
}

/* False if the folder changed meanwhile: a file that is being renamed may then have been missed. */
static bool read_folder(struct inventory *inventory, DIR *folder, struct stored_segment segment)
{
    struct stat before, after;

    rewinddir(folder);
    if (fstat(dirfd(folder), &before) < 0)
        return false;
    for (struct dirent *entry; (entry = directory_next(folder));) {
        if (!segment_name_parse(entry->d_name, &segment.name))
            continue;
        text_copy(segment.stem, MIN(sizeof(segment.stem), strcspn(entry->d_name, ".") + 1),
                  entry->d_name);
        array_push(&inventory->segments, segment);
    }
    return fstat(dirfd(folder), &after) == 0 && folder_stamp(&before) == folder_stamp(&after);
}

static int list_stream(struct inventory *inventory, const char *store, const char *session,
                       enum stream_kind stream)
{
    _cleanup_free_ char *path = stream_folder(store, session, stream);
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, path);
    size_t count = inventory->segments.count;

    if (!folder)
        return errno == ENOENT ? 0 : fail_errno("cannot read %s", path);
    for (int i = 0; i < LISTING_TRIES; i++) {
        if (read_folder(inventory, folder,
                        (struct stored_segment){.session = session, .stream = stream}))
            return 0;
        inventory->segments.count = count;
    }
    return fail(-EAGAIN, "%s changes faster than it can be listed", path);
}

int inventory_refresh(struct inventory *inventory, const char *store)
{
    _cleanup_(inventory_done) struct inventory other = {0};
    struct inventory old = *inventory;
    int r;

    if (access(store, R_OK | X_OK) < 0)
        return fail(-EIO, "cannot read the store %s: %m; check --store, and the group", store);
    r = catalog_list_sessions(store, &other.sessions);
    if (r < 0)
        return r;
    other.stamp = store_stamp(store, &other.sessions);
    if (other.stamp && other.stamp == inventory->stamp)
        return 0;
    array_for_each (session, &other.sessions) {
        if (!upload_log_key_is_valid(*session))
            continue;
        for (enum stream_kind stream = 0; stream < STREAM_COUNT && r >= 0; stream++)
            r = list_stream(&other, store, *session, stream);
        if (r < 0)
            return r;
    }
    *inventory = other;
    other = old;
    return 1;
}

static uint64_t count_missed(const struct inventory *inventory, struct upload_log *upload_log,
                             const char *session)
{
    _cleanup_free_ char *key = xasprintf(NEWEST_PREFIX "%s", session);
    uint64_t known = (uint64_t)upload_log_value(upload_log, key), newest = 0, present = 0;

    array_for_each (segment, &inventory->segments) {
        if (segment->session != session || segment->stream != STREAM_CPU || segment->name.is_open)
            continue;
        newest = MAX(newest, segment->name.sequence);
        present += segment->name.sequence > known;
    }
    /* With nothing sealed in sight, the numbers may still go on from where they were. */
    newest = newest ? MIN(newest, (uint64_t)INT64_MAX) : known;
    upload_log_set(upload_log, key, ENTRY_NOTE, (int64_t)newest)->seen = true;
    return upload_log->is_new || newest < known + present ? 0 : newest - known - present;
}

uint64_t inventory_count_missed(const struct inventory *inventory, struct upload_log *upload_log)
{
    uint64_t missed = 0;

    array_for_each (session, &inventory->sessions)
        if (upload_log_key_is_valid(*session))
            missed += count_missed(inventory, upload_log, *session);
    upload_log_sweep(upload_log, NEWEST_PREFIX);
    return missed;
}

char *inventory_key(const char *prefix, const struct stored_segment *segment)
{
    struct buffer key = {0};

    /* Each rotation makes the keys of all segments again, so this does without printf. */
    buffer_append_text(&key, prefix);
    buffer_append_text(&key, segment->session);
    buffer_append_text(&key, segment->stream == STREAM_WAITS ? "/" STORE_WAITS "/" : "/");
    buffer_append_text(&key, segment->stem);
    return buffer_take_text(&key);
}

int inventory_open(const char *store, const char *name, struct segment **ret)
{
    /* A sealed file goes before an open twin. Then the order is that of a segment's life. */
    static const char *const suffixes[] = {SEALED_SUFFIX, OPEN_SUFFIX, SEALED_SUFFIX,
                                           ARCHIVE_SUFFIX};
    size_t length = strcspn(name, "/");

    if (text_after_prefix(name + length, "/" STORE_WAITS "/"))
        length += strlen("/" STORE_WAITS);
    if (name[length])
        length += 1 + strcspn(name + length + 1, "/");
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
        _cleanup_free_ char *path =
            xasprintf("%s/" STORE_SESSIONS "/%.*s%s", store, (int)length, name, suffixes[i]);
        int r = segment_open(path, ret);

        if (r != -ENOENT)
            return r < 0 ? r : 1;
    }
    return 0;
}
