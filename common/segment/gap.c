#include "segment/gap.h"

#include "base/log.h"
#include "base/text.h"

/* A warning lists this many gaps, and sums up the rest. */
#define WARNING_LINES_MAX 5

void gaps_done(struct gaps *gaps)
{
    array_free(&gaps->list);
}

void gaps_add(struct gaps *gaps, const struct gap *gap, const struct window *window)
{
    struct gap part = *gap;

    if (window_clip(window, &gap->span, &part.span))
        array_push(&gaps->list, part);
}

static int compare_by_time(const void *left, const void *right)
{
    const struct gap *a = left, *b = right;

    return COMPARE(span_wall_start(&a->span), span_wall_start(&b->span))
               ?: COMPARE(a->span.end_ns, b->span.end_ns)
               ?: COMPARE(a->cpu, b->cpu)
                  ?: COMPARE(a->cause, b->cause);
}

/* 0 for gaps that may be joined. */
static int compare_kind(const struct gap *a, const struct gap *b)
{
    return COMPARE(a->cause, b->cause)
               ?: COMPARE(a->cpu, b->cpu)
               ?: memcmp(&a->span.boot, &b->span.boot, sizeof(a->span.boot))
                  ?: memcmp(&a->span.anchor, &b->span.anchor, sizeof(a->span.anchor));
}

static int compare_by_kind(const void *left, const void *right)
{
    return compare_kind(left, right) ?: compare_by_time(left, right);
}

/* Overlapping files tell of the same gap twice, and a window may have cut either account of it. */
static bool repeats(const struct gap *gap, const struct gap *previous)
{
    bool overlaps = gap->span.start_ns < previous->span.end_ns ||
                    memcmp(&gap->span, &previous->span, sizeof(gap->span)) == 0;

    return overlaps && gap->lost == previous->lost && compare_kind(gap, previous) == 0 &&
           (gap->span.start_ns == previous->span.start_ns ||
            gap->span.end_ns <= previous->span.end_ns);
}

void gaps_merge(struct gaps *gaps)
{
    struct gap previous = {0};
    size_t kept = 0;

    array_sort(&gaps->list, compare_by_kind);
    array_for_each (gap, &gaps->list) {
        struct gap *last = kept ? &gaps->list.items[kept - 1] : NULL;
        bool is_repeat = last && repeats(gap, &previous);

        previous = *gap;
        if (last && compare_kind(last, gap) == 0 && gap->span.start_ns <= last->span.end_ns) {
            last->span.end_ns = MAX(last->span.end_ns, gap->span.end_ns);
            last->lost += is_repeat ? 0 : gap->lost;
        } else {
            gaps->list.items[kept++] = *gap;
        }
    }
    gaps->list.count = kept;
    array_sort(&gaps->list, compare_by_time);
}

uint64_t gaps_lost(const struct gaps *gaps)
{
    uint64_t lost = 0;

    array_for_each (gap, &gaps->list)
        lost += gap->lost;
    return lost;
}

const char *gap_cause_name(enum gap_cause cause)
{
    static const char *const names[] = {
        [GAP_DAEMON_DOWN] = "daemon-down", [GAP_DISK_FULL] = "disk-full",
        [GAP_IO_ERROR] = "io-error",       [GAP_RING_OVERFLOW] = "ring-overflow",
        [GAP_QUEUE_FULL] = "queue-full",   [GAP_THROTTLED] = "throttled",
        [GAP_CPU_OFFLINE] = "cpu-offline", [GAP_SUSPEND] = "suspend",
        [GAP_STOPPED] = "stopped",         [GAP_DELETED] = "deleted",
        [GAP_DAMAGED] = "damaged",         [GAP_DISCARDED] = "discarded",
        [GAP_MULTIPLEXED] = "multiplexed",
    };

    return (size_t)cause < ARRAY_SIZE(names) && names[cause] ? names[cause] : "unknown";
}

json_object *gaps_to_json(const struct gaps *gaps)
{
    json_object *list = json_new_array();

    array_for_each (gap, &gaps->list) {
        json_object *item = json_append(list, json_new_object());

        json_set_period(item, span_wall_start(&gap->span), span_wall_end(&gap->span));
        json_set_text(item, "cause", gap_cause_name(gap->cause));
        json_set_uint(item, "lost", gap->lost);
        if (gap->cpu != CPU_ANY)
            json_set_uint(item, "cpu", gap->cpu);
    }
    return list;
}

void json_set_period(json_object *object, int64_t start_wall_ns, int64_t end_wall_ns)
{
    json_set_int(object, "start_us", start_wall_ns / (int64_t)NS_PER_US);
    json_set_int(object, "end_us", MAX(start_wall_ns, end_wall_ns) / (int64_t)NS_PER_US);
}

char *gap_describe(const struct gap *gap)
{
    struct buffer text = {0};

    buffer_printf(&text, "%s for %s: %s", format_time(span_wall_start(&gap->span)).text,
                  format_duration(gap->span.end_ns - gap->span.start_ns).text,
                  gap_cause_name(gap->cause));
    if (gap->cpu != CPU_ANY)
        buffer_printf(&text, " on CPU %u", gap->cpu);
    if (gap->lost)
        buffer_printf(&text, ", %s lost", format_count(gap->lost).text);
    return buffer_take_text(&text);
}

void gaps_warn(const struct gaps *gaps)
{
    size_t shown = MIN(gaps->list.count, WARNING_LINES_MAX);

    for (size_t i = 0; i < shown; i++) {
        _cleanup_free_ char *text = gap_describe(&gaps->list.items[i]);

        log_warning("gap in the recording at %s", text);
    }
    if (shown < gaps->list.count)
        log_warning("%zu gaps in all, with %s samples known to be lost; --json lists them",
                    gaps->list.count, format_count(gaps_lost(gaps)).text);
}
