/*
 * A scan divides the segments, the open ones too, into slices that end on the minute, and lists
 * those in the upload log. A slice's bounds are in its key, so a retry sends what the first try
 * would have. Slices follow segments, not the clock, so a clock step neither skips nor repeats any.
 *
 * A slice is sent in parts, one or more for each service. The server counts a repeated push twice,
 * so each part is logged as sent as soon as the server has it. A part that has failed is logged as
 * a note, whose value counts the tries that were rate limited.
 */
#include "pyroscope/pusher.h"

#include "base/log.h"
#include "base/text.h"
#include "failure.h"
#include "inventory.h"
#include "pyroscope/pyroscope.h"
#include "pyroscope/service.h"
#include "query_context.h"

#include <inttypes.h>

/* The upload log's keys. */
#define KEY_SLICE "slice/" /* SESSION/STEM/START-END */
#define KEY_PART "part/"   /* the slice's key, "/" and a name; it goes when the slice does */

/* SESSION/STEM: the wall time up to which the segment has been sliced, or FINISHED. */
#define KEY_SLICED_UNTIL "cut/"
#define FINISHED INT64_MAX

/* Of one segment in one scan. Only a file whose times are nonsense has more. */
#define SLICES_MAX 50000

/* A profile above the server's burst limit gets 429 every time, while others pass. */
#define RATE_LIMITED_TRIES 6

struct pusher {
    struct destination destination;
    const struct shipment *shipment;
    struct pyroscope server;
    struct inventory inventory;
    bool server_works; /* no part has failed for the first time since one was accepted */
    unsigned refusals; /* since a part was accepted */
    uint64_t refusal_logged_ns;
};

static const struct entry_kind kinds[DESTINATION_KINDS_MAX] = {{KEY_SLICE, .counts_expiry = true}};

static int64_t next_minute(int64_t wall)
{
    return (wall / (int64_t)NS_PER_MIN + 1) * (int64_t)NS_PER_MIN;
}

static int64_t oldest_accepted_ns(const struct shipment *shipment)
{
    return MAX(wall_ns() - (int64_t)shipment->options->pyroscope.max_age_ns, 0);
}

/* False if KEY is not a slice's, or the server would no longer take the slice. */
static bool parse_slice_key(const struct shipment *shipment, const char *key, struct slice *ret)
{
    char *end;

    ret->start_ns = strtoll(strrchr(key, '/') + 1, &end, 10);
    ret->end_ns = *end == '-' ? strtoll(end + 1, NULL, 10) : 0;
    return ret->end_ns > ret->start_ns && ret->start_ns >= oldest_accepted_ns(shipment);
}

/* Passes over the minutes that are too old. Those from before the first start are not a loss. */
static int64_t skip_old(const struct shipment *shipment, struct upload_log *upload_log,
                        struct slice rest)
{
    int64_t oldest_ns = oldest_accepted_ns(shipment), start_ns;

    if (rest.start_ns >= oldest_ns || rest.start_ns >= rest.end_ns)
        return rest.start_ns;
    start_ns = MIN(next_minute(oldest_ns), rest.end_ns);
    if (!upload_log->is_new)
        upload_log_add(upload_log, TOTAL_EXPIRED,
                       ((uint64_t)(start_ns - rest.start_ns) + NS_PER_MIN - 1) / NS_PER_MIN);
    return start_ns;
}

/* Lists the slices from POSITION_NS on, and returns where the last one ends. */
static int64_t add_slices(const struct shipment *shipment, struct upload_log *upload_log,
                          const char *name, const struct segment *segment, int64_t position_ns)
{
    const struct span *span = &segment->summary.span;
    int64_t end_ns = span_wall_end(span);

    position_ns = MAX(position_ns, span_wall_start(span));
    position_ns = skip_old(shipment, upload_log, (struct slice){position_ns, end_ns});
    for (int count = 0; position_ns < end_ns && count < SLICES_MAX; count++) {
        struct slice slice = {position_ns, MIN(next_minute(position_ns), end_ns)};
        _cleanup_free_ char *key = NULL;

        if (next_minute(position_ns) > end_ns && segment->is_live && !shipment->once)
            break;
        slice = query_context_fit(segment, slice);
        key = xasprintf(KEY_SLICE "%s/%" PRId64 "-%" PRId64, name, slice.start_ns, slice.end_ns);
        upload_log_set(upload_log, key, ENTRY_WAITING, slice.end_ns);
        position_ns = slice.end_ns;
    }
    return MAX(position_ns, 0);
}

static int slice_segment(const struct shipment *shipment, struct upload_log *upload_log,
                         const struct stored_segment *stored)
{
    _cleanup_free_ char *key = inventory_key(KEY_SLICED_UNTIL, stored);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    const char *name = key + strlen(KEY_SLICED_UNTIL);
    int64_t position_ns = upload_log_value(upload_log, key);
    int r = position_ns == FINISHED ? 0 : inventory_open(shipment->store, name, &segment);

    if (r > 0)
        position_ns = add_slices(shipment, upload_log, name, segment, position_ns);
    /* An open file may be unreadable only because it has just been made. */
    r = stored->name.is_open ? 0 : inventory_read_outcome(r);
    if (r == -EOBJECT_REFUSED) {
        log_error("pyroscope: segment %s is set aside: %s", name, error_text(r));
        upload_log_add(upload_log, TOTAL_REFUSED, 1);
        r = 0;
    }
    if (r >= 0 && !stored->name.is_open)
        position_ns = FINISHED;
    upload_log_set(upload_log, key, ENTRY_NOTE, position_ns)->seen = true;
    return r;
}

static bool is_slice_wanted(const struct shipment *shipment, const struct entry *entry)
{
    struct slice slice;

    return entry && entry->state == ENTRY_WAITING && parse_slice_key(shipment, entry->key, &slice);
}

static void sweep_slices(const struct shipment *shipment, struct upload_log *upload_log)
{
    map_for_each (slot, &upload_log->entries) {
        struct entry *entry = slot->value;
        const char *part = text_after_prefix(entry->key, KEY_PART);
        _cleanup_free_ char *slice_key = NULL;

        if (text_after_prefix(entry->key, KEY_SLICE))
            entry->seen = is_slice_wanted(shipment, entry);
        if (!part || !strchr(part, '/'))
            continue;
        slice_key = xstrndup(part, (size_t)(strrchr(part, '/') - part));
        entry->seen = is_slice_wanted(shipment, upload_log_find(upload_log, slice_key));
    }
    upload_log_add(upload_log, TOTAL_EXPIRED, upload_log_sweep(upload_log, KEY_SLICE));
    upload_log_sweep(upload_log, KEY_PART);
}

static int scan_store(struct destination *destination, struct upload_log *upload_log)
{
    struct pusher *pusher = (struct pusher *)destination;
    const struct shipment *shipment = pusher->shipment;
    struct inventory *inventory = &pusher->inventory;
    int relisted = inventory_refresh(inventory, shipment->store), result = 0;

    if (relisted < 0)
        return relisted;
    array_for_each (segment, &inventory->segments) {
        int r =
            relisted || segment->name.is_open ? slice_segment(shipment, upload_log, segment) : 0;

        if (r < 0) {
            result = r;
            inventory->stamp = 0;
        }
    }
    if (relisted) {
        upload_log_add(upload_log, TOTAL_EXPIRED, inventory_count_missed(inventory, upload_log));
        upload_log_sweep(upload_log, KEY_SLICED_UNTIL);
    }
    if (relisted || upload_log->waiting)
        sweep_slices(shipment, upload_log);
    return result;
}

static int make_parts(const struct pusher *pusher, const char *name, struct slice slice,
                      struct service_parts *ret)
{
    const struct query_request query = {.dimensions = SERVICE_DIMENSIONS, .any_order = true};
    _cleanup_free_ char *session = xstrndup(name, strcspn(name, "/"));
    const struct service_request request = {session, slice,
                                            pusher->server.options->max_profile_bytes};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(profile_freep) struct profile *profile = NULL;
    int r = inventory_open(pusher->shipment->store, name, &segment);

    if (r <= 0 || !segment->summary.samples)
        return r == 0 ? -ENOENT : MIN(r, 0);
    r = query_context_run(pusher->shipment->query_context, segment, slice, &query, &profile);
    return r < 0 ? r : service_parts_make(profile, &request, ret);
}

static void set_aside(struct pusher *pusher, struct upload_log *upload_log, const char *key,
                      const struct service_part *part, int failure)
{
    if (!pusher->refusal_logged_ns ||
        monotonic_ns() - pusher->refusal_logged_ns > 10 * NS_PER_MIN) {
        log_error("pyroscope: a profile of %s is set aside: %s",
                  labels_get(&part->series, "service_name"), error_text(failure));
        pusher->refusal_logged_ns = monotonic_ns();
    }
    upload_log_add(upload_log, TOTAL_REFUSED, 1);
    upload_log_set(upload_log, key, ENTRY_SENT, 0);
}

/* Tries count against a part only while the server takes others. */
static bool should_give_up(struct pusher *pusher, struct upload_log *upload_log, const char *key,
                           int failure)
{
    if (!upload_log_find(upload_log, key))
        pusher->server_works = false;
    upload_log_add(upload_log, key, failure == -ERATE_LIMITED && pusher->server_works);
    return failure == -EOBJECT_REFUSED || upload_log_value(upload_log, key) >= RATE_LIMITED_TRIES;
}

static int push_part(struct pusher *pusher, struct upload_log *upload_log, const char *key,
                     const struct service_part *part)
{
    int r = pyroscope_push(&pusher->server, &part->series, &part->pprof);

    pusher->destination.retry_after_ns = pusher->server.retry_after_ns;
    if (r == -EOBJECT_REFUSED && ++pusher->refusals >= REFUSALS_IN_A_ROW_MAX)
        r = fail_all_refused();
    if (r >= 0) {
        pusher->refusals = 0;
        pusher->server_works = true;
        upload_log_add(upload_log, TOTAL_SENT, 1);
        upload_log_add(upload_log, TOTAL_BYTES, part->pprof.size);
        upload_log_set(upload_log, key, ENTRY_SENT, 0);
    } else if (r != -ECANCELED && should_give_up(pusher, upload_log, key, r)) {
        set_aside(pusher, upload_log, key, part, r);
    } else {
        return r;
    }
    /* If this fails, so does the uploader's next sync, which reports it. */
    (void)upload_log_sync(upload_log);
    return 0;
}

/* Pushes the parts that have failed before, or else those that were never tried. */
static int push_parts(struct pusher *pusher, struct upload_log *upload_log,
                      const struct entry *slice, const struct service_parts *parts,
                      bool failed_before)
{
    /* Each try begins one further on, so that a part that keeps failing hides no other. */
    for (size_t i = 0; i < parts->list.count; i++) {
        const struct service_part *part =
            &parts->list.items[(i + slice->failures) % parts->list.count];
        _cleanup_free_ char *key = xasprintf(KEY_PART "%s/%" PRIx64, slice->key, part->id);
        const struct entry *entry = upload_log_find(upload_log, key);
        bool is_due = entry ? failed_before && entry->state == ENTRY_NOTE : !failed_before;
        int r = is_due ? push_part(pusher, upload_log, key, part) : 0;

        if (r < 0)
            return r;
    }
    return 0;
}

static int send_slice(struct destination *destination, struct upload_log *upload_log,
                      const struct entry *entry)
{
    struct pusher *pusher = (struct pusher *)destination;
    _cleanup_(service_parts_done) struct service_parts parts = {0};
    const char *name = entry->key + strlen(KEY_SLICE);
    struct slice slice;
    int r;

    destination->retry_after_ns = 0;
    if (!parse_slice_key(pusher->shipment, entry->key, &slice))
        return SEND_EXPIRED;
    r = make_parts(pusher, name, slice, &parts);
    /* It may only have been sealed meanwhile. */
    if (r == -ENOENT)
        r = make_parts(pusher, name, slice, &parts);
    if (r < 0)
        return inventory_read_outcome(r);
    r = push_parts(pusher, upload_log, entry, &parts, false);
    return r < 0 ? r : push_parts(pusher, upload_log, entry, &parts, true);
}

static void free_pusher(struct destination *destination)
{
    struct pusher *pusher = (struct pusher *)destination;

    pyroscope_done(&pusher->server);
    inventory_done(&pusher->inventory);
    free(destination->address);
    free(pusher);
}

int pusher_new(const struct shipment *shipment, struct destination **ret)
{
    const struct pyroscope_options *options = &shipment->options->pyroscope;
    struct pusher *pusher = xnew(struct pusher);
    _cleanup_(destination_freep) struct destination *destination = &pusher->destination;
    int r;

    pusher->shipment = shipment;
    *destination = (struct destination){
        .name = "pyroscope",
        .address = xasprintf("%s %s", options->url, options->tenant ? options->tenant : ""),
        .kinds = kinds,
        .scan = scan_store,
        .send = send_slice,
        .free = free_pusher,
    };
    r = pyroscope_init(&pusher->server, shipment->options, shipment->rate_limit);
    if (r < 0)
        return fail_context(r, "pyroscope");
    *ret = take_ptr(&destination);
    return 0;
}
