/*
 * The Pyroscope destination. A push that is repeated counts twice, so each part of a slice is
 * noted in the upload log as soon as the server has it. A part that has failed is a note of how
 * often.
 */
#include "base/log.h"
#include "base/text.h"
#include "failure.h"
#include "pyroscope/feed_scan.h"
#include "pyroscope/pyroscope.h"
#include "pyroscope/service.h"

#include <inttypes.h>

/* A profile above the server's burst limit gets 429 every time, while others pass. */
#define RATE_LIMITED_TRIES 6

struct feed {
    struct destination destination;
    const struct shipment *shipment;
    struct pyroscope server;
    struct inventory inventory;
    bool server_works; /* no part has failed for the first time since one was accepted */
    unsigned refusals; /* since a part was accepted */
    uint64_t refusal_logged_ns;
};

static const struct entry_kind kinds[DESTINATION_KINDS_MAX] = {{KEY_SLICE, .counts_expiry = true}};

static int make_parts(const struct feed *feed, const char *name, struct slice slice,
                      struct service_parts *ret)
{
    const struct query_request query = {.dimensions = SERVICE_DIMENSIONS, .any_order = true};
    _cleanup_free_ char *session = xstrndup(name, strcspn(name, "/"));
    const struct service_request request = {session, slice,
                                            feed->server.options->max_profile_bytes};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;
    int r = inventory_open(feed->shipment->store, name, &segment);

    if (r <= 0 || !segment->summary.samples)
        return r == 0 ? -ENOENT : MIN(r, 0);
    r = query_context_run(feed->shipment->query_context, segment, slice, &query, &profile);
    return r < 0 ? r : service_parts_make(profile, &request, ret);
}

static void set_aside(struct feed *feed, struct upload_log *upload_log, const char *key,
                      const struct service_part *part, int failure)
{
    if (!feed->refusal_logged_ns || monotonic_ns() - feed->refusal_logged_ns > 10 * NS_PER_MIN) {
        log_error("pyroscope: a profile of %s is set aside: %s",
                  labels_get(&part->series, "service_name"), error_text(failure));
        feed->refusal_logged_ns = monotonic_ns();
    }
    upload_log_add(upload_log, TOTAL_REFUSED, 1);
    upload_log_set(upload_log, key, ENTRY_SENT, 0);
}

/* Tries count against a part only while the server takes others. */
static bool is_hopeless(struct feed *feed, struct upload_log *upload_log, const char *key,
                        int failure)
{
    if (!upload_log_find(upload_log, key))
        feed->server_works = false;
    upload_log_add(upload_log, key, failure == -ERATE_LIMITED && feed->server_works);
    return failure == -EOBJECT_REFUSED || upload_log_value(upload_log, key) >= RATE_LIMITED_TRIES;
}

static int push_part(struct feed *feed, struct upload_log *upload_log, const char *key,
                     const struct service_part *part)
{
    int r = pyroscope_push(&feed->server, &part->series, &part->pprof);

    feed->destination.retry_after_ns = feed->server.retry_after_ns;
    if (r == -EOBJECT_REFUSED && ++feed->refusals >= REFUSALS_IN_A_ROW_MAX)
        r = fail_all_refused();
    if (r >= 0) {
        feed->refusals = 0;
        feed->server_works = true;
        upload_log_add(upload_log, TOTAL_SENT, 1);
        upload_log_add(upload_log, TOTAL_BYTES, part->pprof.size);
        upload_log_set(upload_log, key, ENTRY_SENT, 0);
    } else if (r != -ECANCELED && is_hopeless(feed, upload_log, key, r)) {
        set_aside(feed, upload_log, key, part, r);
    } else {
        return r;
    }
    /* If this fails, so does the uploader's next sync, which reports it. */
    (void)upload_log_sync(upload_log);
    return 0;
}

/* Pushes the parts that have failed before, or else those that were never tried. */
static int push_parts(struct feed *feed, struct upload_log *upload_log, const struct entry *slice,
                      const struct service_parts *parts, bool failed_before)
{
    /* Each try begins one further on, so that a part that keeps failing hides no other. */
    for (size_t i = 0; i < parts->list.count; i++) {
        const struct service_part *part =
            &parts->list.items[(i + slice->failures) % parts->list.count];
        _cleanup_free_ char *key = xasprintf(KEY_PART "%s/%" PRIx64, slice->key, part->id);
        const struct entry *entry = upload_log_find(upload_log, key);
        bool is_due = entry ? failed_before && entry->state == ENTRY_NOTE : !failed_before;
        int r = is_due ? push_part(feed, upload_log, key, part) : 0;

        if (r < 0)
            return r;
    }
    return 0;
}

static int send_slice(struct destination *destination, struct upload_log *upload_log,
                      const struct entry *entry)
{
    struct feed *feed = (struct feed *)destination;
    _cleanup_(service_parts_done) struct service_parts parts = {0};
    const char *name = entry->key + strlen(KEY_SLICE);
    struct slice slice;
    int r;

    destination->retry_after_ns = 0;
    if (!feed_slice_of(feed->shipment, entry->key, &slice))
        return SEND_EXPIRED;
    r = make_parts(feed, name, slice, &parts);
    /* It may only have been sealed meanwhile. */
    if (r == -ENOENT)
        r = make_parts(feed, name, slice, &parts);
    if (r < 0)
        return inventory_judge_reading(r);
    r = push_parts(feed, upload_log, entry, &parts, false);
    return r < 0 ? r : push_parts(feed, upload_log, entry, &parts, true);
}

static int scan_store(struct destination *destination, struct upload_log *upload_log)
{
    struct feed *feed = (struct feed *)destination;

    return feed_scan(&feed->inventory, feed->shipment, upload_log);
}

static void free_feed(struct destination *destination)
{
    struct feed *feed = (struct feed *)destination;

    pyroscope_done(&feed->server);
    inventory_done(&feed->inventory);
    free(destination->address);
    free(feed);
}

int feed_new(const struct shipment *shipment, struct destination **ret)
{
    const struct pyroscope_options *options = &shipment->options->pyroscope;
    struct feed *feed = xnew(struct feed);
    _cleanup_(destination_freep) struct destination *destination = &feed->destination;
    int r;

    feed->shipment = shipment;
    *destination = (struct destination){
        .name = "pyroscope",
        .address = xasprintf("%s %s", options->url, options->tenant ? options->tenant : ""),
        .kinds = kinds,
        .scan = scan_store,
        .send = send_slice,
        .free = free_feed,
    };
    r = pyroscope_init(&feed->server, shipment->options, shipment->rate_limit);
    if (r < 0)
        return fail_context(r, "pyroscope");
    *ret = take_ptr(&destination);
    return 0;
}
