/*
 * What the destinations that take profiles have in common: each minute of each segment is encoded
 * in parts, and each part is sent until the server has it. A protocol says how.
 */
#pragma once

#include "base/log_limit.h"
#include "destination.h"

#define PARTS_IN_A_REQUEST_MAX 128

/* What a stock Pyroscope takes, by either protocol. It counts 1,000 frames, and two may be added.
 */
#define PROFILE_SAMPLES_MAX 16000
#define PROFILE_DEPTH_MAX 998

/* What a server stores or refuses as a whole. */
struct part {
    uint64_t id;   /* the same when the slice is encoded again */
    char *service; /* for messages */
    struct buffer body;
    size_t uncompressed_size;
};

/* All zeros is empty. It owns all that it points to. */
struct parts {
    ARRAY(struct part) list;
};

void parts_done(struct parts *parts);

/* The parts of one request. */
struct batch {
    const struct part *parts[PARTS_IN_A_REQUEST_MAX];
    size_t count;
    /* If the answer tells the parts apart: for each, 0 or its failure. */
    bool has_results;
    int results[PARTS_IN_A_REQUEST_MAX];
};

struct pusher;

struct push_protocol {
    size_t parts_max;   /* in a request */
    bool never_repeats; /* a refused part, even when all are refused */

    /* The parts' samples add up to the profile's. */
    int (*encode)(const struct pusher *pusher, const struct profile *profile, const char *session,
                  struct slice slice, struct parts *ret);
    /* Fails if any part does. */
    int (*push)(struct pusher *pusher, struct batch *batch);
};

struct pusher {
    struct destination destination;
    const struct push_protocol *protocol;
    uint64_t max_age_ns;
    uint64_t max_bytes; /* of the parts of a request, before compression */

    size_t batch_max;  /* shrinks while the server pushes back */
    bool server_works; /* no part has failed for the first time since one was accepted */
    unsigned refusals; /* since a part was accepted */
    struct log_limit refusal_log;
    bool has_answered;
    int64_t server_boot_ns; /* when this host booted, by the last answer's Date; or 0 */
};

/* The caller has set the protocol, the limits, and the destination up to its `http`. */
struct destination *pusher_new(const struct pusher *settings);

/* http_perform(), which also notes the server's time. */
int pusher_perform(struct pusher *pusher, const struct http_request *request,
                   struct http_reply *reply);

/* A server takes nothing from further ahead, so a 400 is then not the profile's fault. */
static inline bool pusher_is_skewed(const struct http_reply *reply)
{
    return reply->status == 400 && http_skew_ns(reply) >= 10 * NS_PER_MIN;
}

/* Fails with FAILURE: what the server answered, without any key in MESSAGE, and the advice. */
int pusher_fail(const struct pusher *pusher, int failure, long status, const char *message,
                const char *advice);
