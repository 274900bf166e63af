/*
 * A place that data is sent to. It knows what there is to send and how; an uploader decides when,
 * and makes every call, from one thread.
 */
#pragma once

#include "http.h"
#include "inventory.h"
#include "options.h"
#include "query_context.h"

/* Notes in every upload log. The destination adds to the first three. */
#define TOTAL_SENT "total/sent"
#define TOTAL_BYTES "total/bytes"
#define TOTAL_EXPIRED "total/expired"
#define TOTAL_REFUSED "total/refused"
#define TOTAL_FAILURES "total/failures"

#define DESTINATION_KINDS_MAX 7

/* When this many objects in a row are refused, the fault is not theirs. */
#define REFUSALS_IN_A_ROW_MAX 5

/* What all destinations share. It outlives them. */
struct shipper {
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

/* The first member of a destination's own struct, which is freed along with it. */
struct destination {
    const struct shipper *shipper;
    const char *name; /* "s3" */
    char *address;    /* progress belongs to it: another address starts from nothing */
    struct entry_kind kinds[DESTINATION_KINDS_MAX];
    struct http *http;
    struct inventory inventory;

    /* Brings the upload log up to date with the store. */
    int (*scan)(struct destination *destination, struct upload_log *upload_log);
    /* Returns SEND_DONE, SEND_EXPIRED or a failure (see http.h). It drops no entry. */
    int (*send)(struct destination *destination, struct upload_log *upload_log,
                const struct entry *entry);
    /* Frees what else the destination's own struct holds. May be NULL. */
    void (*done)(struct destination *destination);
};

static inline void destination_free(struct destination *destination)
{
    if (destination->done)
        destination->done(destination);
    inventory_done(&destination->inventory);
    http_free(destination->http);
    free(destination->address);
    free(destination);
}
DEFINE_CLEANUP(struct destination *, destination_free)

/*
 * What `send` returns when reading a segment gave R: a damaged one is refused. -ENOENT is not
 * expiry, which only opening the segment shows: the file may have a new name, or TMPDIR be missing.
 */
static inline int send_result_of_read(int r)
{
    _cleanup_free_ char *why = NULL;

    if (r != -EBADMSG && r != -ENOTSEGMENT && r != -ENEWERFORMAT)
        return r;
    why = xstrdup(error_text(r));
    return fail(-EOBJECT_REFUSED, "%s", why);
}
