/*
 * Requests to one server, through libcurl, on a connection that is kept. TLS is always verified,
 * and a redirect is never followed: it would take the keys and the data to a server that nobody
 * named. One thread for each struct http.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "credentials.h"
#include "rate_limit.h"

/* Of a reply's body, which matters only as an error message. The rest is not read. */
#define HTTP_REPLY_MAX (16 * KiB)
#define HTTP_HEADERS_MAX 8

struct http_options {
    const char *base_url;
    const char *ca_file; /* NULL: the system's authorities */
    uint64_t timeout_ns; /* for connecting, and for each silence */
    struct rate_limit *rate_limit;
};

enum http_method {
    HTTP_HEAD,
    HTTP_PUT,
    HTTP_POST,
};

struct http_request {
    enum http_method method;
    const char *path; /* percent-encoded, without a leading '/' */
    struct {
        const char *name, *value; /* left out if the value is NULL */
    } headers[HTTP_HEADERS_MAX];
    const struct credentials *credentials;
    const char *aws_region; /* signs the request; NULL: basic authentication */
    const void *data;       /* the body; if NULL, it is read from fd */
    int fd;
    uint64_t size;
};

struct http_reply {
    long status;
    struct buffer body;
    bool has_etag;
    char content_type[64];
    int64_t clock_ahead_ns;  /* of ours, against Date; 0 without one */
    uint64_t retry_after_ns; /* from Retry-After, or 0 */
};

void http_reply_done(struct http_reply *reply);

struct http;

/* What OPTIONS points to must outlive the result. */
struct http *http_new(const struct http_options *options);
void http_free(struct http *http);

/* Succeeds when there is an answer, whatever its status. -ECANCELED after rate_limit_stop(). */
int http_perform(struct http *http, const struct http_request *request, struct http_reply *reply);

/* How far apart the two clocks are, and the failure for an answer that is put down to that. */
uint64_t http_skew_ns(const struct http_reply *reply);
int http_fail_skewed(const struct http *http, const struct http_reply *reply);

/* Percent-encodes all but unreserved characters and those in KEEP. */
void http_append_encoded(struct buffer *out, const char *text, const char *keep);
