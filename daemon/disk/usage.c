/* How much the store holds, and how far back it will reach. */
#include "disk/state.h"

/* The present rate is that of this much recording. */
#define RECENT_NS NS_PER_HOUR

struct store_usage keeper_store_usage(struct keeper *keeper)
{
    SCOPED_LOCK(&keeper->state);
    struct store_usage usage = {
        .limits = keeper->limits,
        .bytes = keeper->symbol_bytes + keeper->incident_bytes,
        .symbol_bytes = keeper->symbol_bytes,
        .incident_bytes = keeper->incident_bytes,
        .free_bytes = keeper->free_bytes,
    };

    array_for_each (shelf, &keeper->shelves)
        usage.bytes += (*shelf)->bytes + ((*shelf)->has_open ? (*shelf)->open.bytes : 0);
    return usage;
}

/* A segment's first round is mostly context, so it tells little. 0 until there is a second. */
static double open_bytes_per_ns(const struct shelf *shelf)
{
    if (!shelf->has_open || shelf->open.span.end_ns <= shelf->first_round.span.end_ns)
        return 0;
    return (double)MAX(shelf->open.bytes - shelf->first_round.bytes, 1) /
           (double)(shelf->open.span.end_ns - shelf->first_round.span.end_ns);
}

/*
 * The higher of the present rate and the average, so that neither a quiet past nor a quiet night
 * promises too much. Earlier series do not count, since their settings may have been others.
 */
static double bytes_per_ns(const struct shelf *shelf)
{
    double bytes = 0, ns = 0, recent = 0;

    if (!shelf->has_series)
        return 0;
    for (size_t i = shelf->segments.list.count; i-- > 0;) {
        const struct kept_segment *segment = &shelf->segments.list.items[i];
        bool is_recent = ns < (double)RECENT_NS;

        if (segment->name.sequence < shelf->series_sequence)
            break;
        bytes += (double)retention_footprint(segment->bytes);
        ns += (double)(segment->span.end_ns - segment->span.start_ns);
        if (is_recent && ns > 0)
            recent = bytes / ns;
    }
    return ns > 0 ? MAX(recent, bytes / ns) : open_bytes_per_ns(shelf);
}

struct segment_budgets keeper_budgets(const struct keeper *keeper)
{
    uint64_t extras = keeper->symbol_bytes + keeper->incident_bytes;
    uint64_t usable = keeper_footprint(keeper) - extras + keeper->free_bytes;
    uint64_t spare = usable - MIN(keeper->limits.keep_free, usable);
    uint64_t held = keeper->held_bytes - MIN(extras, keeper->held_bytes);

    return (struct segment_budgets){
        .by_max_size = keeper->limits.max_size - MIN(extras, keeper->limits.max_size),
        .by_keep_free = MAX(spare, held),
    };
}

static void lower_reach(struct session_usage *usage, const char *limit, uint64_t bytes, double rate)
{
    double reach_ns = MAX((double)bytes / rate, 1);

    if (reach_ns < (usage->reach_ns ? (double)usage->reach_ns : (double)INT64_MAX)) {
        usage->reach_ns = (uint64_t)reach_ns;
        usage->reach_limit = limit;
    }
}

/* The oldest goes first whoever wrote it, so the store's limits give all sessions the same reach.
 */
static void estimate_reach(const struct keeper *keeper, const struct shelf *shelf,
                           struct session_usage *usage)
{
    struct segment_budgets budgets = keeper_budgets(keeper);
    double rate = bytes_per_ns(shelf), store_rate = 0;

    if (rate <= 0)
        return;
    array_for_each (other, &keeper->shelves)
        store_rate += bytes_per_ns(*other);
    usage->reach_ns = shelf->retention.keep_time_ns;
    if (shelf->retention.keep_size)
        lower_reach(usage, "keep-size", shelf->retention.keep_size, rate);
    lower_reach(usage, "max-size", budgets.by_max_size, store_rate);
    lower_reach(usage, "keep-free", budgets.by_keep_free, store_rate);
    usage->falls_short = usage->reach_ns < shelf->retention.keep_time_ns;
}

static void measure_history(const struct shelf *shelf, struct boots *boots,
                            const struct instant *now, struct session_usage *usage)
{
    const struct kept_segment *oldest = shelf->has_open ? &shelf->open : NULL;

    for (size_t i = shelf->segments.list.count; i-- > 0;)
        if (shelf->segments.list.items[i].span.end_ns)
            oldest = &shelf->segments.list.items[i];
    if (!oldest)
        return;
    usage->oldest_wall_ns = span_wall_start(&oldest->span);
    usage->history_ns = oldest == &shelf->open
                            ? retention_ages(oldest, 1, boots, now, NULL)
                            : retention_ages(shelf->segments.list.items, shelf->segments.list.count,
                                             boots, now, NULL);
}

struct session_usage keeper_session_usage(struct keeper *keeper, const char *session)
{
    struct instant now = instant_now();
    SCOPED_LOCK(&keeper->state);
    const struct shelf *shelf = keeper_find_shelf(keeper, session);
    struct session_usage usage = {0};

    if (!shelf)
        return usage;
    usage.segments = shelf->segments.list.count + shelf->has_open;
    usage.bytes = shelf->bytes + (shelf->has_open ? shelf->open.bytes : 0);
    usage.reach_limit = "keep-time";
    measure_history(shelf, &keeper->boots, &now, &usage);
    estimate_reach(keeper, shelf, &usage);
    /* Whoever watches sees files that were deleted by hand go from the next answer. */
    keeper_ring(keeper);
    return usage;
}
