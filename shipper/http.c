#include "http.h"

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "config.h"

#include <ctype.h>
#include <curl/curl.h>
#include <unistd.h>

/* At a stop, the answer to a push is worth this wait: sent again, the push would count twice. */
#define LAST_ANSWER_NS (3 * NS_PER_SEC)

struct http {
    struct http_options options;
    CURL *curl;
    struct credentials credentials;
    uint64_t retry_after_ns; /* what the last answer asked for, or 0 */
    bool certificate_failed; /* in the last request */
};

struct transfer {
    const struct http_options *options;
    const struct http_request *request;
    struct http_reply *reply;
    uint64_t offset;      /* of the body's next byte */
    uint64_t progress_ns; /* when the body last moved */
    int failure;          /* why a callback ended the transfer */
};

DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)

const char *http_base_url(const struct http *http)
{
    return http->options.base_url;
}

int http_load_credentials(struct http *http)
{
    const struct http_options *options = &http->options;

    if (options->renew_credentials)
        return 0;
    return credentials_load(&http->credentials, &options->credential_names, options->aws_region);
}

const struct credentials *http_credentials(const struct http *http)
{
    return &http->credentials;
}

void http_reply_done(struct http_reply *reply)
{
    buffer_done(&reply->body);
}

static CURL *new_handle(void)
{
    CURL *curl = curl_easy_init();

    if (!curl)
        out_of_memory();
    return curl;
}

struct http *http_new(const struct http_options *options)
{
    struct http *http = xnew(struct http);

    http->options = *options;
    http->curl = new_handle();
    return http;
}

void http_free(struct http *http)
{
    curl_easy_cleanup(http->curl);
    credentials_done(&http->credentials);
    free(http);
}

static size_t give_body(char *out, size_t size, size_t count, void *argument)
{
    struct transfer *transfer = argument;
    const struct http_request *request = transfer->request;
    size_t length = (size_t)MIN(size * count, request->size - transfer->offset);

    if (!length)
        return 0;
    length = rate_limit_allow(transfer->options->rate_limit, length);
    if (!length)
        transfer->failure = -ECANCELED;
    else if (request->data)
        memcpy(out, (const char *)request->data + transfer->offset, length);
    else
        transfer->failure = pread_all(request->fd, out, length, transfer->offset);
    if (transfer->failure < 0)
        return CURL_READFUNC_ABORT;
    transfer->offset += length;
    transfer->progress_ns = monotonic_ns();
    return length;
}

/* libcurl starts again by itself when a kept connection turns out to be dead. */
static int rewind_body(void *argument, curl_off_t offset, int origin)
{
    struct transfer *transfer = argument;

    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_CANTSEEK;
    transfer->offset = 0;
    return CURL_SEEKFUNC_OK;
}

static size_t take_reply(const char *data, size_t size, size_t count, void *argument)
{
    struct buffer *body = &((struct transfer *)argument)->reply->body;
    size_t length = MIN(size * count, HTTP_REPLY_MAX - body->size);

    buffer_append(body, data, length);
    return length;
}

/* Bytes that arrive are not progress: a server could trickle them for ever. */
static int check_progress(void *argument, __attribute__((unused)) curl_off_t to_receive,
                          __attribute__((unused)) curl_off_t received,
                          __attribute__((unused)) curl_off_t to_send,
                          __attribute__((unused)) curl_off_t sent)
{
    struct transfer *transfer = argument;
    const struct http_request *request = transfer->request;
    uint64_t silence_ns = monotonic_ns() - transfer->progress_ns;
    bool is_answer_due = request->method == HTTP_POST && transfer->offset == request->size &&
                         silence_ns < LAST_ANSWER_NS;

    if (!is_answer_due && rate_limit_stopped(transfer->options->rate_limit))
        transfer->failure = -ECANCELED;
    else if (silence_ns > transfer->options->timeout_ns)
        transfer->failure = -ETIMEDOUT;
    return transfer->failure < 0;
}

/*
 * libcurl keeps a file of authorities from one connection to the next only if it has no folder of
 * them too. Reading the system's again would take longer than making a minute's profile.
 */
static void set_authorities(CURL *curl, const char *ca_file)
{
    const char *usual = curl_version_info(CURLVERSION_NOW)->cainfo;
    const char *chosen = getenv("SSL_CERT_FILE");

    if (!ca_file && chosen && *chosen)
        ca_file = chosen;
    if (ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
    if (ca_file || (usual && access(usual, R_OK) == 0))
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
}

static void set_connection(CURL *curl, const struct http_options *options)
{
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "perfcomp-ship/" PERFCOMP_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)(options->timeout_ns / NS_PER_MS));
    /* Waiting for "100 Continue" would cost a second with servers that never send it. */
    curl_easy_setopt(curl, CURLOPT_EXPECT_100_TIMEOUT_MS, 100L);
    set_authorities(curl, options->ca_file);
}

static void set_callbacks(CURL *curl, struct transfer *transfer)
{
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, give_body);
    curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, rewind_body);
    curl_easy_setopt(curl, CURLOPT_SEEKDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

static void set_method(CURL *curl, const struct http_request *request)
{
    if (request->method == HTTP_HEAD) {
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    } else if (request->method == HTTP_PUT) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->size);
    } else {
        curl_easy_setopt(curl, CURLOPT_POST, 1L);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->size);
    }
}

static void set_target(const struct http *http, const struct http_request *request)
{
    const char *base = http->options.base_url;
    CURL *curl = http->curl;
    _cleanup_free_ char *url = xasprintf(
        "%s%s%s", base, text_has_suffix(base, "/") || !*request->path ? "" : "/", request->path);

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERNAME, http->credentials.user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, http->credentials.secret);
    if (http->options.aws_region) {
        _cleanup_free_ char *scope = xasprintf("aws:amz:%s:s3", http->options.aws_region);

        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, scope);
    }
}

static void add_line(struct curl_slist **list, const char *line)
{
    *list = curl_slist_append(*list, line);
    if (!*list)
        out_of_memory();
}

static void add_header(struct curl_slist **list, const char *name, const char *value)
{
    _cleanup_free_ char *line = value ? xasprintf("%s: %s", name, value) : NULL;

    if (line)
        add_line(list, line);
}

static void read_reply_headers(struct http *http, struct http_reply *reply)
{
    CURL *curl = http->curl;
    struct curl_header *date, *etag, *type;
    curl_off_t retry_after = 0;

    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    http->retry_after_ns =
        MIN((uint64_t)MAX(retry_after, 0), BACKOFF_MAX_NS / NS_PER_SEC) * NS_PER_SEC;
    reply->has_etag = curl_easy_header(curl, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK;
    if (curl_easy_header(curl, "Content-Type", 0, CURLH_HEADER, -1, &type) == CURLHE_OK)
        text_copy(reply->content_type, sizeof(reply->content_type), type->value);
    if (curl_easy_header(curl, "Date", 0, CURLH_HEADER, -1, &date) == CURLHE_OK) {
        int64_t seconds = curl_getdate(date->value, NULL);

        if (seconds > 0 && seconds < INT64_MAX / (int64_t)NS_PER_SEC)
            reply->clock_ahead_ns = wall_ns() - seconds * (int64_t)NS_PER_SEC;
    }
}

/* The same cause gives the same text, so that the log can leave out repeats. */
static int fail_for_transfer(struct http *http, CURLcode code, const char *detail)
{
    const char *url = http->options.base_url;
    long os_error = 0;

    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        http->certificate_failed = true;
        return fail(-ENEEDS_OPERATOR,
                    "the certificate of %s cannot be verified (%s); check the host name, or give "
                    "its authority as ca-file",
                    url, detail);
    case CURLE_OPERATION_TIMEDOUT:
        return fail(-ETIMEDOUT, "%s was silent for %s; check the server and the network", url,
                    format_duration(http->options.timeout_ns).text);
    default:
        curl_easy_getinfo(http->curl, CURLINFO_OS_ERRNO, &os_error);
        return fail(-ECOMM, "no answer from %s (%s); check the address and the server", url,
                    code == CURLE_COULDNT_CONNECT && os_error ? strerror((int)os_error)
                                                              : curl_easy_strerror(code));
    }
}

static int check_transfer(struct http *http, const struct transfer *transfer, CURLcode code,
                          const char *detail)
{
    struct http_reply *reply = transfer->reply;

    if (transfer->failure == -ETIMEDOUT)
        return fail_for_transfer(http, CURLE_OPERATION_TIMEDOUT, detail);
    if (transfer->failure < 0)
        return transfer->failure;
    /* A server may refuse and hang up without waiting for the body; that is still an answer. */
    if (reply->status >= 300)
        return 0;
    if (code != CURLE_OK && reply->body.size < HTTP_REPLY_MAX)
        return fail_for_transfer(http, code, detail);
    /* A login page, or a server's console, says 200 to everything and stores nothing. */
    if (strcasestr(buffer_text(&reply->body), "<html"))
        return fail(-ENEEDS_OPERATOR, "%s answered with a web page; check the address and the port",
                    http->options.base_url);
    if (transfer->offset < transfer->request->size)
        return fail(-EPROTO, "%s answered before it had read the data; check the address",
                    http->options.base_url);
    return 0;
}

static void reset(struct http *http)
{
    curl_easy_reset(http->curl);
    if (!http->certificate_failed)
        return;
    /* The authorities that the handle keeps would hide a mended file for a day. */
    curl_easy_cleanup(http->curl);
    http->curl = new_handle();
    http->certificate_failed = false;
}

int http_perform(struct http *http, const struct http_request *request, struct http_reply *reply)
{
    _cleanup_(curl_slist_free_allp) struct curl_slist *headers = NULL;
    struct transfer transfer = {.options = &http->options, .request = request, .reply = reply};
    char detail[CURL_ERROR_SIZE] = "";
    CURLcode code;
    int r = http->options.renew_credentials
                ? http->options.renew_credentials(http->options.renew_argument, &http->credentials)
                : http_load_credentials(http);

    if (r < 0)
        return r;
    transfer.progress_ns = monotonic_ns();
    array_for_each (line, &http->credentials.headers)
        add_line(&headers, *line);
    add_header(&headers, "x-amz-security-token", http->credentials.token);
    for (size_t i = 0; i < HTTP_HEADERS_MAX; i++)
        add_header(&headers, request->headers[i].name, request->headers[i].value);
    set_connection(http->curl, &http->options);
    set_callbacks(http->curl, &transfer);
    set_method(http->curl, request);
    set_target(http, request);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(http->curl, CURLOPT_ERRORBUFFER, detail);
    code = curl_easy_perform(http->curl);
    read_reply_headers(http, reply);
    r = check_transfer(http, &transfer, code, detail);
    reset(http);
    return r;
}

uint64_t http_take_retry_after(struct http *http)
{
    uint64_t ns = http->retry_after_ns;

    http->retry_after_ns = 0;
    return ns;
}

uint64_t http_skew_ns(const struct http_reply *reply)
{
    return (uint64_t)llabs(reply->clock_ahead_ns);
}

int http_fail_skewed(const struct http *http, const struct http_reply *reply)
{
    /* In whole minutes, so that repeats read the same. */
    uint64_t skew_ns = (http_skew_ns(reply) + NS_PER_MIN / 2) / NS_PER_MIN * NS_PER_MIN;

    if (!skew_ns)
        return fail(-ENEEDS_OPERATOR, "%s says that this host's clock is wrong; set the clock",
                    http->options.base_url);
    return fail(-ENEEDS_OPERATOR, "this host's clock is %s %s that of %s; set the clock",
                format_duration(skew_ns).text, reply->clock_ahead_ns > 0 ? "ahead of" : "behind",
                http->options.base_url);
}

void http_append_encoded(struct buffer *out, const char *text, const char *keep)
{
    for (; *text; text++) {
        uint8_t byte = (uint8_t)*text;

        if (isalnum(byte) || strchr("-._~", byte) || strchr(keep, byte))
            buffer_u8(out, byte);
        else
            buffer_printf(out, "%%%02X", byte);
    }
}
