#include "s3/s3.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "failure.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <sys/stat.h>

#define SHA256_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define SKEW_MAX_NS (15 * NS_PER_MIN)
#define ERROR_PART_MAX 200

#define CHECK_KEYS "check the access key and the secret"
#define CHECK_ADDRESS "check endpoint and region"
#define TRY_LATER "it will be tried again"

#define BLOCK_SIZE (64 * KiB)

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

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

int s3_init(struct s3 *s3, const struct ship_options *options, struct rate_limit *rate_limit)
{
    struct http_options http = {options->s3.endpoint, options->s3.ca_file, options->timeout_ns,
                                rate_limit};

    *s3 = (struct s3){.options = &options->s3, .http = http_new(&http)};
    return credentials_load_s3(&s3->credentials);
}

void s3_done(struct s3 *s3)
{
    http_free(take_ptr(&s3->http));
    credentials_done(&s3->credentials);
}

/* The text after the tag OPENING, or "". The caller frees it. */
static char *element_text(const char *xml, const char *opening)
{
    const char *text = strstr(xml, opening);

    text = text ? text + strlen(opening) : "";
    return xstrndup(text, MIN(strcspn(text, "<"), ERROR_PART_MAX));
}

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

static int check_reply(const struct s3 *s3, struct http_reply *reply)
{
    _cleanup_free_ char *code = NULL, *message = NULL;
    char *body = buffer_text(&reply->body);
    struct s3_error error;

    /* Anything can say 200, but a server that has stored an object gives its ETag. */
    if (reply->status >= 200 && reply->status < 300 && reply->has_etag)
        return 0;
    code = element_text(body, "<Code>");
    if (streq(code, "RequestTimeTooSkewed") ||
        (reply->status == 403 && http_skew_ns(reply) > SKEW_MAX_NS))
        return http_fail_skewed(s3->http, reply);
    error = classify(reply->status, code);
    free(code);
    credentials_redact(&s3->credentials, body);
    code = element_text(body, "<Code>");
    message = element_text(body, "<Message>");
    return fail(error.failure, "bucket %s at %s answered %ld%s%s%s%s%s; %s", s3->options->bucket,
                s3->options->endpoint, reply->status, *code ? " " : "", code, *message ? " (" : "",
                message, *message ? ")" : "", error.advice);
}

/* libcurl signs the path as it is written, so all that S3 would encode is encoded here. */
static char *path_of(const struct s3_options *options, const char *key)
{
    struct buffer path = {0};

    buffer_printf(&path, "%s/", options->bucket);
    http_append_encoded(&path, options->prefix, "/");
    if (*options->prefix && !text_has_suffix(options->prefix, "/"))
        buffer_append_text(&path, "/");
    http_append_encoded(&path, key, "/");
    return buffer_take_text(&path);
}

/* The request's first header is left for the token. */
static int perform(struct s3 *s3, const char *key, struct http_request request,
                   struct http_reply *reply)
{
    _cleanup_free_ char *path = path_of(s3->options, key);
    int r = credentials_load_s3(&s3->credentials);

    if (r < 0)
        return r;
    request.path = path;
    request.credentials = &s3->credentials;
    request.aws_region = s3->options->region;
    request.headers[0].name = "x-amz-security-token";
    request.headers[0].value = s3->credentials.token;
    r = http_perform(s3->http, &request, reply);
    s3->retry_after_ns = reply->retry_after_ns;
    return r;
}

int s3_put(struct s3 *s3, const struct s3_object *object)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    const struct checksums *sums = &object->checksums;
    struct http_request request = {
        .method = HTTP_PUT,
        .headers = {[1] = {"x-amz-content-sha256", sums->sha256_hex},
                    {"Content-MD5", *sums->md5_base64 ? sums->md5_base64 : NULL},
                    {"Content-Type", object->content_type},
                    {"If-None-Match", object->keep_existing ? "*" : NULL}},
        .fd = object->fd,
        .size = sums->size,
    };
    int r = perform(s3, object->key, request, &reply);

    /* Not every server has conditional writes. */
    if (r >= 0 && object->keep_existing && reply.status == 501) {
        request.headers[4].value = NULL;
        reply.body.size = 0;
        r = perform(s3, object->key, request, &reply);
    }
    if (r < 0 || (object->keep_existing && reply.status == 412))
        return r;
    return check_reply(s3, &reply);
}

int s3_exists(struct s3 *s3, const char *key, const char *content_type)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    struct http_request request = {
        .method = HTTP_HEAD,
        .headers = {[1] = {"x-amz-content-sha256", SHA256_OF_NOTHING}},
    };
    int r = perform(s3, key, request, &reply);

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

static void finish_digests(EVP_MD_CTX *sha256, EVP_MD_CTX *md5, struct checksums *ret)
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;

    EVP_DigestFinal_ex(sha256, bytes, &size);
    for (size_t i = 0; i < size; i++)
        text_format(ret->sha256_hex + 2 * i, 3, "%02x", bytes[i]);
    if (md5 && EVP_DigestFinal_ex(md5, bytes, &size))
        EVP_EncodeBlock((uint8_t *)ret->md5_base64, bytes, (int)size);
}

int checksums_of_file(int fd, struct checksums *ret)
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
