/*
 * A scan lists in the upload log what the bucket should hold; a send puts one such entry there.
 * Below the prefix, the objects are
 *
 *     segments/day=2026-03-01/host=web1/SESSION/STEM-HASH.perf.data
 *     tables/day=2026-03-01/host=web1/SESSION-STEM-HASH.jsonl.gz
 *     incidents/day=2026-03-01/host=web1/STEM-HASH.perf.data
 *     waits/…, with the same three trees
 *     symbols/PATH.zst
 *
 * HASH begins the SHA-256 of the perf.data file, so two hosts of one name never overwrite each
 * other. Tables have a tree of their own, because SQL engines read every file in a folder.
 */
#include "s3.h"

#include "aws_keys.h"
#include "base/file.h"
#include "base/text.h"
#include "export/gzip.h"
#include "export/jsonl.h"
#include "segment/archive.h"
#include "segment/redact.h"
#include "store/pack.h"
#include "symbols/inline_store.h"

#include <fts.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

/*
 * The upload log's keys. Those of waits are kinds of their own, so that a policy which denies them
 * holds up nothing else. After the prefix comes the path in the store, without a suffix.
 */
#define KEY_SEGMENT "segment/"
#define KEY_TABLE "table/"
#define KEY_INCIDENT "incident/"
#define KEY_WAIT_SEGMENT "wait-" KEY_SEGMENT
#define KEY_WAIT_TABLE "wait-" KEY_TABLE
#define KEY_WAIT_INCIDENT "wait-" KEY_INCIDENT
#define KEY_SYMBOLS "symbols/"

#define SHA256_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define SKEW_MAX_NS (15 * NS_PER_MIN)
#define ERROR_PART_MAX 200

#define CHECK_KEYS "check the access key and the secret"
#define CHECK_ADDRESS "check endpoint and region"
#define TRY_LATER "it will be tried again"

#define BLOCK_SIZE (128 * KiB)
#define SYMBOLS_LEVEL 5

#define HASH_DIGITS 16
#define HOST_MAX_BYTES 80 /* once encoded, it must still fit the name of a downloaded folder */

/* The symbol store is a wide tree, so it is walked only this often, and with each new segment. */
#define SYMBOLS_SCAN_INTERVALS 30
#define SYMBOLS_DEPTH_MAX 4

DEFINE_CLEANUP(FTS *, fts_close)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)
DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

enum bucket_tree {
    TREE_SEGMENTS,
    TREE_TABLES,
    TREE_INCIDENTS,
};

struct s3 {
    struct destination destination;
    char *base_url;        /* with the bucket, if that is in the host's name */
    struct aws_keys *keys; /* NULL unless they renew */
    uint64_t incidents_stamps[STREAM_COUNT];
    uint64_t symbols_due_ns; /* monotonic */
};

/* The protocol. */

struct s3_error {
    const char *code;
    int failure;
    const char *advice;
};

static const struct s3_error known_errors[] = {
    {"InvalidAccessKeyId", -ENEEDS_OPERATOR, CHECK_KEYS},
    {"SignatureDoesNotMatch", -ENEEDS_OPERATOR, CHECK_KEYS},
    {"InvalidToken", -ENEEDS_OPERATOR, "check the session token"},
    {"ExpiredToken", -ENEEDS_OPERATOR, "renew the session token"},
    {"NoSuchBucket", -ENEEDS_OPERATOR, "create the bucket, or correct its name"},
    {"InvalidBucketName", -ENEEDS_OPERATOR, "correct the bucket's name"},
    {"AuthorizationHeaderMalformed", -ENEEDS_OPERATOR, CHECK_ADDRESS},
    {"IllegalLocationConstraintException", -ENEEDS_OPERATOR, CHECK_ADDRESS},
    /* A policy may deny some keys and allow others, so this does not stop the other uploads. */
    {"AccessDenied", -EACCES, "check the keys, and that they may put objects under the prefix"},
    {"RequestTimeout", -EAGAIN, TRY_LATER},
    {"BadDigest", -EAGAIN, TRY_LATER},
    {"XAmzContentSHA256Mismatch", -EAGAIN, TRY_LATER},
    {"IncompleteBody", -EAGAIN, TRY_LATER},
};

static struct s3_error classify(long status, const char *code)
{
    for (size_t i = 0; i < ARRAY_SIZE(known_errors); i++)
        if (streq(known_errors[i].code, code))
            return known_errors[i];
    if (status >= 300 && status < 400)
        return (struct s3_error){code, -ENEEDS_OPERATOR,
                                 "redirects are not followed; " CHECK_ADDRESS};
    if (status == 401 || status == 403)
        return (struct s3_error){code, -EACCES, CHECK_KEYS};
    if (status == 400 || status == 413 || status == 414)
        return (struct s3_error){code, -EOBJECT_REFUSED, "check the bucket's limits and policy"};
    if (status == 408 || status == 409 || status == 429 || (status >= 500 && status != 501))
        return (struct s3_error){code, -EAGAIN, TRY_LATER};
    return (struct s3_error){code, -ENEEDS_OPERATOR, "check that the endpoint is an S3 server"};
}

static int check_reply(const struct destination *s3, struct http_reply *reply)
{
    const struct s3_options *options = &s3->shipper->options->s3;
    struct aws_keys *keys = ((const struct s3 *)s3)->keys;
    _cleanup_free_ char *code = NULL, *message = NULL;
    char *body = buffer_text(&reply->body);
    struct s3_error error;

    /* Anything can say 200, but a server that has stored an object gives its ETag. */
    if (reply->status >= 200 && reply->status < 300 && reply->has_etag)
        return 0;
    code = aws_element_text(body, "<Code>", ERROR_PART_MAX);
    if (streq(code, "RequestTimeTooSkewed") ||
        (reply->status == 403 && http_skew_ns(reply) > SKEW_MAX_NS))
        return http_fail_skewed(s3->http, reply);
    error = classify(reply->status, code);
    if (keys && (streq(code, "ExpiredToken") || streq(code, "InvalidToken"))) {
        aws_keys_forget(keys);
        error = (struct s3_error){.failure = -EAGAIN, .advice = "it will be tried with new keys"};
    }
    free(code);
    credentials_redact(http_credentials(s3->http), body);
    code = aws_element_text(body, "<Code>", ERROR_PART_MAX);
    message = aws_element_text(body, "<Message>", ERROR_PART_MAX);
    return fail(error.failure, "bucket %s at %s answered %ld%s%s%s%s%s; %s", options->bucket,
                options->endpoint, reply->status, *code ? " " : "", code, *message ? " (" : "",
                message, *message ? ")" : "", error.advice);
}

/* libcurl signs the path as it is written, so all that S3 would encode is encoded here. */
static char *path_of(const struct s3_options *options, const char *key)
{
    struct buffer path = {0};

    if (!options->is_virtual_hosted)
        buffer_printf(&path, "%s/", options->bucket);
    http_append_encoded(&path, options->prefix, "/");
    if (*options->prefix && !text_has_suffix(options->prefix, "/"))
        buffer_append_text(&path, "/");
    http_append_encoded(&path, key, "/");
    return buffer_take_text(&path);
}

int s3_put(struct destination *s3, const struct s3_object *object)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *path = path_of(&s3->shipper->options->s3, object->key);
    const struct checksums *sums = &object->checksums;
    struct http_request request = {
        .method = HTTP_PUT,
        .path = path,
        .headers = {{"x-amz-content-sha256", sums->sha256_hex},
                    {"Content-MD5", *sums->md5_base64 ? sums->md5_base64 : NULL},
                    {"Content-Type", object->content_type},
                    {"If-None-Match", object->keep_existing ? "*" : NULL}},
        .fd = object->fd,
        .size = sums->size,
    };
    int r = http_perform(s3->http, &request, &reply);

    /* Not every server has conditional writes. */
    if (r >= 0 && object->keep_existing && reply.status == 501) {
        request.headers[3].value = NULL;
        reply.body.size = 0;
        r = http_perform(s3->http, &request, &reply);
    }
    if (r < 0 || (object->keep_existing && reply.status == 412))
        return r;
    return check_reply(s3, &reply);
}

int s3_exists(struct destination *s3, const char *key, const char *content_type)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    _cleanup_free_ char *path = path_of(&s3->shipper->options->s3, key);
    struct http_request request = {
        .method = HTTP_HEAD,
        .path = path,
        .headers = {{"x-amz-content-sha256", SHA256_OF_NOTHING}},
    };
    int r = http_perform(s3->http, &request, &reply);

    /* A reply to HEAD has no error code. If something is wrong, the PUT that follows says what. */
    return r < 0 ? r
                 : reply.status == 200 && reply.has_etag && streq(reply.content_type, content_type);
}

/* NULL if the algorithm is not to be had. */
static EVP_MD_CTX *digest_new(const EVP_MD *algorithm)
{
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *digest = EVP_MD_CTX_new();

    if (digest && EVP_DigestInit_ex(digest, algorithm, NULL))
        return take_ptr(&digest);
    ERR_clear_error();
    return NULL;
}

static void format_hex(const uint8_t *bytes, size_t size, char *out)
{
    for (size_t i = 0; i < size; i++)
        text_format(out + 2 * i, 3, "%02x", bytes[i]);
}

static void finish_digests(EVP_MD_CTX *sha256, EVP_MD_CTX *md5, struct checksums *ret)
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;

    EVP_DigestFinal_ex(sha256, bytes, &size);
    format_hex(bytes, size, ret->sha256_hex);
    if (md5 && EVP_DigestFinal_ex(md5, bytes, &size))
        EVP_EncodeBlock((uint8_t *)ret->md5_base64, bytes, (int)size);
}

/* Of the whole file, whatever its position. */
static int checksums_of_file(int fd, struct checksums *ret)
{
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *sha256 = digest_new(EVP_sha256());
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *md5 = digest_new(EVP_md5());
    _cleanup_free_ uint8_t *block = xmalloc(BLOCK_SIZE);
    struct stat status;

    if (!sha256)
        return fail(-ENOTSUP, "OpenSSL offers no SHA-256; check its configuration");
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot read its size");
    *ret = (struct checksums){.size = (uint64_t)status.st_size};
    for (uint64_t offset = 0; offset < ret->size; offset += BLOCK_SIZE) {
        size_t size = (size_t)MIN(BLOCK_SIZE, ret->size - offset);
        int r = pread_all(fd, block, size, offset);

        if (r < 0)
            return r;
        EVP_DigestUpdate(sha256, block, size);
        if (md5)
            EVP_DigestUpdate(md5, block, size);
    }
    finish_digests(sha256, md5, ret);
    return 0;
}

/*
 * Objects that are made before they are sent. S3 wants the length and the checksums first, so each
 * goes into a nameless temporary file, which the caller closes.
 */

static int fail_to_write(int code)
{
    return fail(-EIO, "cannot write a temporary file: %s; make room, or set TMPDIR",
                strerror(-code));
}

/* Gzips what is written to a stream, into a file. */
struct gzip_file {
    int fd;
    struct gzip *gzip;
    struct buffer gzipped;
    int result; /* the first failure */
};

static void gzip_file_done(struct gzip_file *file)
{
    gzip_free(file->gzip);
    buffer_done(&file->gzipped);
}

static int drain(struct gzip_file *file)
{
    int r = write_all(file->fd, file->gzipped.data, file->gzipped.size);

    file->gzipped.size = 0;
    return r < 0 ? fail_to_write(r) : 0;
}

static ssize_t write_gzipped(void *argument, const char *data, size_t size)
{
    struct gzip_file *file = argument;

    if (file->result >= 0)
        file->result = gzip_add(file->gzip, data, size, &file->gzipped);
    if (file->result >= 0)
        file->result = drain(file);
    return file->result < 0 ? 0 : (ssize_t)size;
}

static int write_profile(void *out, const struct profile *profile)
{
    jsonl_write(profile, out);
    return 0;
}

static int write_rows(const struct shipper *shipper, const struct segment *segment,
                      struct gzip_file *file)
{
    const struct query_request request = {
        .dimensions = JSONL_DIMENSIONS, .step_ns = JSONL_STEP_NS, .any_order = true};
    _cleanup_(fclosep) FILE *out =
        fopencookie(file, "w", (cookie_io_functions_t){.write = write_gzipped});
    int64_t end_ns = span_wall_end(&segment->summary.span);
    struct slice slice = {.end_ns = span_wall_start(&segment->summary.span)};

    if (!out)
        out_of_memory();
    (void)setvbuf(out, NULL, _IONBF, 0);
    while (slice.end_ns < end_ns && segment->summary.samples && file->result >= 0) {
        int r;

        if (rate_limit_stopped(shipper->rate_limit))
            return -ECANCELED;
        slice = query_context_fit(segment, (struct slice){slice.end_ns, end_ns});
        r = query_context_run(shipper->query_context, segment, slice, &request, write_profile, out);
        if (r < 0)
            return r;
    }
    return file->result;
}

/* The segment as gzipped JSON Lines. */
static int spool_table(const struct shipper *shipper, const struct segment *segment, int *ret_fd)
{
    _cleanup_(gzip_file_done) struct gzip_file file = {.gzip = gzip_new()};
    int r = scratch_file_open(ret_fd);

    if (r < 0)
        return r;
    file.fd = *ret_fd;
    r = write_rows(shipper, segment, &file);
    if (r >= 0)
        r = gzip_finish(file.gzip, &file.gzipped);
    return r < 0 ? r : drain(&file);
}

static int compress_block(ZSTD_CCtx *context, ZSTD_inBuffer in, ZSTD_EndDirective mode, int fd)
{
    _cleanup_free_ void *block = xmalloc(BLOCK_SIZE);
    size_t left;

    do {
        ZSTD_outBuffer out = {block, BLOCK_SIZE, 0};
        int r;

        left = ZSTD_compressStream2(context, &out, &in, mode);
        if (ZSTD_isError(left))
            return fail(-EIO, "cannot compress it: %s", ZSTD_getErrorName(left));
        r = write_all(fd, block, out.pos);
        if (r < 0)
            return fail_to_write(r);
    } while (mode == ZSTD_e_end ? left > 0 : in.pos < in.size);
    return 0;
}

/* The file as one zstd frame. */
static int spool_compressed(int source_fd, int *ret_fd)
{
    _cleanup_(ZSTD_freeCCtxp) ZSTD_CCtx *context = ZSTD_createCCtx();
    _cleanup_free_ void *block = xmalloc(BLOCK_SIZE);
    uint64_t offset = 0, size;
    struct stat status;
    int r = scratch_file_open(ret_fd);

    if (!context)
        out_of_memory();
    if (r < 0 || fstat(source_fd, &status) < 0)
        return r < 0 ? r : fail_errno("cannot read its size");
    size = (uint64_t)status.st_size;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, SYMBOLS_LEVEL);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    ZSTD_CCtx_setPledgedSrcSize(context, size);
    do {
        ZSTD_inBuffer in = {block, (size_t)MIN(BLOCK_SIZE, size - offset), 0};

        r = pread_all(source_fd, block, in.size, offset);
        offset += in.size;
        if (r >= 0)
            r = compress_block(context, in, offset < size ? ZSTD_e_continue : ZSTD_e_end, *ret_fd);
    } while (r >= 0 && offset < size);
    return r;
}

/* Scanning the store. */

/* Marks KEY as still in the store. False if it is not in the upload log. */
static bool mark_seen(struct upload_log *upload_log, const char *key)
{
    struct entry *entry = upload_log_find(upload_log, key);

    if (entry)
        entry->seen = true;
    return entry;
}

/* As mark_seen(), but a new key is added, and waits from when PATH was written. */
static void enqueue(struct upload_log *upload_log, const char *key, const char *path)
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
static bool enqueue_segment(struct upload_log *upload_log, const char *prefix, const char *store,
                            const struct stored_segment *segment)
{
    _cleanup_free_ char *key = inventory_key(prefix, segment);
    _cleanup_free_ char *path = NULL;

    if (mark_seen(upload_log, key))
        return false;
    path = xasprintf("%s/" STORE_SESSIONS "/%s%s", store, key + strlen(prefix),
                     segment->name.is_packed ? ARCHIVE_SUFFIX : SEALED_SUFFIX);
    enqueue(upload_log, key, path);
    return true;
}

/* True if there are new ones. */
static bool enqueue_segments(const struct inventory *inventory, const struct shipper *shipper,
                             struct upload_log *upload_log)
{
    bool any_new = false;

    array_for_each (segment, &inventory->segments) {
        bool is_waits = segment->stream == STREAM_WAITS;

        if (segment->name.is_open)
            continue;
        any_new |= enqueue_segment(upload_log, is_waits ? KEY_WAIT_SEGMENT : KEY_SEGMENT,
                                   shipper->store, segment);
        if (shipper->options->s3.tables)
            enqueue_segment(upload_log, is_waits ? KEY_WAIT_TABLE : KEY_TABLE, shipper->store,
                            segment);
    }
    upload_log_add(upload_log, TOTAL_EXPIRED,
                   upload_log_sweep(upload_log, KEY_SEGMENT) +
                       upload_log_sweep(upload_log, KEY_WAIT_SEGMENT) +
                       inventory_count_missed(inventory, upload_log));
    upload_log_sweep(upload_log, KEY_TABLE);
    upload_log_sweep(upload_log, KEY_WAIT_TABLE);
    return any_new;
}

static int enqueue_incidents(const char *folder_path, const char *prefix,
                             struct upload_log *upload_log)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(AT_FDCWD, folder_path);

    if (!folder && errno != ENOENT)
        return fail_errno("cannot read %s", folder_path);
    for (struct dirent *entry; folder && (entry = directory_next(folder));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder_path, entry->d_name);
        _cleanup_free_ char *key = xasprintf("%s%s", prefix, entry->d_name);

        if (!text_has_suffix(entry->d_name, SEALED_SUFFIX) || entry->d_name[0] == '.')
            continue;
        key[strlen(key) - strlen(SEALED_SUFFIX)] = '\0';
        enqueue(upload_log, key, path);
    }
    upload_log_add(upload_log, TOTAL_EXPIRED, upload_log_sweep(upload_log, prefix));
    return 0;
}

static int scan_incidents(struct s3 *s3, enum stream_kind stream, struct upload_log *upload_log)
{
    bool is_waits = stream == STREAM_WAITS;
    _cleanup_free_ char *folder =
        xasprintf("%s/" STORE_INCIDENTS "%s", s3->destination.shipper->store,
                  is_waits ? "/" STORE_WAITS : "");
    uint64_t stamp = inventory_stamp(folder);
    int r = 0;

    if (!stamp || stamp != s3->incidents_stamps[stream])
        r = enqueue_incidents(folder, is_waits ? KEY_WAIT_INCIDENT STORE_WAITS "/" : KEY_INCIDENT,
                              upload_log);
    s3->incidents_stamps[stream] = r < 0 ? 0 : stamp;
    return r;
}

static bool is_symbol_file(const FTSENT *file)
{
    return file->fts_info == FTS_F && file->fts_level > 1 &&
           (streq(file->fts_name, "elf") || streq(file->fts_name, "vdso") ||
            streq(file->fts_name, INLINE_STORE_FILE) || streq(file->fts_name, "kallsyms"));
}

/* A partial file grows, so each version has a key of its own. A damaged one waits to be healed. */
static void enqueue_symbol_file(struct upload_log *upload_log, int store_fd, const char *name,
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
    enqueue(upload_log, key, path);
}

static int enqueue_symbols(const char *store, struct upload_log *upload_log)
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
            enqueue_symbol_file(upload_log, store_fd, file->fts_path + strlen(root) + 1,
                                file->fts_path);
    }
    upload_log_sweep(upload_log, KEY_SYMBOLS);
    return 0;
}

static int scan_store(struct destination *destination, struct upload_log *upload_log)
{
    struct s3 *s3 = (struct s3 *)destination;
    const struct shipper *shipper = destination->shipper;
    int r = inventory_refresh(&destination->inventory, shipper->store);

    if (r < 0)
        return r;
    if (r > 0 && enqueue_segments(&destination->inventory, shipper, upload_log))
        s3->symbols_due_ns = 0;
    for (enum stream_kind stream = 0; stream < STREAM_COUNT && r >= 0; stream++)
        r = scan_incidents(s3, stream, upload_log);
    if (r < 0 || monotonic_ns() < s3->symbols_due_ns)
        return r;
    s3->symbols_due_ns = monotonic_ns() + SYMBOLS_SCAN_INTERVALS * shipper->options->interval_ns;
    return enqueue_symbols(shipper->store, upload_log);
}

/* Sending. */

/* NAME is what follows the prefix of the upload log's key. The caller frees the result. */
static char *object_key(enum bucket_tree tree, const char *name, const struct segment *segment,
                        const char *sha256_hex)
{
    static const char *const folders[] = {"segments", "tables", "incidents"};
    const struct description *description = &segment->description;
    const char *whole_host = labels_get(&description->labels, "host") ?: description->hostname;
    _cleanup_free_ char *host =
        xstrndup(whole_host && *whole_host ? whole_host : "unknown", HOST_MAX_BYTES);
    int session_length = tree == TREE_INCIDENTS ? 0 : (int)strcspn(name, "/");
    time_t seconds = span_wall_start(&segment->summary.span) / (int64_t)NS_PER_SEC;
    char day[32] = "";
    struct buffer key = {0};
    struct tm parts;

    if (gmtime_r(&seconds, &parts))
        (void)strftime(day, sizeof(day), "%Y-%m-%d", &parts);
    buffer_printf(
        &key, "%s%s/day=%s/host=", segment->summary.stream == STREAM_WAITS ? STORE_WAITS "/" : "",
        folders[tree], day);
    /* This is also how Hive escapes a partition's value, so the engines decode it. */
    http_append_encoded(&key, host, "");
    buffer_u8(&key, '/');
    if (session_length)
        buffer_printf(&key, "%.*s%c", session_length, name, tree == TREE_TABLES ? '-' : '/');
    buffer_printf(&key, "%s-%.*s%s", basename(name), HASH_DIGITS, sha256_hex,
                  tree == TREE_TABLES ? ".jsonl.gz" : SEALED_SUFFIX);
    return buffer_take_text(&key);
}

static int put(struct destination *s3, struct upload_log *upload_log,
               const struct s3_object *object)
{
    int r = s3_put(s3, object);

    if (r < 0)
        return r;
    upload_log_add(upload_log, TOTAL_SENT, 1);
    upload_log_add(upload_log, TOTAL_BYTES, object->checksums.size);
    return SEND_DONE;
}

/* Asking first spares the compression and the upload: another host has usually been quicker. */
static int send_symbols(struct destination *s3, struct upload_log *upload_log, const char *version)
{
    /* A partial file may have grown since the scan, and goes under the name that it has now. */
    _cleanup_free_ char *name =
        xstrndup(version, (size_t)(strchrnul(basename(version), '-') - version));
    _cleanup_free_ char *path = xasprintf("%s/" STORE_SYMBOLS "/%s", s3->shipper->store, name);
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
    r = s3_exists(s3, key, object.content_type);
    if (r != 0)
        return r < 0 ? r : SEND_DONE;
    r = symbol_store_rebase(name, &source_fd);
    if (r >= 0)
        r = spool_compressed(source_fd, &fd);
    if (r >= 0)
        r = checksums_of_file(fd, &object.checksums);
    object.fd = fd;
    return r < 0 ? r : put(s3, upload_log, &object);
}

static int send_file(struct destination *s3, struct upload_log *upload_log, enum bucket_tree tree,
                     const char *name, const struct segment *segment)
{
    struct s3_object object = {.content_type = "application/octet-stream", .fd = segment->fd};
    _cleanup_free_ char *key = NULL;
    _cleanup_close_ int made_fd = -1;
    int r = 0;

    if (segment->archive)
        format_hex(archive_header(segment->archive)->segment_sha256, ARCHIVE_DIGEST_SIZE,
                   object.checksums.sha256_hex);
    else
        r = checksums_of_file(segment->fd, &object.checksums);
    if (r < 0)
        return r;
    /* From the stored bytes and not those sent, so that every version repeats on the same key. */
    object.key = key = object_key(tree, name, segment, object.checksums.sha256_hex);
    if (tree == TREE_TABLES) {
        object.content_type = "application/gzip";
        r = spool_table(s3->shipper, segment, &made_fd);
    } else if (segment->archive) {
        r = scratch_file_open(&made_fd);
        if (r >= 0)
            r = segment_unpack(segment, made_fd);
    } else {
        r = segment_redact(segment, &made_fd);
    }
    if (r >= 0 && made_fd >= 0) {
        object.fd = made_fd;
        r = checksums_of_file(made_fd, &object.checksums);
    }
    return r < 0 ? r : put(s3, upload_log, &object);
}

/* 1, or 0 if it has left the store. */
static int open_recording(const char *store, enum bucket_tree tree, const char *name,
                          struct segment **ret)
{
    _cleanup_free_ char *path = NULL;
    int r;

    if (tree != TREE_INCIDENTS)
        return inventory_open(store, name, ret);
    path = xasprintf("%s/" STORE_INCIDENTS "/%s" SEALED_SUFFIX, store, name);
    r = segment_open(path, ret);
    return r == -ENOENT ? 0 : r < 0 ? r : 1;
}

static int send_recording(struct destination *s3, struct upload_log *upload_log,
                          enum bucket_tree tree, const char *name)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    int r = open_recording(s3->shipper->store, tree, name, &segment);

    if (r == 0)
        return SEND_EXPIRED;
    return send_result_of_read(r < 0 ? r : send_file(s3, upload_log, tree, name, segment));
}

static int send_entry(struct destination *s3, struct upload_log *upload_log,
                      const struct entry *entry)
{
    const char *key = text_after_prefix(entry->key, "wait-") ?: entry->key;
    const char *name = strchr(key, '/') + 1;

    if (text_after_prefix(key, KEY_SYMBOLS))
        return send_symbols(s3, upload_log, name);
    if (text_after_prefix(key, KEY_INCIDENT))
        return send_recording(s3, upload_log, TREE_INCIDENTS, name);
    if (text_after_prefix(key, KEY_TABLE))
        return send_recording(s3, upload_log, TREE_TABLES, name);
    return send_recording(s3, upload_log, TREE_SEGMENTS, name);
}

static char *base_url_of(const struct s3_options *options)
{
    const char *endpoint = options->endpoint;
    int scheme = (int)(strcspn(endpoint, ":") + strlen("://"));

    if (!options->is_virtual_hosted)
        return xstrdup(endpoint);
    return xasprintf("%.*s%s.%s", scheme, endpoint, options->bucket, endpoint + scheme);
}

static void s3_done(struct destination *destination)
{
    struct s3 *s3 = (struct s3 *)destination;

    aws_keys_free(s3->keys);
    free(s3->base_url);
}

struct destination *s3_new(const struct shipper *shipper)
{
    const struct s3_options *options = &shipper->options->s3;
    struct s3 *s3;

    if (!options->endpoint)
        return NULL;
    s3 = xnew(struct s3);
    s3->base_url = base_url_of(options);
    s3->keys = aws_keys_new(shipper);
    s3->destination = (struct destination){
        .shipper = shipper,
        .name = "s3",
        .address = xasprintf("%s %s %s", options->endpoint, options->bucket, options->prefix),
        .kinds = {{KEY_SYMBOLS, .is_urgent = true},
                  {KEY_INCIDENT, .is_urgent = true, .counts_expiry = true},
                  {KEY_WAIT_INCIDENT, .is_urgent = true, .counts_expiry = true},
                  {KEY_SEGMENT, .counts_expiry = true},
                  {KEY_WAIT_SEGMENT, .counts_expiry = true},
                  {KEY_TABLE, .is_urgent = false},
                  {KEY_WAIT_TABLE, .is_urgent = false}},
        .http = http_new(&(struct http_options){
            .base_url = s3->base_url,
            .ca_file = options->ca_file,
            .timeout_ns = shipper->options->timeout_ns,
            .rate_limit = shipper->rate_limit,
            .credential_names = {.user = {"aws-access-key-id", "AWS_ACCESS_KEY_ID"},
                                 .secret = {"aws-secret-access-key", "AWS_SECRET_ACCESS_KEY"},
                                 .token = {"aws-session-token", "AWS_SESSION_TOKEN"}},
            .renew_credentials = s3->keys ? aws_keys_renew : NULL,
            .renew_argument = s3->keys,
            .aws_region = options->region,
        }),
        .scan = scan_store,
        .send = send_entry,
        .done = s3_done,
    };
    return &s3->destination;
}
