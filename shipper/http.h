/*
 * Requests to one server, through libcurl, on a connection that is kept. TLS is always verified,
 * and a redirect is never followed: it would take the keys and the data to a server that nobody
 * named. One thread for each struct http.
 */
#pragma once

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/error.h"
#include "credentials.h"
#include "rate_limit.h"

/* Of a reply's body, which holds errors or keys. The rest is not read. */
#define HTTP_REPLY_MAX (256 * KiB)
#define HTTP_HEADERS_MAX 8

/*
 * The failures that the uploader tells apart. Any other code, a server's "not now" or a local
 * fault, is worth another try soon. They are negated like errnos, but above the last one, so that
 * no failing system call is taken for one.
 */
enum send_failure {
    /* This object will never be accepted as it is. Others may be. */
    EOBJECT_REFUSED = EUSAGE + 1,
    /* Nothing will be accepted until someone mends the keys, the address, the clock or the like. */
    ENEEDS_OPERATOR,
    /* The server says that too much is being sent. */
    ERATE_LIMITED,
    /* The server has kept some of it, which a repeat would count twice. */
    EPARTLY_STORED,
    ESTORED_WITH_WARNING,
};

struct http_options {
    const char *base_url;
    const char *ca_file; /* NULL: the system's authorities */
    uint64_t timeout_ns; /* for connecting, and for each silence */
    struct rate_limit *rate_limit;
    struct credential_names credential_names;
    /* If not NULL, it is called before each request, in place of reading those. */
    int (*renew_credentials)(void *argument, struct credentials *credentials);
    void *renew_argument;
    const char *aws_region; /* signs requests; NULL: basic authentication, if there are keys */
};

enum http_method {
    HTTP_HEAD,
    HTTP_PUT,
    HTTP_POST,
};

struct http_request {
    enum http_method method;
    const char *path; /* percent-encoded, without a leading '/'; "" for the base URL itself */
    struct {
        const char *name, *value; /* left out if the value is NULL */
    } headers[HTTP_HEADERS_MAX];
    const void *data; /* the body; if NULL, it is read from fd */
    int fd;
    uint64_t size;
};

struct http_reply {
    long status;
    struct buffer body;
    bool has_etag;
    char content_type[64];
    int64_t clock_ahead_ns; /* of ours, against Date; 0 without one */
};

void http_reply_done(struct http_reply *reply);

struct http;

/* What OPTIONS points to must outlive the result. */
struct http *http_new(const struct http_options *options);
void http_free(struct http *http);

const char *http_base_url(const struct http *http);

/* -EUSAGE if keys are missing. Each request loads them again. Those that renew are left to it. */
int http_load_credentials(struct http *http);
const struct credentials *http_credentials(const struct http *http);

/* Succeeds when there is an answer, whatever its status. -ECANCELED after rate_limit_stop(). */
int http_perform(struct http *http, const struct http_request *request, struct http_reply *reply);

/* The Retry-After of the last answer since the previous call, or 0. */
uint64_t http_take_retry_after(struct http *http);

/* How far apart the two clocks are, and the failure for an answer that is put down to that. */
uint64_t http_skew_ns(const struct http_reply *reply);
int http_fail_skewed(const struct http *http, const struct http_reply *reply);

/* Percent-encodes all but unreserved characters and those in KEEP. */
void http_append_encoded(struct buffer *out, const char *text, const char *keep);
