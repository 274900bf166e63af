/* How much the store holds, and how far back it will reach. */
#include "disk/state.h"

/* The present rate is that of this much recording. */
#define RECENT_NS NS_PER_HOUR

struct store_usage disk_manager_store_usage(struct disk_manager *disk_manager)
{
    SCOPED_LOCK(&disk_manager->state);
    struct store_usage usage = {
        .limits = disk_manager->limits,
        .bytes = disk_manager->symbol_bytes + disk_manager->incident_bytes,
        .symbol_bytes = disk_manager->symbol_bytes,
        .incident_bytes = disk_manager->incident_bytes,
        .free_bytes = disk_manager->free_bytes,
    };

    array_for_each (session_dir, &disk_manager->session_dirs)
        usage.bytes +=
            (*session_dir)->bytes + ((*session_dir)->has_open ? (*session_dir)->open.bytes : 0);
    return usage;
}

/* A segment's first round is mostly context, so it tells little. 0 until there is a second. */
static double open_bytes_per_ns(const struct session_dir *session_dir)
{
    if (!session_dir->has_open ||
        session_dir->open.span.end_ns <= session_dir->first_round.span.end_ns)
        return 0;
    return (double)MAX(session_dir->open.bytes - session_dir->first_round.bytes, 1) /
           (double)(session_dir->open.span.end_ns - session_dir->first_round.span.end_ns);
}

/*
 * The higher of the present rate and the average, so that neither a quiet past nor a quiet night
 * promises too much. Earlier segment sink do not count, since their settings may have been others.
 */
static double bytes_per_ns(const struct session_dir *session_dir)
{
    double bytes = 0, ns = 0, recent = 0;

    if (!session_dir->has_segment_sink)
        return 0;
    for (size_t i = session_dir->segments.list.count; i-- > 0;) {
        const struct kept_segment *segment = &session_dir->segments.list.items[i];
        bool is_recent = ns < (double)RECENT_NS;

        if (segment->name.sequence < session_dir->segment_sink_sequence)
            break;
        bytes += (double)retention_footprint(segment->bytes);
        ns += (double)(segment->span.end_ns - segment->span.start_ns);
        if (is_recent && ns > 0)
            recent = bytes / ns;
    }
    return ns > 0 ? MAX(recent, bytes / ns) : open_bytes_per_ns(session_dir);
}

struct segment_budgets disk_manager_budgets(const struct disk_manager *disk_manager)
{
    uint64_t extras = disk_manager->symbol_bytes + disk_manager->incident_bytes;
    uint64_t usable = disk_manager_footprint(disk_manager) - extras + disk_manager->free_bytes;
    uint64_t spare = usable - MIN(disk_manager->limits.keep_free, usable);
    uint64_t held = disk_manager->held_bytes - MIN(extras, disk_manager->held_bytes);

    return (struct segment_budgets){
        .by_max_size = disk_manager->limits.max_size - MIN(extras, disk_manager->limits.max_size),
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
static void estimate_reach(const struct disk_manager *disk_manager,
                           const struct session_dir *session_dir, struct session_usage *usage)
{
    struct segment_budgets budgets = disk_manager_budgets(disk_manager);
    double rate = bytes_per_ns(session_dir), store_rate = 0;

    if (rate <= 0)
        return;
    array_for_each (other, &disk_manager->session_dirs)
        store_rate += bytes_per_ns(*other);
    usage->reach_ns = session_dir->retention.keep_time_ns;
    if (session_dir->retention.keep_size)
        lower_reach(usage, "keep-size", session_dir->retention.keep_size, rate);
    lower_reach(usage, "max-size", budgets.by_max_size, store_rate);
    lower_reach(usage, "keep-free", budgets.by_keep_free, store_rate);
    usage->falls_short = usage->reach_ns < session_dir->retention.keep_time_ns;
}

static void measure_history(const struct session_dir *session_dir, struct boots *boots,
                            const struct instant *now, struct session_usage *usage)
{
    const struct kept_segment *oldest = session_dir->has_open ? &session_dir->open : NULL;

    for (size_t i = session_dir->segments.list.count; i-- > 0;)
        if (session_dir->segments.list.items[i].span.end_ns)
            oldest = &session_dir->segments.list.items[i];
    if (!oldest)
        return;
    usage->oldest_wall_ns = span_wall_start(&oldest->span);
    usage->history_ns = oldest == &session_dir->open
                            ? retention_ages(oldest, 1, boots, now, NULL)
                            : retention_ages(session_dir->segments.list.items,
                                             session_dir->segments.list.count, boots, now, NULL);
}

struct session_usage disk_manager_session_usage(struct disk_manager *disk_manager,
                                                const char *session)
{
    struct instant now = instant_now();
    SCOPED_LOCK(&disk_manager->state);
    const struct session_dir *session_dir = disk_manager_find_session_dir(disk_manager, session);
    struct session_usage usage = {0};

    if (!session_dir)
        return usage;
    usage.segments = session_dir->segments.list.count + session_dir->has_open;
    usage.bytes = session_dir->bytes + (session_dir->has_open ? session_dir->open.bytes : 0);
    usage.reach_limit = "keep-time";
    measure_history(session_dir, &disk_manager->boots, &now, &usage);
    estimate_reach(disk_manager, session_dir, &usage);
    /* Whoever watches sees files that were deleted by hand go from the next answer. */
    disk_manager_ring(disk_manager);
    return usage;
}
