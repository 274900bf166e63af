#include "s3/bucket_scan.h"

#include "base/file.h"
#include "base/text.h"
#include "symbols/store.h"

#include <errno.h>
#include <fts.h>
#include <sys/stat.h>

/* The symbol store is a wide tree, so it is walked only this often, and with each new segment. */
#define SYMBOLS_SCAN_INTERVALS 30
#define SYMBOLS_DEPTH_MAX 4

DEFINE_CLEANUP(FTS *, fts_close)

/* Marks KEY as still in the store. False if it is not in the upload log. */
static bool see(struct upload_log *upload_log, const char *key)
{
    struct entry *entry = upload_log_find(upload_log, key);

    if (entry)
        entry->seen = true;
    return entry;
}

/* As see(), but a new key is added, and waits from when PATH was written. */
static void want(struct upload_log *upload_log, const char *key, const char *path)
{
    int64_t ready_ns = wall_ns();
    struct stat status;

    if (see(upload_log, key) || !upload_log_key_is_valid(key))
        return;
    if (stat(path, &status) == 0 && status.st_mtime > 0 &&
        status.st_mtime < ready_ns / (int64_t)NS_PER_SEC)
        ready_ns = status.st_mtime * (int64_t)NS_PER_SEC;
    upload_log_set(upload_log, key, ENTRY_WAITING, ready_ns)->seen = true;
}

/* True if it is new. */
static bool want_segment(struct upload_log *upload_log, const char *prefix, const char *store,
                         const struct stored_segment *segment)
{
    _cleanup_free_ char *key = inventory_key(prefix, segment);
    _cleanup_free_ char *path = NULL;

    if (see(upload_log, key))
        return false;
    path = xasprintf("%s/" STORE_SESSIONS "/%s" SEALED_SUFFIX, store, key + strlen(prefix));
    want(upload_log, key, path);
    return true;
}

/* True if there are new ones. */
static bool want_segments(const struct inventory *inventory, const struct shipment *shipment,
                          struct upload_log *upload_log)
{
    bool any_new = false;

    array_for_each (segment, &inventory->segments) {
        if (segment->name.is_open)
            continue;
        any_new |= want_segment(upload_log, KEY_SEGMENT, shipment->store, segment);
        if (shipment->options->s3.tables)
            want_segment(upload_log, KEY_TABLE, shipment->store, segment);
    }
    upload_log_add(upload_log, TOTAL_EXPIRED,
                   upload_log_sweep(upload_log, KEY_SEGMENT) +
                       inventory_count_missed(inventory, upload_log));
    upload_log_sweep(upload_log, KEY_TABLE);
    return any_new;
}

static int want_incidents(const char *folder_path, struct upload_log *upload_log)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, folder_path);

    if (!folder && errno != ENOENT)
        return fail_errno("cannot read %s", folder_path);
    for (struct dirent *entry; folder && (entry = directory_next(folder));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder_path, entry->d_name);
        _cleanup_free_ char *key = xasprintf(KEY_INCIDENT "%s", entry->d_name);

        if (!text_has_suffix(entry->d_name, SEALED_SUFFIX) || entry->d_name[0] == '.')
            continue;
        key[strlen(key) - strlen(SEALED_SUFFIX)] = '\0';
        want(upload_log, key, path);
    }
    upload_log_add(upload_log, TOTAL_EXPIRED, upload_log_sweep(upload_log, KEY_INCIDENT));
    return 0;
}

static int scan_incidents(struct bucket_scan *scan, const char *store,
                          struct upload_log *upload_log)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, store);
    uint64_t stamp = inventory_stamp(folder);
    int r = stamp && stamp == scan->incidents_stamp ? 0 : want_incidents(folder, upload_log);

    scan->incidents_stamp = r < 0 ? 0 : stamp;
    return r;
}

static bool is_symbol_file(const FTSENT *file)
{
    return file->fts_info == FTS_F && file->fts_level > 1 &&
           (streq(file->fts_name, "elf") || streq(file->fts_name, "vdso") ||
            streq(file->fts_name, "kallsyms"));
}

/* A partial file grows, so each version has a key of its own. A damaged one waits to be healed. */
static void want_symbol_file(struct upload_log *upload_log, int store_fd, const char *name,
                             const char *path)
{
    _cleanup_free_ char *full_key = xasprintf(KEY_SYMBOLS "%s", name);
    _cleanup_free_ char *key = NULL;
    _cleanup_close_ int fd = -1;
    struct symbol_check check = {0};

    /* Why a file cannot be read is told when it is to be sent. */
    if (see(upload_log, full_key) ||
        symbol_store_open_path(store_fd, name, &fd, &check) == -EBADMSG)
        return;
    key = xasprintf("%s%s", full_key, symbol_store_partial_suffix(&check).text);
    want(upload_log, key, path);
}

static int want_symbols(const char *store, struct upload_log *upload_log)
{
    _cleanup_free_ char *root = xasprintf("%s/" STORE_SYMBOLS, store);
    _cleanup_close_ int store_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    _cleanup_(fts_closep) FTS *walk =
        fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);

    if (!walk)
        return fail_errno("cannot read %s", root);
    for (FTSENT *file; (file = fts_read(walk));) {
        if (file->fts_info == FTS_DNR && file->fts_errno != ENOENT)
            return fail(-EIO, "cannot read %s: %s", file->fts_path, strerror(file->fts_errno));
        if (file->fts_level >= SYMBOLS_DEPTH_MAX)
            fts_set(walk, file, FTS_SKIP);
        if (is_symbol_file(file))
            want_symbol_file(upload_log, store_fd, file->fts_path + strlen(root) + 1,
                             file->fts_path);
    }
    upload_log_sweep(upload_log, KEY_SYMBOLS);
    return 0;
}

int bucket_scan(struct bucket_scan *scan, const struct shipment *shipment,
                struct upload_log *upload_log)
{
    int r = inventory_refresh(&scan->inventory, shipment->store);

    if (r < 0)
        return r;
    if (r > 0 && want_segments(&scan->inventory, shipment, upload_log))
        scan->symbols_due_ns = 0;
    r = scan_incidents(scan, shipment->store, upload_log);
    if (r < 0 || monotonic_ns() < scan->symbols_due_ns)
        return r;
    scan->symbols_due_ns = monotonic_ns() + SYMBOLS_SCAN_INTERVALS * shipment->options->interval_ns;
    return want_symbols(shipment->store, upload_log);
}
