/*
 * A place that data is sent to. It knows what there is to send and how; an uploader decides when,
 * and makes every call, from one thread.
 */
#pragma once

#include "options.h"
#include "rate_limit.h"
#include "upload_log.h"

/* Notes in every upload log. The destination adds to the first three. */
#define TOTAL_SENT "total/sent"
#define TOTAL_BYTES "total/bytes"
#define TOTAL_EXPIRED "total/expired"
#define TOTAL_REFUSED "total/refused"
#define TOTAL_FAILURES "total/failures"

#define DESTINATION_KINDS_MAX 4

/* What all destinations share. It outlives them. */
struct shipment {
    const struct ship_options *options;
    struct rate_limit *rate_limit;
    struct query_context *query_context;
    const char *store, *state;
    int state_fd;
    bool once;
};

struct entry_kind {
    const char *prefix; /* of the keys; NULL for an unused kind */
    bool is_urgent;     /* goes before the others, however old those are */
    bool counts_expiry;
};

enum {
    SEND_DONE,
    SEND_EXPIRED, /* it has left the store, or is too old, since the last scan */
};

struct destination {
    const char *name; /* "s3" */
    char *address;    /* progress belongs to it: another address starts from nothing */
    const struct entry_kind *kinds; /* DESTINATION_KINDS_MAX of them */
    uint64_t retry_after_ns;        /* what the server asked for when `send` last failed */

    /* Brings the upload log up to date with the store. */
    int (*scan)(struct destination *destination, struct upload_log *upload_log);
    /* Returns SEND_DONE, SEND_EXPIRED or a failure (see failure.h). It drops no entry. */
    int (*send)(struct destination *destination, struct upload_log *upload_log,
                const struct entry *entry);
    void (*free)(struct destination *destination);
};

static inline void destination_free(struct destination *destination)
{
    destination->free(destination);
}
DEFINE_CLEANUP(struct destination *, destination_free)
