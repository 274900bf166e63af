/*
 * A failure does not tell whether the server or the object is at fault, so each one ends the pass,
 * and puts the object and its kind at the back of the queue. An outage then costs one request for
 * each delay, and the delays grow. But when the server takes other objects, one that fails again
 * waits by itself, and the rest go on at full pace.
 */
#include "uploader.h"

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "ipc/shipping.h"
#include "failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#define REFUSED_RETRY_NS NS_PER_HOUR
#define OPERATOR_DELAY_FACTOR 32 /* a person will not be quicker than this many first delays */
#define CATCH_UP_TRIES 3
#define STATUS_REFRESH_NS NS_PER_MIN

struct courier {
    const struct shipment *shipment;
    struct destination *destination;
    struct ledger ledger;

    unsigned failures;  /* in a row, that were blamed on the server */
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

int courier_new(const struct shipment *shipment, struct destination *destination,
                struct courier **ret)
{
    _cleanup_(courier_freep) struct courier *courier = xnew(struct courier);
    uint64_t address = XXH3_64bits(destination->address, strlen(destination->address));
    _cleanup_free_ char *name = xasprintf("%s-%016" PRIx64 ".progress", destination->name, address);
    int r;

    courier->shipment = shipment;
    courier->destination = destination;
    courier->scanned_wall_ns = wall_ns();
    r = ledger_open(&courier->ledger, shipment->state_fd, name);
    if (r < 0)
        return fail_context(r, "%s", shipment->state);
    *ret = take_ptr(&courier);
    return 0;
}

void courier_free(struct courier *courier)
{
    if (!courier)
        return;
    ledger_done(&courier->ledger);
    destination_free(courier->destination);
    free(courier);
}

static uint64_t total(const struct courier *courier, const char *key)
{
    return (uint64_t)ledger_value(&courier->ledger, key);
}

/* True if CAUSE is not the one in LAST, which it then replaces. */
static bool is_news(char last[static ERROR_TEXT_MAX], const char *cause)
{
    if (strncmp(last, cause, ERROR_TEXT_MAX - 1) == 0)
        return false;
    text_copy(last, ERROR_TEXT_MAX, cause);
    return true;
}

static bool check_local(struct courier *courier, int r)
{
    if (r < 0 && is_news(courier->local_error, error_text(r)))
        log_error("%s: %s", courier->destination->name, courier->local_error);
    return r >= 0;
}

static int64_t caught_up_ns(const struct courier *courier)
{
    int64_t oldest_ns = courier->scanned_wall_ns;

    if (!courier->ledger.waiting)
        return oldest_ns;
    map_for_each (slot, &courier->ledger.entries) {
        const struct entry *entry = slot->value;

        if (entry->state == ENTRY_WAITING)
            oldest_ns = MIN(oldest_ns, entry->value);
    }
    return oldest_ns;
}

static struct shipping_status current_status(const struct courier *courier)
{
    struct shipping_status status = {.caught_up_ns = caught_up_ns(courier)};

    status.counts[SHIPPING_WAITING] = courier->ledger.waiting;
    status.counts[SHIPPING_SET_ASIDE] = courier->ledger.refused;
    status.counts[SHIPPING_SENT] = total(courier, TOTAL_SENT);
    status.counts[SHIPPING_BYTES] = total(courier, TOTAL_BYTES);
    status.counts[SHIPPING_EXPIRED] = total(courier, TOTAL_EXPIRED);
    status.counts[SHIPPING_REFUSED] = total(courier, TOTAL_REFUSED);
    status.counts[SHIPPING_FAILURES] = total(courier, TOTAL_FAILURES);
    text_copy(status.error, sizeof(status.error),
              *courier->local_error ? courier->local_error : courier->send_error);
    return status;
}

/* Makes the progress durable, and shows it to `perfctl status` and `perfctl metrics`. */
static bool publish(struct courier *courier)
{
    bool synced = check_local(courier, ledger_sync(&courier->ledger));
    struct shipping_status status = current_status(courier);

    if (*courier->send_error && !courier->last_failure && !status.counts[SHIPPING_WAITING] &&
        !status.counts[SHIPPING_SET_ASIDE]) {
        log_notice("%s: caught up", courier->destination->name);
        *courier->send_error = '\0';
        status = current_status(courier);
    }
    if (courier->published_ns && monotonic_ns() - courier->published_ns < STATUS_REFRESH_NS &&
        memcmp(status.counts, courier->published.counts, sizeof(status.counts)) == 0 &&
        streq(status.error, courier->published.error))
        return synced;
    courier->published = status;
    courier->published_ns = monotonic_ns();
    return check_local(courier, shipping_status_write(courier->shipment->state_fd,
                                                      courier->destination->name, &status)) &&
           synced;
}

static bool scan(struct courier *courier)
{
    int64_t now_ns = wall_ns();
    int r = courier->destination->scan(courier->destination, &courier->ledger);

    if (r < 0)
        return check_local(courier, r);
    courier->ledger.is_new = false;
    courier->scanned_wall_ns = now_ns;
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

static bool is_due(const struct courier *courier, const struct entry *entry, uint64_t now_ns)
{
    if (entry->state == ENTRY_WAITING)
        return courier->shipment->once || entry->retry_ns <= now_ns;
    return entry->state == ENTRY_REFUSED && entry->retry_ns <= now_ns;
}

static void fill_queue(const struct courier *courier, struct queue *queue)
{
    const struct entry_kind *kinds = courier->destination->kinds;
    uint64_t now_ns = monotonic_ns();

    if (!courier->ledger.waiting && !courier->ledger.refused)
        return;
    map_for_each (slot, &courier->ledger.entries) {
        struct entry *entry = slot->value;

        if (!is_due(courier, entry, now_ns))
            continue;
        for (size_t i = 0; i < DESTINATION_KINDS_MAX && kinds[i].prefix; i++)
            if (text_after_prefix(entry->key, kinds[i].prefix))
                array_push(&queue->list, (struct candidate){entry, i, courier->kind_failed_ns[i],
                                                            kinds[i].is_urgent});
    }
    array_sort(&queue->list, compare_candidates);
}

static void record_success(struct courier *courier, const struct candidate *candidate)
{
    ledger_set(&courier->ledger, candidate->entry->key, ENTRY_SENT, candidate->entry->value);
    courier->failures = courier->refusals = 0;
    courier->last_failure = 0;
    courier->server_works = true;
    courier->kind_failed_ns[candidate->kind] = 0;
}

static void record_expiry(struct courier *courier, const struct candidate *candidate)
{
    if (courier->destination->kinds[candidate->kind].counts_expiry)
        ledger_add(&courier->ledger, TOTAL_EXPIRED, 1);
    ledger_drop(&courier->ledger, candidate->entry);
}

static void record_refusal(struct courier *courier, struct entry *entry)
{
    if (is_news(courier->send_error, error_text(-EOBJECT_REFUSED)))
        log_error("%s: %s is set aside: %s", courier->destination->name, entry->key,
                  courier->send_error);
    ledger_add(&courier->ledger, TOTAL_REFUSED, entry->state != ENTRY_REFUSED);
    ledger_set(&courier->ledger, entry->key, ENTRY_REFUSED, entry->value);
    entry->retry_ns = monotonic_ns() + REFUSED_RETRY_NS;
    courier->last_failure = -EOBJECT_REFUSED;
}

static void record_failure(struct courier *courier, const struct candidate *candidate, int failure)
{
    uint64_t first_ns = courier->shipment->options->retry_delay_ns, now_ns = monotonic_ns();
    struct entry *entry = candidate->entry;

    if (is_news(courier->send_error, error_text(failure)))
        log_error("%s: cannot send %s: %s", courier->destination->name, entry->key,
                  courier->send_error);
    ledger_add(&courier->ledger, TOTAL_FAILURES, 1);
    courier->last_failure = failure;
    courier->kind_failed_ns[candidate->kind] = now_ns;
    if (++entry->failures == 1 || failure == -ENEEDS_OPERATOR || courier->shipment->once)
        courier->server_works = false;
    if (courier->server_works)
        entry->retry_ns = now_ns + backoff_ns(first_ns, entry->failures);
    else
        courier->failures++;
    if (failure == -ENEEDS_OPERATOR)
        first_ns = MIN(first_ns, BACKOFF_MAX_NS) * OPERATOR_DELAY_FACTOR;
    courier->resume_ns =
        now_ns + MAX(backoff_ns(first_ns, courier->failures), courier->destination->retry_after_ns);
}

/* False if the pass must end. */
static bool send_one(struct courier *courier, const struct candidate *candidate)
{
    int r = courier->destination->send(courier->destination, &courier->ledger, candidate->entry);

    if (r == -EOBJECT_REFUSED && candidate->entry->state == ENTRY_WAITING &&
        ++courier->refusals >= REFUSALS_IN_A_ROW_MAX)
        r = fail_all_refused();
    if (r == SEND_DONE)
        record_success(courier, candidate);
    else if (r == SEND_EXPIRED)
        record_expiry(courier, candidate);
    else if (r == -EOBJECT_REFUSED)
        record_refusal(courier, candidate->entry);
    else if (r != -ECANCELED)
        record_failure(courier, candidate, r);
    check_local(courier, ledger_sync(&courier->ledger));
    return (r >= 0 || r == -EOBJECT_REFUSED) && !pace_stopped(courier->shipment->pace);
}

/* Sends what is due, until a failure or the deadline. True if it came to the end. */
static bool send_due(struct courier *courier, uint64_t deadline_ns)
{
    _cleanup_(array_done) struct queue queue = {0};

    fill_queue(courier, &queue);
    array_for_each (candidate, &queue.list)
        if (!send_one(courier, candidate) || monotonic_ns() >= deadline_ns)
            return false;
    return true;
}

static void report_expiry(const struct courier *courier, uint64_t *reported)
{
    uint64_t expired = total(courier, TOTAL_EXPIRED);

    if (expired > *reported)
        log_warning("%s: %" PRIu64 " expired before they could be sent", courier->destination->name,
                    expired - *reported);
    *reported = expired;
}

static bool sleep_until(const struct courier *courier, uint64_t deadline_ns)
{
    uint64_t now_ns = monotonic_ns();

    return pace_sleep(courier->shipment->pace, deadline_ns > now_ns ? deadline_ns - now_ns : 0);
}

void courier_follow(struct courier *courier)
{
    uint64_t next_scan_ns = 0, wake_ns, expired = total(courier, TOTAL_EXPIRED);

    do {
        bool is_idle = false, is_sound = true;

        if (monotonic_ns() >= next_scan_ns) {
            next_scan_ns = monotonic_ns() + courier->shipment->options->interval_ns;
            is_sound = scan(courier);
            if (publish(courier) && is_sound)
                *courier->local_error = '\0';
        }
        if (monotonic_ns() >= courier->resume_ns)
            is_idle = send_due(courier, next_scan_ns);
        /* During an outage something expires at every rotation; one line sums that up. */
        if (!courier->failures)
            report_expiry(courier, &expired);
        publish(courier);
        wake_ns = is_idle ? next_scan_ns : MIN(next_scan_ns, courier->resume_ns);
    } while (sleep_until(courier, wake_ns));
}

bool courier_catch_up(struct courier *courier)
{
    uint64_t expired = total(courier, TOTAL_EXPIRED), refused = total(courier, TOTAL_REFUSED);
    uint64_t sent = total(courier, TOTAL_SENT), bytes = total(courier, TOTAL_BYTES);
    const uint64_t *counts = courier->published.counts;

    if (!scan(courier) || !publish(courier))
        return false;
    while (!send_due(courier, UINT64_MAX))
        if (courier->last_failure == -ENEEDS_OPERATOR || courier->failures >= CATCH_UP_TRIES ||
            !sleep_until(courier, courier->resume_ns))
            break;
    report_expiry(courier, &expired);
    publish(courier);
    (void)printf("%s: %" PRIu64 " sent (%s), %" PRIu64 " waiting\n", courier->destination->name,
                 counts[SHIPPING_SENT] - sent, format_size(counts[SHIPPING_BYTES] - bytes).text,
                 counts[SHIPPING_WAITING]);
    return !counts[SHIPPING_WAITING] && !counts[SHIPPING_SET_ASIDE] &&
           counts[SHIPPING_REFUSED] == refused && !*courier->local_error;
}
