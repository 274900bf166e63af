#include "sampling/losses.h"

#include "base/cursor.h"

static void report(const struct losses *losses, enum gap_cause cause, uint64_t start_ns,
                   uint64_t end_ns, uint64_t lost)
{
    queue_push_gap(losses->queue, losses->position,
                   (struct round_gap){cause, losses->cpu, start_ns, MAX(start_ns, end_ns), lost});
}

/* Records and the running count tell of the same samples, so they are never added. */
static void note_overflowed(struct losses *losses, uint64_t total, uint64_t now_ns)
{
    if (total <= losses->overflowed)
        return;
    report(losses, GAP_RING_OVERFLOW, losses->last_sample_ns, now_ns, total - losses->overflowed);
    losses->overflowed = total;
    /* The record that ended the throttling may be among the lost. */
    losses->throttled_ns = 0;
}

void losses_note_total(struct losses *losses, uint64_t lost, uint64_t now_ns)
{
    uint64_t unreported = lost - MIN(lost, losses->overflowed + losses->discarded);

    if (losses->full_ns >= losses->counted_ns) {
        note_overflowed(losses, losses->overflowed + unreported, now_ns);
    } else if (unreported) {
        report(losses, GAP_DISCARDED, losses->counted_ns, now_ns, unreported);
        losses->discarded += unreported;
    }
    losses->counted_ns = now_ns;
}

/*
 * The kernel does not say when the turns were, so the gap spans the whole stretch. Its count is
 * what the event would have sampled at the rate that it had during its own turns.
 */
void losses_note_times(struct losses *losses, const struct cpu_event_reading *reading,
                       uint64_t now_ns)
{
    uint64_t enabled_ns = reading->enabled_ns - MIN(reading->enabled_ns, losses->enabled_ns);
    uint64_t running_ns = reading->running_ns - MIN(reading->running_ns, losses->running_ns);
    uint64_t missed_ns = enabled_ns - MIN(enabled_ns, running_ns);
    double lost = running_ns ? (double)losses->samples * (double)missed_ns / (double)running_ns : 0;

    /* A gap with no count means that nothing at all was sampled. */
    if (lost >= 0.5 || (missed_ns && !running_ns))
        report(losses, GAP_MULTIPLEXED, losses->timed_ns, now_ns, (uint64_t)(lost + 0.5));
    losses->enabled_ns = reading->enabled_ns;
    losses->running_ns = reading->running_ns;
    losses->timed_ns = now_ns;
    losses->samples = 0;
}

void losses_note_corruption(struct losses *losses, uint64_t now_ns)
{
    report(losses, GAP_DAMAGED, losses->last_sample_ns, now_ns, 0);
}

/* The kernel does not count these, but a clock's can be worked out. */
static void report_throttling(struct losses *losses, uint64_t until_ns)
{
    const struct capture_plan *plan = losses->plan;
    uint64_t since_ns = losses->throttled_ns;

    if (!since_ns || until_ns <= since_ns)
        return;
    report(losses, GAP_THROTTLED, since_ns, until_ns,
           event_kind_is_clock(plan->settings.event) ? (until_ns - since_ns) / plan->period : 0);
    losses->throttled_ns = until_ns;
}

static void begin_throttling(struct losses *losses, uint64_t time_ns)
{
    /* An idle CPU stops its tick and so seems to sample too fast, until it has work again. */
    if (losses->last_was_halted)
        return;
    losses->throttled_ns = time_ns;
    losses->throttles++;
}

void losses_note_record(struct losses *losses, const struct perf_event_header *record,
                        uint64_t time_ns)
{
    struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));

    switch (record->type) {
    case PERF_RECORD_LOST:
        cursor_u64(&body);
        losses->lost_in_records += cursor_u64(&body);
        note_overflowed(losses, losses->lost_in_records, time_ns);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        report(losses, GAP_DISCARDED, losses->last_sample_ns, time_ns, cursor_u64(&body));
        break;
    case PERF_RECORD_THROTTLE:
        begin_throttling(losses, time_ns);
        break;
    case PERF_RECORD_UNTHROTTLE:
        report_throttling(losses, time_ns);
        losses->throttled_ns = 0;
        break;
    default:
        break;
    }
}

void losses_note_offline(struct losses *losses, uint64_t since_ns)
{
    losses->offline_ns = MAX(MAX(since_ns, losses->last_sample_ns), 1);
    losses->throttled_ns = 0;
}

static void report_offline(struct losses *losses, uint64_t until_ns)
{
    if (!losses->offline_ns || until_ns <= losses->offline_ns)
        return;
    report(losses, GAP_CPU_OFFLINE, losses->offline_ns, until_ns, 0);
    losses->offline_ns = until_ns;
}

void losses_note_online(struct losses *losses, uint64_t now_ns)
{
    report_offline(losses, now_ns);
    losses->offline_ns = losses->lost_in_records = losses->overflowed = losses->discarded = 0;
    losses->enabled_ns = losses->running_ns = losses->samples = 0;
    losses->last_sample_ns = losses->counted_ns = losses->timed_ns = now_ns;
}

void losses_end_round(struct losses *losses, uint64_t cut_ns)
{
    report_throttling(losses, cut_ns);
    report_offline(losses, cut_ns);
}
