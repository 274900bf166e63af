/*
 * A scan lists in the upload log what the bucket should hold; a send puts one such entry there.
 * Below the prefix, the objects are
 *
 *     segments/day=2026-03-01/host=web1/SESSION/STEM-HASH.perf.data
 *     tables/day=2026-03-01/host=web1/SESSION-STEM-HASH.jsonl.gz
 *     incidents/day=2026-03-01/host=web1/STEM-HASH.perf.data
 *     symbols/PATH.zst
 *
 * HASH begins the SHA-256 of the perf.data file, so two hosts of one name never overwrite each
 * other. Tables have a tree of their own, because SQL engines read every file in a folder.
 */
#include "s3/bucket.h"

#include "base/file.h"
#include "base/text.h"
#include "failure.h"
#include "http.h"
#include "inventory.h"
#include "s3/s3.h"
#include "s3/spool.h"
#include "segment/redact.h"
#include "store/catalog.h"
#include "symbols/store.h"

#include <errno.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>

/* The upload log's keys. */
#define KEY_SEGMENT "segment/"   /* SESSION/STEM */
#define KEY_TABLE "table/"       /* SESSION/STEM */
#define KEY_INCIDENT "incident/" /* STEM */
#define KEY_SYMBOLS "symbols/"   /* the path in the symbol store */

#define HASH_DIGITS 16
#define HOST_MAX_BYTES 80 /* once encoded, it must still fit the name of a downloaded folder */

/* The symbol store is a wide tree, so it is walked only this often, and with each new segment. */
#define SYMBOLS_SCAN_INTERVALS 30
#define SYMBOLS_DEPTH_MAX 4

DEFINE_CLEANUP(FTS *, fts_close)

enum bucket_tree {
    TREE_SEGMENTS,
    TREE_TABLES,
    TREE_INCIDENTS,
};

struct bucket_file {
    const char *name; /* "SESSION/STEM", or an incident's "STEM" */
    const char *host; /* any bytes, or NULL */
    int64_t start_wall_ns;
    const char *sha256_hex;
};

struct bucket {
    struct destination destination;
    const struct shipment *shipment;
    struct s3 s3;
    struct inventory inventory;
    uint64_t incidents_stamp;
    uint64_t symbols_due_ns; /* monotonic */
};

static const struct entry_kind kinds[DESTINATION_KINDS_MAX] = {
    {KEY_SYMBOLS, .is_urgent = true},
    {KEY_INCIDENT, .is_urgent = true, .counts_expiry = true},
    {KEY_SEGMENT, .counts_expiry = true},
    {KEY_TABLE, .is_urgent = false},
};

/* Marks KEY as still in the store. False if it is not in the upload log. */
static bool mark_seen(struct upload_log *upload_log, const char *key)
{
    struct entry *entry = upload_log_find(upload_log, key);

    if (entry)
        entry->seen = true;
    return entry;
}

/* As mark_seen(), but a new key is added, and waits from when PATH was written. */
static void want(struct upload_log *upload_log, const char *key, const char *path)
{
    int64_t ready_ns = wall_ns();
    struct stat status;

    if (mark_seen(upload_log, key) || !upload_log_key_is_valid(key))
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

    if (mark_seen(upload_log, key))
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

static int scan_incidents(struct bucket *bucket, const char *store, struct upload_log *upload_log)
{
    _cleanup_free_ char *folder = xasprintf("%s/" STORE_INCIDENTS, store);
    uint64_t stamp = inventory_stamp(folder);
    int r = stamp && stamp == bucket->incidents_stamp ? 0 : want_incidents(folder, upload_log);

    bucket->incidents_stamp = r < 0 ? 0 : stamp;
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
    if (mark_seen(upload_log, full_key) ||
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

static int scan_store(struct destination *destination, struct upload_log *upload_log)
{
    struct bucket *bucket = (struct bucket *)destination;
    const struct shipment *shipment = bucket->shipment;
    int r = inventory_refresh(&bucket->inventory, shipment->store);

    if (r < 0)
        return r;
    if (r > 0 && want_segments(&bucket->inventory, shipment, upload_log))
        bucket->symbols_due_ns = 0;
    r = scan_incidents(bucket, shipment->store, upload_log);
    if (r < 0 || monotonic_ns() < bucket->symbols_due_ns)
        return r;
    bucket->symbols_due_ns =
        monotonic_ns() + SYMBOLS_SCAN_INTERVALS * shipment->options->interval_ns;
    return want_symbols(shipment->store, upload_log);
}

static void append_partition(struct buffer *key, const struct bucket_file *file)
{
    _cleanup_free_ char *host =
        xstrndup(file->host && *file->host ? file->host : "unknown", HOST_MAX_BYTES);
    time_t seconds = file->start_wall_ns / (int64_t)NS_PER_SEC;
    char day[32] = "";
    struct tm parts;

    if (gmtime_r(&seconds, &parts))
        (void)strftime(day, sizeof(day), "%Y-%m-%d", &parts);
    buffer_printf(key, "day=%s/host=", day);
    /* This is also how Hive escapes a partition's value, so the engines decode it. */
    http_append_encoded(key, host, "");
}

static char *bucket_key(enum bucket_tree tree, const struct bucket_file *file)
{
    static const char *const folders[] = {"segments", "tables", "incidents"};
    _cleanup_free_ char *name = xstrdup(file->name);
    char *slash = strchr(name, '/');
    struct buffer key = {0};

    if (slash && tree == TREE_TABLES)
        *slash = '-';
    buffer_printf(&key, "%s/", folders[tree]);
    append_partition(&key, file);
    buffer_printf(&key, "/%s-%.*s%s", name, HASH_DIGITS, file->sha256_hex,
                  tree == TREE_TABLES ? ".jsonl.gz" : SEALED_SUFFIX);
    return buffer_take_text(&key);
}

static int put(struct bucket *bucket, struct upload_log *upload_log, const struct s3_object *object)
{
    int r = s3_put(&bucket->s3, object);

    if (r < 0)
        return r;
    upload_log_add(upload_log, TOTAL_SENT, 1);
    upload_log_add(upload_log, TOTAL_BYTES, object->checksums.size);
    return SEND_DONE;
}

/* Asking first spares the compression and the upload: another host has usually been quicker. */
static int send_symbols(struct bucket *bucket, struct upload_log *upload_log, const char *version)
{
    /* A partial file may have grown since the scan, and goes under the name that it has now. */
    _cleanup_free_ char *name =
        xstrndup(version, (size_t)(strchrnul(basename(version), '-') - version));
    _cleanup_free_ char *path = xasprintf("%s/" STORE_SYMBOLS "/%s", bucket->shipment->store, name);
    _cleanup_free_ char *key = NULL;
    _cleanup_close_ int source_fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    _cleanup_close_ int fd = -1;
    struct s3_object object = {.content_type = "application/zstd", .keep_existing = true};
    struct symbol_check check;
    int r;

    if (source_fd < 0)
        return errno == ENOENT ? SEND_EXPIRED : fail_errno("cannot read it");
    r = symbol_checksum_verify(
        source_fd, streq(basename(name), "kallsyms") ? SYMBOL_FILE_KALLSYMS : SYMBOL_FILE_ELF,
        &check);
    if (r < 0)
        return r == -EBADMSG ? SEND_EXPIRED : r;
    object.key = key =
        xasprintf(STORE_SYMBOLS "/%s%s.zst", name, symbol_store_partial_suffix(&check).text);
    r = s3_exists(&bucket->s3, key, object.content_type);
    if (r != 0)
        return r < 0 ? r : SEND_DONE;
    r = symbol_store_rebase(name, &source_fd);
    if (r >= 0)
        r = spool_compressed(source_fd, &fd);
    if (r >= 0)
        r = checksums_of_file(fd, &object.checksums);
    object.fd = fd;
    return r < 0 ? r : put(bucket, upload_log, &object);
}

static const char *host_of(const struct description *description)
{
    const char *label = labels_get(&description->labels, "host");

    return label ? label : description->hostname;
}

static int send_file(struct bucket *bucket, struct upload_log *upload_log, enum bucket_tree tree,
                     const char *name, const struct segment *segment)
{
    struct s3_object object = {.content_type = "application/octet-stream", .fd = segment->fd};
    const struct bucket_file file = {name, host_of(&segment->description),
                                     span_wall_start(&segment->summary.span),
                                     object.checksums.sha256_hex};
    _cleanup_free_ char *key = NULL;
    _cleanup_close_ int made_fd = -1;
    int r = checksums_of_file(segment->fd, &object.checksums);

    if (r < 0)
        return r;
    /* From the stored bytes and not those sent, so that every version repeats on the same key. */
    object.key = key = bucket_key(tree, &file);
    if (tree == TREE_TABLES) {
        object.content_type = "application/gzip";
        r = spool_table(bucket->shipment, segment, &made_fd);
    } else {
        r = segment_redact(segment, &made_fd);
    }
    if (r >= 0 && made_fd >= 0) {
        object.fd = made_fd;
        r = checksums_of_file(made_fd, &object.checksums);
    }
    return r < 0 ? r : put(bucket, upload_log, &object);
}

static int send_recording(struct bucket *bucket, struct upload_log *upload_log,
                          enum bucket_tree tree, const char *name)
{
    _cleanup_free_ char *path =
        xasprintf("%s/%s/%s" SEALED_SUFFIX, bucket->shipment->store,
                  tree == TREE_INCIDENTS ? STORE_INCIDENTS : STORE_SESSIONS, name);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    int r = segment_open(path, &segment);

    if (r >= 0)
        r = send_file(bucket, upload_log, tree, name, segment);
    return inventory_read_outcome(r);
}

static int send_entry(struct destination *destination, struct upload_log *upload_log,
                      const struct entry *entry)
{
    struct bucket *bucket = (struct bucket *)destination;
    const char *name = strchr(entry->key, '/') + 1;
    int r;

    bucket->s3.retry_after_ns = 0;
    if (text_after_prefix(entry->key, KEY_SYMBOLS))
        r = send_symbols(bucket, upload_log, name);
    else if (text_after_prefix(entry->key, KEY_INCIDENT))
        r = send_recording(bucket, upload_log, TREE_INCIDENTS, name);
    else if (text_after_prefix(entry->key, KEY_TABLE))
        r = send_recording(bucket, upload_log, TREE_TABLES, name);
    else
        r = send_recording(bucket, upload_log, TREE_SEGMENTS, name);
    destination->retry_after_ns = bucket->s3.retry_after_ns;
    return r;
}

static void free_bucket(struct destination *destination)
{
    struct bucket *bucket = (struct bucket *)destination;

    s3_done(&bucket->s3);
    inventory_done(&bucket->inventory);
    free(destination->address);
    free(bucket);
}

int bucket_new(const struct shipment *shipment, struct destination **ret)
{
    const struct s3_options *options = &shipment->options->s3;
    struct bucket *bucket = xnew(struct bucket);
    _cleanup_(destination_freep) struct destination *destination = &bucket->destination;
    int r;

    bucket->shipment = shipment;
    *destination = (struct destination){
        .name = "s3",
        .address = xasprintf("%s %s %s", options->endpoint, options->bucket, options->prefix),
        .kinds = kinds,
        .scan = scan_store,
        .send = send_entry,
        .free = free_bucket,
    };
    r = s3_init(&bucket->s3, shipment->options, shipment->rate_limit);
    if (r < 0)
        return fail_context(r, "s3");
    *ret = take_ptr(&destination);
    return 0;
}
