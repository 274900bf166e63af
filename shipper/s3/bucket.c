/* The S3 destination. */
#include "base/file.h"
#include "base/text.h"
#include "failure.h"
#include "s3/bucket_key.h"
#include "s3/bucket_scan.h"
#include "s3/s3.h"
#include "s3/spool.h"
#include "segment/redact.h"
#include "symbols/store.h"

struct bucket {
    struct destination destination;
    const struct shipment *shipment;
    struct s3 s3;
    struct bucket_scan scan;
};

static const struct entry_kind kinds[DESTINATION_KINDS_MAX] = {
    {KEY_SYMBOLS, .is_urgent = true},
    {KEY_INCIDENT, .is_urgent = true, .counts_expiry = true},
    {KEY_SEGMENT, .counts_expiry = true},
    {KEY_TABLE, .is_urgent = false},
};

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
    return inventory_judge_reading(r);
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

static int scan_store(struct destination *destination, struct upload_log *upload_log)
{
    struct bucket *bucket = (struct bucket *)destination;

    return bucket_scan(&bucket->scan, bucket->shipment, upload_log);
}

static void free_bucket(struct destination *destination)
{
    struct bucket *bucket = (struct bucket *)destination;

    s3_done(&bucket->s3);
    inventory_done(&bucket->scan.inventory);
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
