/*
 * A failure does not tell whether the server or the object is at fault, so each one ends the pass,
 * and puts the object and its kind at the back of the queue. An outage then costs one request for
 * each delay, and the delays grow. But when the server takes other objects, one that fails again
 * waits by itself, and the rest go on at full speed.
 */
#include "uploader.h"

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "ipc/shipping.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define REFUSED_RETRY_NS NS_PER_HOUR
#define OPERATOR_DELAY_FACTOR 32 /* a person will not be quicker than this many first delays */
#define CATCH_UP_TRIES 3
#define STATUS_REFRESH_NS NS_PER_MIN

struct uploader {
    const struct shipper *shipper;
    struct destination *destination;
    struct upload_log upload_log;
    pthread_t thread;
    bool is_started;
    bool is_behind; /* with --once: something was left unsent */

    unsigned failures;  /* in a row, that were put down to the server */
    unsigned refusals;  /* first ones, since a success */
    int last_failure;   /* 0 after a success */
    bool server_works;  /* nothing has failed for the first time since a success */
    uint64_t resume_ns; /* monotonic; nothing is sent before it */
    uint64_t kind_failed_ns[DESTINATION_KINDS_MAX];

    int64_t scanned_wall_ns;
    /* The causes last logged, of sending and of the local files; empty once they are over. */
    char send_error[ERROR_TEXT_MAX], local_error[ERROR_TEXT_MAX];
    struct shipping_status published;
    uint64_t published_ns;
};

struct candidate {
    struct entry *entry;
    size_t kind;
    uint64_t kind_failed_ns;
    bool is_urgent;
};

struct queue {
    ARRAY(struct candidate) list;
};

int uploader_new(struct destination *destination, struct uploader **ret)
{
    const struct shipper *shipper = destination->shipper;
    struct uploader *uploader = *ret = xnew(struct uploader);
    uint64_t address = XXH3_64bits(destination->address, strlen(destination->address));
    _cleanup_free_ char *name = xasprintf("%s-%016" PRIx64 ".progress", destination->name, address);
    int r;

    uploader->shipper = shipper;
    uploader->destination = destination;
    uploader->scanned_wall_ns = wall_ns();
    r = http_load_credentials(destination->http);
    if (r < 0)
        return fail_context(r, "%s", destination->name);
    r = upload_log_open(&uploader->upload_log, shipper->state_fd, name);
    return r < 0 ? fail_context(r, "%s", shipper->state) : 0;
}

static uint64_t total(const struct uploader *uploader, const char *key)
{
    return (uint64_t)upload_log_value(&uploader->upload_log, key);
}

/* True if CAUSE is not the one in LAST, which it then replaces. */
static bool is_new_cause(char last[static ERROR_TEXT_MAX], const char *cause)
{
    if (strncmp(last, cause, ERROR_TEXT_MAX - 1) == 0)
        return false;
    text_copy(last, ERROR_TEXT_MAX, cause);
    return true;
}

static bool check_local(struct uploader *uploader, int r)
{
    if (r < 0 && is_new_cause(uploader->local_error, error_text(r)))
        log_error("%s: %s", uploader->destination->name, uploader->local_error);
    return r >= 0;
}

static int64_t caught_up_ns(const struct uploader *uploader)
{
    int64_t oldest_ns = uploader->scanned_wall_ns;

    if (!uploader->upload_log.waiting)
        return oldest_ns;
    map_for_each (slot, &uploader->upload_log.entries) {
        const struct entry *entry = slot->value;

        if (entry->state == ENTRY_WAITING)
            oldest_ns = MIN(oldest_ns, entry->value);
    }
    return oldest_ns;
}

static struct shipping_status current_status(const struct uploader *uploader)
{
    struct shipping_status status = {.caught_up_ns = caught_up_ns(uploader)};

    status.counts[SHIPPING_WAITING] = uploader->upload_log.waiting;
    status.counts[SHIPPING_SET_ASIDE] = uploader->upload_log.refused;
    status.counts[SHIPPING_SENT] = total(uploader, TOTAL_SENT);
    status.counts[SHIPPING_BYTES] = total(uploader, TOTAL_BYTES);
    status.counts[SHIPPING_EXPIRED] = total(uploader, TOTAL_EXPIRED);
    status.counts[SHIPPING_REFUSED] = total(uploader, TOTAL_REFUSED);
    status.counts[SHIPPING_FAILURES] = total(uploader, TOTAL_FAILURES);
    text_copy(status.error, sizeof(status.error),
              *uploader->local_error ? uploader->local_error : uploader->send_error);
    return status;
}

/* Makes the progress durable, and shows it to `perfctl status` and `perfctl metrics`. */
static bool publish(struct uploader *uploader)
{
    bool synced = check_local(uploader, upload_log_sync(&uploader->upload_log));
    struct shipping_status status = current_status(uploader);

    if (*uploader->send_error && !uploader->last_failure && !status.counts[SHIPPING_WAITING] &&
        !status.counts[SHIPPING_SET_ASIDE]) {
        log_notice("%s: caught up", uploader->destination->name);
        *uploader->send_error = '\0';
        status = current_status(uploader);
    }
    if (uploader->published_ns && monotonic_ns() - uploader->published_ns < STATUS_REFRESH_NS &&
        memcmp(status.counts, uploader->published.counts, sizeof(status.counts)) == 0 &&
        streq(status.error, uploader->published.error))
        return synced;
    uploader->published = status;
    uploader->published_ns = monotonic_ns();
    return check_local(uploader, shipping_status_write(uploader->shipper->state_fd,
                                                       uploader->destination->name, &status)) &&
           synced;
}

static bool scan(struct uploader *uploader)
{
    int64_t now_ns = wall_ns();
    int r = uploader->destination->scan(uploader->destination, &uploader->upload_log);

    if (r < 0)
        return check_local(uploader, r);
    uploader->upload_log.is_new = false;
    uploader->scanned_wall_ns = now_ns;
    return true;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    int order = COMPARE(a->kind_failed_ns, b->kind_failed_ns);

    order = order ? order : COMPARE(a->entry->failures, b->entry->failures);
    order = order ? order : COMPARE(b->is_urgent, a->is_urgent);
    order = order ? order : COMPARE(a->entry->value, b->entry->value);
    return order ? order : strcmp(a->entry->key, b->entry->key);
}

static bool is_due(const struct uploader *uploader, const struct entry *entry, uint64_t now_ns)
{
    if (entry->state == ENTRY_WAITING)
        return uploader->shipper->once || entry->retry_ns <= now_ns;
    return entry->state == ENTRY_REFUSED && entry->retry_ns <= now_ns;
}

static void fill_queue(const struct uploader *uploader, struct queue *queue)
{
    const struct entry_kind *kinds = uploader->destination->kinds;
    uint64_t now_ns = monotonic_ns();

    if (!uploader->upload_log.waiting && !uploader->upload_log.refused)
        return;
    map_for_each (slot, &uploader->upload_log.entries) {
        struct entry *entry = slot->value;

        if (!is_due(uploader, entry, now_ns))
            continue;
        for (size_t i = 0; i < DESTINATION_KINDS_MAX && kinds[i].prefix; i++)
            if (text_after_prefix(entry->key, kinds[i].prefix))
                array_push(&queue->list, (struct candidate){entry, i, uploader->kind_failed_ns[i],
                                                            kinds[i].is_urgent});
    }
    array_sort(&queue->list, compare_candidates);
}

static void record_success(struct uploader *uploader, const struct candidate *candidate)
{
    upload_log_set(&uploader->upload_log, candidate->entry->key, ENTRY_SENT,
                   candidate->entry->value);
    uploader->failures = uploader->refusals = 0;
    uploader->last_failure = 0;
    uploader->server_works = true;
    uploader->kind_failed_ns[candidate->kind] = 0;
}

static void record_expiry(struct uploader *uploader, const struct candidate *candidate)
{
    if (uploader->destination->kinds[candidate->kind].counts_expiry)
        upload_log_add(&uploader->upload_log, TOTAL_EXPIRED, 1);
    upload_log_drop(&uploader->upload_log, candidate->entry);
}

static void record_refusal(struct uploader *uploader, struct entry *entry)
{
    if (is_new_cause(uploader->send_error, error_text(-EOBJECT_REFUSED)))
        log_error("%s: %s is set aside: %s", uploader->destination->name, entry->key,
                  uploader->send_error);
    upload_log_add(&uploader->upload_log, TOTAL_REFUSED, entry->state != ENTRY_REFUSED);
    upload_log_set(&uploader->upload_log, entry->key, ENTRY_REFUSED, entry->value);
    entry->retry_ns = monotonic_ns() + REFUSED_RETRY_NS;
    uploader->last_failure = -EOBJECT_REFUSED;
}

static void record_failure(struct uploader *uploader, const struct candidate *candidate,
                           int failure, uint64_t retry_after_ns)
{
    uint64_t first_ns = uploader->shipper->options->retry_delay_ns, now_ns = monotonic_ns();
    struct entry *entry = candidate->entry;

    if (is_new_cause(uploader->send_error, error_text(failure)))
        log_error("%s: cannot send %s: %s", uploader->destination->name, entry->key,
                  uploader->send_error);
    upload_log_add(&uploader->upload_log, TOTAL_FAILURES, 1);
    uploader->last_failure = failure;
    uploader->kind_failed_ns[candidate->kind] = now_ns;
    if (++entry->failures == 1 || failure == -ENEEDS_OPERATOR || uploader->shipper->once)
        uploader->server_works = false;
    if (uploader->server_works)
        entry->retry_ns = now_ns + backoff_ns(first_ns, entry->failures);
    else
        uploader->failures++;
    if (failure == -ENEEDS_OPERATOR)
        first_ns = MIN(first_ns, BACKOFF_MAX_NS) * OPERATOR_DELAY_FACTOR;
    uploader->resume_ns = now_ns + MAX(backoff_ns(first_ns, uploader->failures), retry_after_ns);
}

static int fail_all_refused(void)
{
    return fail(-ENEEDS_OPERATOR, "one object after another is refused: %s",
                error_text(-EOBJECT_REFUSED));
}

/* False if the pass must end. */
static bool send_one(struct uploader *uploader, const struct candidate *candidate)
{
    int r =
        uploader->destination->send(uploader->destination, &uploader->upload_log, candidate->entry);
    uint64_t retry_after_ns = http_take_retry_after(uploader->destination->http);

    if (r == -EOBJECT_REFUSED && candidate->entry->state == ENTRY_WAITING &&
        ++uploader->refusals >= REFUSALS_IN_A_ROW_MAX)
        r = fail_all_refused();
    if (r == SEND_DONE)
        record_success(uploader, candidate);
    else if (r == SEND_EXPIRED)
        record_expiry(uploader, candidate);
    else if (r == -EOBJECT_REFUSED)
        record_refusal(uploader, candidate->entry);
    else if (r != -ECANCELED)
        record_failure(uploader, candidate, r, retry_after_ns);
    check_local(uploader, upload_log_sync(&uploader->upload_log));
    return (r >= 0 || r == -EOBJECT_REFUSED) && !rate_limit_stopped(uploader->shipper->rate_limit);
}

/* Sends what is due, until a failure or the deadline. True if it came to the end. */
static bool send_due(struct uploader *uploader, uint64_t deadline_ns)
{
    _cleanup_(array_done) struct queue queue = {0};

    fill_queue(uploader, &queue);
    array_for_each (candidate, &queue.list)
        if (!send_one(uploader, candidate) || monotonic_ns() >= deadline_ns)
            return false;
    return true;
}

static void report_expiry(const struct uploader *uploader, uint64_t *reported)
{
    uint64_t expired = total(uploader, TOTAL_EXPIRED);

    if (expired > *reported)
        log_warning("%s: %" PRIu64 " expired before they could be sent",
                    uploader->destination->name, expired - *reported);
    *reported = expired;
}

static bool sleep_until(const struct uploader *uploader, uint64_t deadline_ns)
{
    uint64_t now_ns = monotonic_ns();

    return rate_limit_sleep(uploader->shipper->rate_limit,
                            deadline_ns > now_ns ? deadline_ns - now_ns : 0);
}

static void follow(struct uploader *uploader)
{
    uint64_t next_scan_ns = 0, wake_ns, expired = total(uploader, TOTAL_EXPIRED);

    do {
        bool is_idle = false, scanned = true;

        if (monotonic_ns() >= next_scan_ns) {
            next_scan_ns = monotonic_ns() + uploader->shipper->options->interval_ns;
            scanned = scan(uploader);
            if (publish(uploader) && scanned)
                *uploader->local_error = '\0';
        }
        if (monotonic_ns() >= uploader->resume_ns)
            is_idle = send_due(uploader, next_scan_ns);
        /* During an outage something expires at every rotation; one line sums that up. */
        if (!uploader->failures)
            report_expiry(uploader, &expired);
        publish(uploader);
        wake_ns = is_idle ? next_scan_ns : MIN(next_scan_ns, uploader->resume_ns);
    } while (sleep_until(uploader, wake_ns));
}

/* Sends what the store holds now. False, with the reason logged, if anything was left behind. */
static bool catch_up(struct uploader *uploader)
{
    uint64_t expired = total(uploader, TOTAL_EXPIRED), refused = total(uploader, TOTAL_REFUSED);
    uint64_t sent = total(uploader, TOTAL_SENT), bytes = total(uploader, TOTAL_BYTES);
    const uint64_t *counts = uploader->published.counts;

    if (!scan(uploader) || !publish(uploader))
        return false;
    while (!send_due(uploader, UINT64_MAX))
        if (uploader->last_failure == -ENEEDS_OPERATOR || uploader->failures >= CATCH_UP_TRIES ||
            !sleep_until(uploader, uploader->resume_ns))
            break;
    report_expiry(uploader, &expired);
    publish(uploader);
    (void)printf("%s: %" PRIu64 " sent (%s), %" PRIu64 " waiting\n", uploader->destination->name,
                 counts[SHIPPING_SENT] - sent, format_size(counts[SHIPPING_BYTES] - bytes).text,
                 counts[SHIPPING_WAITING]);
    return !counts[SHIPPING_WAITING] && !counts[SHIPPING_SET_ASIDE] &&
           counts[SHIPPING_REFUSED] == refused && !*uploader->local_error;
}

static void *run(void *argument)
{
    struct uploader *uploader = argument;

    if (uploader->shipper->once)
        uploader->is_behind = !catch_up(uploader);
    else
        follow(uploader);
    return NULL;
}

int uploader_start(struct uploader *uploader)
{
    int r = thread_start(&uploader->thread, uploader->destination->name, run, uploader);

    uploader->is_started = r >= 0;
    return r;
}

bool uploader_finish(struct uploader *uploader)
{
    bool is_behind;

    if (uploader->is_started)
        pthread_join(uploader->thread, NULL);
    is_behind = uploader->is_behind;
    upload_log_done(&uploader->upload_log);
    destination_free(uploader->destination);
    free(uploader);
    return !is_behind;
}
