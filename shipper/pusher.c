/*
 * A scan divides the segments, the open ones too, into slices that end on the minute, and lists
 * those in the upload log. A slice's bounds are in its key, so a retry sends what the first try
 * would have. Slices follow segments, not the clock, so a clock step neither skips nor repeats any.
 *
 * Servers count a repeated part twice, so each is logged as sent as soon as the server has it. A
 * part that has failed is logged as a note, whose value counts the tries that were rate limited.
 */
#include "pusher.h"

#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>

/* The upload log's keys. */
#define KEY_SLICE "slice/" /* SEGMENT/START-END, where SEGMENT is the inventory's key */
#define KEY_PART "part/"   /* the slice's key, "/" and a name; it goes when the slice does */

/* SEGMENT: the wall time up to which the segment has been sliced, or FINISHED. */
#define KEY_SLICED_UNTIL "cut/"
#define FINISHED INT64_MAX

/* Of one segment in one scan. Only a file whose times are nonsense has more. */
#define SLICES_MAX 50000

/* A profile above the server's burst limit gets 429 every time, while others pass. */
#define RATE_LIMITED_TRIES 6

/* A wait that has only just begun at the end of a round is stored with the next. */
#define WAITS_SETTLE_NS (5 * (int64_t)NS_PER_SEC)

#define MESSAGE_MAX 300

int pusher_perform(struct pusher *pusher, const struct http_request *request,
                   struct http_reply *reply)
{
    int r = http_perform(pusher->destination.http, request, reply);

    pusher->has_answered |= r >= 0;
    if (r >= 0 && reply->clock_ahead_ns)
        pusher->server_boot_ns =
            wall_ns() - reply->clock_ahead_ns - (int64_t)clock_ns(CLOCK_BOOTTIME);
    return r;
}

int pusher_fail(const struct pusher *pusher, int failure, long status, const char *message,
                const char *advice)
{
    _cleanup_free_ char *text = xstrdup(message);
    size_t length = MIN(strlen(text), MESSAGE_MAX);

    credentials_redact(http_credentials(pusher->destination.http), text);
    while (length && strchr("; \r\n", text[length - 1]))
        length--;
    return fail(failure, "%s answered %ld%s%.*s%s; %s", http_base_url(pusher->destination.http),
                status, length ? " (" : "", (int)length, text, length ? ")" : "", advice);
}

/* Scanning the store. */

static int64_t next_minute(int64_t wall)
{
    return (wall / (int64_t)NS_PER_MIN + 1) * (int64_t)NS_PER_MIN;
}

/* Expiry is for good, so our clock does not decide it alone: nothing expires before an answer. */
static int64_t oldest_accepted_ns(const struct pusher *pusher)
{
    int64_t now_ns = pusher->has_answered ? wall_ns() : 0;

    if (pusher->server_boot_ns)
        now_ns = MIN(now_ns, pusher->server_boot_ns + (int64_t)clock_ns(CLOCK_BOOTTIME));
    return MAX(now_ns - (int64_t)pusher->max_age_ns, 0);
}

/* False if KEY is not a slice's, or the slice begins before OLDEST_NS. */
static bool parse_slice_key(const char *key, int64_t oldest_ns, struct slice *ret)
{
    char *end;

    ret->start_ns = strtoll(strrchr(key, '/') + 1, &end, 10);
    ret->end_ns = *end == '-' ? strtoll(end + 1, NULL, 10) : 0;
    return ret->end_ns > ret->start_ns && ret->start_ns >= oldest_ns;
}

/* Before this, things are too old by our own clock, and the server has not yet told its time. */
static int64_t doubtful_until_ns(const struct pusher *pusher)
{
    return pusher->has_answered ? 0 : MAX(wall_ns() - (int64_t)pusher->max_age_ns, 0);
}

static bool is_doubtful(const struct pusher *pusher, const struct stored_segment *segment,
                        int64_t position_ns)
{
    int64_t until_ns = doubtful_until_ns(pusher);

    return until_ns && (position_ns ? position_ns < until_ns
                                    : segment->name.start_sec < until_ns / (int64_t)NS_PER_SEC);
}

static bool is_any_doubtful(const struct pusher *pusher, const struct upload_log *upload_log)
{
    int64_t until_ns = doubtful_until_ns(pusher);
    struct slice slice;

    if (!until_ns)
        return false;
    map_for_each (slot, &upload_log->entries) {
        const struct entry *entry = slot->value;

        if (entry->state == ENTRY_WAITING && text_after_prefix(entry->key, KEY_SLICE) &&
            !parse_slice_key(entry->key, until_ns, &slice))
            return true;
    }
    array_for_each (segment, &pusher->destination.inventory.segments) {
        _cleanup_free_ char *key = inventory_key(KEY_SLICED_UNTIL, segment);

        if (is_doubtful(pusher, segment, upload_log_value(upload_log, key)))
            return true;
    }
    return false;
}

/* Any answer has a Date, also one that refuses the method. */
static int ask_for_the_time(struct pusher *pusher)
{
    _cleanup_(http_reply_done) struct http_reply reply = {0};
    int r = pusher_perform(pusher, &(struct http_request){.method = HTTP_HEAD, .path = ""}, &reply);

    (void)http_take_retry_after(pusher->destination.http);
    return r == -ECANCELED ? 0 : r;
}

/* Passes over the minutes that are too old. Those from before the first start are not a loss. */
static int64_t skip_old(const struct pusher *pusher, struct upload_log *upload_log,
                        struct slice rest)
{
    int64_t oldest_ns = oldest_accepted_ns(pusher), start_ns;

    if (rest.start_ns >= oldest_ns || rest.start_ns >= rest.end_ns)
        return rest.start_ns;
    start_ns = MIN(next_minute(oldest_ns), rest.end_ns);
    if (!upload_log->is_new)
        upload_log_add(upload_log, TOTAL_EXPIRED,
                       ((uint64_t)(start_ns - rest.start_ns) + NS_PER_MIN - 1) / NS_PER_MIN);
    return start_ns;
}

/* Lists the slices from POSITION_NS on, and returns where the last one ends. */
static int64_t add_slices(const struct pusher *pusher, struct upload_log *upload_log,
                          const char *name, const struct segment *segment, int64_t position_ns)
{
    const struct span *span = &segment->summary.span;
    int64_t end_ns = span_wall_end(span);

    if (segment->is_live && segment->summary.stream == STREAM_WAITS)
        end_ns -= WAITS_SETTLE_NS;
    position_ns = MAX(position_ns, span_wall_start(span));
    position_ns = skip_old(pusher, upload_log, (struct slice){position_ns, end_ns});
    for (int count = 0; position_ns < end_ns && count < SLICES_MAX; count++) {
        struct slice slice = {position_ns, MIN(next_minute(position_ns), end_ns)};
        _cleanup_free_ char *key = NULL;

        if (next_minute(position_ns) > end_ns && segment->is_live &&
            !pusher->destination.shipper->once)
            break;
        slice = query_context_fit(segment, slice);
        key = xasprintf(KEY_SLICE "%s/%" PRId64 "-%" PRId64, name, slice.start_ns, slice.end_ns);
        upload_log_set(upload_log, key, ENTRY_WAITING, slice.end_ns);
        position_ns = slice.end_ns;
    }
    return MAX(position_ns, 0);
}

static int slice_segment(const struct pusher *pusher, struct upload_log *upload_log,
                         const struct stored_segment *stored)
{
    _cleanup_free_ char *key = inventory_key(KEY_SLICED_UNTIL, stored);
    _cleanup_(segment_freep) struct segment *segment = NULL;
    const char *name = key + strlen(KEY_SLICED_UNTIL);
    int64_t position_ns = upload_log_value(upload_log, key);
    int r;

    if (position_ns == FINISHED || is_doubtful(pusher, stored, position_ns)) {
        upload_log_set(upload_log, key, ENTRY_NOTE, position_ns)->seen = true;
        return 0;
    }
    r = inventory_open(pusher->destination.shipper->store, name, &segment);
    if (r > 0)
        position_ns = add_slices(pusher, upload_log, name, segment, position_ns);
    /* An open file may be unreadable only because it has just been made. */
    r = stored->name.is_open ? 0 : send_result_of_read(r);
    if (r == -EOBJECT_REFUSED) {
        log_error("%s: segment %s is set aside: %s", pusher->destination.name, name, error_text(r));
        upload_log_add(upload_log, TOTAL_REFUSED, 1);
        r = 0;
    }
    if (r >= 0 && !stored->name.is_open)
        position_ns = FINISHED;
    upload_log_set(upload_log, key, ENTRY_NOTE, position_ns)->seen = true;
    return r;
}

/* A slice goes with its segment, which bounds them while nothing can expire. */
static bool is_slice_wanted(const struct pusher *pusher, const struct upload_log *upload_log,
                            const struct entry *entry)
{
    _cleanup_free_ char *segment_key = NULL;
    struct slice slice;

    if (!entry || entry->state != ENTRY_WAITING || !text_after_prefix(entry->key, KEY_SLICE) ||
        !parse_slice_key(entry->key, oldest_accepted_ns(pusher), &slice))
        return false;
    segment_key = xasprintf(KEY_SLICED_UNTIL "%s", entry->key + strlen(KEY_SLICE));
    *strrchr(segment_key, '/') = '\0';
    return upload_log_find(upload_log, segment_key);
}

static void sweep_slices(const struct pusher *pusher, struct upload_log *upload_log)
{
    map_for_each (slot, &upload_log->entries) {
        struct entry *entry = slot->value;
        const char *part = text_after_prefix(entry->key, KEY_PART);
        _cleanup_free_ char *slice_key = NULL;

        if (text_after_prefix(entry->key, KEY_SLICE))
            entry->seen = is_slice_wanted(pusher, upload_log, entry);
        if (!part || !strchr(part, '/'))
            continue;
        slice_key = xstrndup(part, (size_t)(strrchr(part, '/') - part));
        entry->seen = is_slice_wanted(pusher, upload_log, upload_log_find(upload_log, slice_key));
    }
    upload_log_add(upload_log, TOTAL_EXPIRED, upload_log_sweep(upload_log, KEY_SLICE));
    upload_log_sweep(upload_log, KEY_PART);
}

static int scan_store(struct destination *destination, struct upload_log *upload_log)
{
    struct pusher *pusher = (struct pusher *)destination;
    struct inventory *inventory = &destination->inventory;
    int relisted = inventory_refresh(inventory, destination->shipper->store), result = 0;

    if (relisted < 0)
        return relisted;
    if (is_any_doubtful(pusher, upload_log))
        result = ask_for_the_time(pusher);
    if (result < 0)
        inventory->stamp = 0;
    array_for_each (segment, &inventory->segments) {
        int r = relisted || segment->name.is_open ? slice_segment(pusher, upload_log, segment) : 0;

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
        sweep_slices(pusher, upload_log);
    return result;
}

/* Sending. */

void parts_done(struct parts *parts)
{
    array_for_each (part, &parts->list) {
        free(part->service);
        buffer_done(&part->body);
    }
    array_free(&parts->list);
}

struct encoding {
    const struct pusher *pusher;
    const char *session;
    struct slice slice;
    struct parts *parts;
};

static int encode(void *argument, const struct profile *profile)
{
    const struct encoding *encoding = argument;

    return encoding->pusher->protocol->encode(encoding->pusher, profile, encoding->session,
                                              encoding->slice, encoding->parts);
}

/* 0, SEND_EXPIRED or a failure. */
static int make_parts(const struct pusher *pusher, const char *name, struct slice slice,
                      struct parts *ret)
{
    const struct shipper *shipper = pusher->destination.shipper;
    const struct query_request query = {.dimensions = PROFILE_BY_PROCESS_NAME | PROFILE_BY_CGROUP |
                                                      PROFILE_BY_HOST | PROFILE_BY_WAIT,
                                        .any_order = true};
    _cleanup_free_ char *session = xstrndup(name, strcspn(name, "/"));
    _cleanup_(segment_freep) struct segment *segment = NULL;
    int r = inventory_open(shipper->store, name, &segment);

    if (r <= 0 || !segment->summary.samples)
        return r == 0 ? SEND_EXPIRED : MIN(r, 0);
    return query_context_run(shipper->query_context, segment, slice, &query, encode,
                             &(struct encoding){pusher, session, slice, ret});
}

/* One try at sending a slice. */
struct sending {
    struct pusher *pusher;
    struct upload_log *upload_log;
    const struct entry *slice;
    char why[ERROR_TEXT_MAX]; /* the last request failed */
};

static char *part_key(const struct sending *sending, const struct part *part)
{
    return xasprintf(KEY_PART "%s/%" PRIx64, sending->slice->key, part->id);
}

static bool may_log(struct pusher *pusher)
{
    return log_limit_allows(&pusher->refusal_log, monotonic_ns(), 10 * NS_PER_MIN);
}

static void record_sent(struct sending *sending, const struct part *part)
{
    _cleanup_free_ char *key = part_key(sending, part);

    upload_log_add(sending->upload_log, TOTAL_SENT, 1);
    upload_log_add(sending->upload_log, TOTAL_BYTES, part->body.size);
    upload_log_set(sending->upload_log, key, ENTRY_SENT, 0);
}

/* Returns 0 if the part is set aside and others may follow, or else a failure. */
static int record_failed(struct sending *sending, const struct part *part, int failure,
                         bool was_alone)
{
    struct pusher *pusher = sending->pusher;
    struct upload_log *upload_log = sending->upload_log;
    _cleanup_free_ char *key = part_key(sending, part);
    bool are_all_refused =
        failure == -EOBJECT_REFUSED && ++pusher->refusals >= REFUSALS_IN_A_ROW_MAX;
    bool is_final =
        failure == -EPARTLY_STORED ||
        (failure == -EOBJECT_REFUSED && (!are_all_refused || pusher->protocol->never_repeats));

    /* Tries count against a part only while the server takes others. */
    if (!upload_log_find(upload_log, key))
        pusher->server_works = false;
    upload_log_add(upload_log, key, failure == -ERATE_LIMITED && was_alone && pusher->server_works);
    if (is_final || upload_log_value(upload_log, key) >= RATE_LIMITED_TRIES) {
        if (may_log(pusher))
            log_error("%s: a profile of %s is set aside: %s", pusher->destination.name,
                      part->service, sending->why);
        upload_log_add(upload_log, TOTAL_REFUSED, 1);
        upload_log_set(upload_log, key, ENTRY_SENT, 0);
        failure = 0;
    }
    if (are_all_refused)
        return fail(-ENEEDS_OPERATOR, "one object after another is refused: %s", sending->why);
    return failure < 0 ? fail(failure, "%s", sending->why) : 0;
}

static int record_results(struct sending *sending, const struct batch *batch)
{
    struct pusher *pusher = sending->pusher;
    bool any_stored = false;
    int result = 0;

    for (size_t i = 0; i < batch->count; i++)
        any_stored |= batch->results[i] == 0 || batch->results[i] == -EPARTLY_STORED;
    for (size_t i = 0; i < batch->count; i++) {
        if (any_stored)
            pusher->refusals = 0;
        if (batch->results[i] == 0)
            record_sent(sending, batch->parts[i]);
        else
            result = record_failed(sending, batch->parts[i], batch->results[i], batch->count == 1)
                         ?: result;
    }
    if (any_stored) {
        pusher->refusals = 0;
        pusher->server_works = true;
    }
    /* If this fails, so does the uploader's next sync, which reports it. */
    (void)upload_log_sync(sending->upload_log);
    return result;
}

/* 1 if the batch is dealt with, or 0 if its parts are to go in smaller ones. */
static int push_batch(struct sending *sending, struct batch *batch)
{
    struct pusher *pusher = sending->pusher;
    int r = pusher->protocol->push(pusher, batch);
    bool is_culprit_unknown = r == -EOBJECT_REFUSED && !batch->has_results && batch->count > 1;

    if (r == -ECANCELED)
        return r;
    if (r == -ESTORED_WITH_WARNING) {
        if (may_log(pusher))
            log_warning("%s: %s", pusher->destination.name, error_text(r));
        r = 0;
    }
    if (r >= 0)
        pusher->batch_max = MIN(2 * pusher->batch_max, pusher->protocol->parts_max);
    else if (r == -ERATE_LIMITED || is_culprit_unknown)
        pusher->batch_max = MAX(batch->count / 2, 1);
    if (is_culprit_unknown)
        return 0;
    if (r < 0)
        text_copy(sending->why, sizeof(sending->why), error_text(r));
    for (size_t i = 0; i < batch->count && !batch->has_results; i++)
        batch->results[i] = r;
    r = record_results(sending, batch);
    return r < 0 ? r : 1;
}

/* Pushes the parts that have failed before, or else those that were never tried. */
static int push_parts(struct sending *sending, const struct parts *parts, bool failed_before)
{
    const struct pusher *pusher = sending->pusher;
    _cleanup_(array_done) ARRAY(const struct part *) due = {0};

    /* Each try begins one further on, so that a part that keeps failing hides no other. */
    for (size_t i = 0; i < parts->list.count; i++) {
        const struct part *part =
            &parts->list.items[(i + sending->slice->failures) % parts->list.count];
        _cleanup_free_ char *key = part_key(sending, part);
        const struct entry *entry = upload_log_find(sending->upload_log, key);

        if (entry ? failed_before && entry->state == ENTRY_NOTE : !failed_before)
            array_push(&due, part);
    }
    for (size_t at = 0; at < due.count;) {
        struct batch batch = {0};
        uint64_t bytes = 0;
        int r;

        for (size_t i = at; i < due.count && batch.count < pusher->batch_max; i++) {
            bytes += due.items[i]->uncompressed_size;
            if (batch.count && bytes > pusher->max_bytes)
                break;
            batch.parts[batch.count++] = due.items[i];
        }
        r = push_batch(sending, &batch);
        if (r < 0)
            return r;
        at += r ? batch.count : 0;
    }
    return 0;
}

static int send_slice(struct destination *destination, struct upload_log *upload_log,
                      const struct entry *entry)
{
    struct sending sending = {(struct pusher *)destination, upload_log, entry, ""};
    _cleanup_(parts_done) struct parts parts = {0};
    const char *name = entry->key + strlen(KEY_SLICE);
    struct slice slice;
    int r;

    if (!parse_slice_key(entry->key, oldest_accepted_ns(sending.pusher), &slice))
        return SEND_EXPIRED;
    r = make_parts(sending.pusher, name, slice, &parts);
    /* It may only have been sealed meanwhile. */
    if (r == -ENOENT)
        r = make_parts(sending.pusher, name, slice, &parts);
    if (r != 0)
        return send_result_of_read(r);
    r = push_parts(&sending, &parts, false);
    return r < 0 ? r : push_parts(&sending, &parts, true);
}

struct destination *pusher_new(const struct pusher *settings)
{
    struct pusher *pusher = xnew(struct pusher);

    *pusher = *settings;
    pusher->batch_max = pusher->protocol->parts_max;
    pusher->destination.kinds[0] = (struct entry_kind){KEY_SLICE, .counts_expiry = true};
    pusher->destination.scan = scan_store;
    pusher->destination.send = send_slice;
    return &pusher->destination;
}
