/*
 * Gaps between segments are not stored, because nobody may be there to store them. They follow from
 * how one segment ended and how the next began.
 */
#include "store/catalog.h"

/* Anchors are measured, so two of one boot differ a little even if the host never slept. */
#define SUSPEND_MIN_NS (100 * NS_PER_MS)

/* Between sealing one segment and beginning the next, a running session has no open file. */
#define ROTATION_GRACE_NS (30 * NS_PER_SEC)

static bool same_boot(const struct segment_summary *a, const struct segment_summary *b)
{
    return boot_id_equal(&a->span.boot, &b->span.boot);
}

static bool slept_between(const struct segment_summary *a, const struct segment_summary *b)
{
    return same_boot(a, b) && b->span.anchor.suspended_ns > a->end_anchor.suspended_ns &&
           b->span.anchor.suspended_ns - a->end_anchor.suspended_ns >= SUSPEND_MIN_NS;
}

static enum gap_cause cause_of_end(enum segment_end end)
{
    switch (end) {
    case SEGMENT_STOPPED:
        return GAP_STOPPED;
    case SEGMENT_DISK_FULL:
        return GAP_DISK_FULL;
    case SEGMENT_IO_ERROR:
        return GAP_IO_ERROR;
    case SEGMENT_SUSPEND:
        return GAP_SUSPEND;
    default:
        return GAP_DAEMON_DOWN;
    }
}

static bool has_reject_between(const struct catalog *catalog, uint64_t after, uint64_t before)
{
    array_for_each (reject, &catalog->rejects)
        if (reject->sequence > after && reject->sequence < before)
            return true;
    return false;
}

static enum gap_cause cause_between(const struct catalog *catalog,
                                    const struct catalog_entry *entry,
                                    const struct segment_summary *b)
{
    const struct segment_summary *a = &entry->summary;
    bool touch = same_boot(a, b) && b->span.start_ns <= a->span.end_ns;

    if (!touch && b->sequence > a->sequence && b->sequence - a->sequence > 1)
        return has_reject_between(catalog, a->sequence, b->sequence) ? GAP_DAMAGED : GAP_DELETED;
    if (b->cause_before)
        return b->cause_before;
    if (touch)
        return slept_between(a, b) ? GAP_SUSPEND : GAP_NONE;
    /* Only losing its end makes a sealed file unfinished. */
    if (a->end == SEGMENT_UNFINISHED && !entry->is_open)
        return GAP_DAMAGED;
    return cause_of_end(a->end);
}

/* Its times count on from the earlier segment's. Over a reboot only the wall clock can tell. */
static struct gap gap_until(const struct segment_summary *earlier, const struct instant *until,
                            enum gap_cause cause)
{
    struct instant end = segment_summary_end(earlier);
    uint64_t length_ns = (uint64_t)MAX(instant_distance(&end, until), 0);
    struct gap gap = {
        .span = {.anchor = earlier->end_anchor, .start_ns = earlier->span.end_ns},
        .cause = cause,
        .cpu = CPU_ANY,
    };

    gap.span.end_ns = gap.span.start_ns + MIN(length_ns, UINT64_MAX - gap.span.start_ns);
    if (boot_id_equal(&earlier->span.boot, &until->boot))
        gap.span.boot = until->boot;
    return gap;
}

/* Snapshots and incidents, in the catalog's order. They say nothing of what lies outside them. */
struct exports {
    ARRAY(const struct catalog_entry *) list;
};

/* Adds the parts of GAP, which follows EARLIER, that no export covers. The last has the count. */
static void add_uncovered(const struct catalog *catalog, const struct exports *exports,
                          const struct catalog_entry *earlier, struct gap gap,
                          const struct window *window, struct gaps *gaps)
{
    struct instant origin = segment_summary_end(&earlier->summary);
    uint64_t origin_ns = gap.span.start_ns, length_ns = gap.span.end_ns - origin_ns;

    array_for_each (export, &exports->list) {
        struct instant start = segment_summary_start(&(*export)->summary);
        struct instant end = segment_summary_end(&(*export)->summary);
        uint64_t from_ns = (uint64_t)MAX(instant_distance(&origin, &start), 0);
        uint64_t to_ns = (uint64_t)MAX(instant_distance(&origin, &end), 0);
        struct gap before = {gap.span, gap.cause, gap.cpu, 0};

        if (!catalog_same_stream(catalog, earlier, *export) || from_ns >= length_ns ||
            to_ns <= gap.span.start_ns - origin_ns)
            continue;
        before.span.end_ns = origin_ns + from_ns;
        if (before.span.end_ns > before.span.start_ns)
            gaps_add(gaps, &before, window);
        if (to_ns >= length_ns)
            return;
        gap.span.start_ns = origin_ns + to_ns;
    }
    gaps_add(gaps, &gap, window);
}

static struct gap gap_between(const struct catalog *catalog, const struct catalog_entry *earlier,
                              const struct segment_summary *later)
{
    struct instant start = segment_summary_start(later);
    struct gap gap = gap_until(&earlier->summary, &start, cause_between(catalog, earlier, later));

    gap.lost = later->lost_before;
    return gap;
}

/* An unreadable file before the first sound one began at the time in its name. */
static void add_damaged_head(const struct catalog *catalog, const struct window *window,
                             struct gaps *gaps)
{
    const struct segment_summary *first = &catalog->entries.items[0].summary;
    struct instant end = segment_summary_start(first);

    array_for_each (reject, &catalog->rejects) {
        struct gap gap = {.cause = GAP_DAMAGED, .cpu = CPU_ANY};

        if (!reject->sequence || reject->sequence >= first->sequence)
            continue;
        /* It may be of an earlier boot, so its times are the wall clock's. */
        gap.span.end_ns = (uint64_t)MAX(end.wall_ns, 0);
        gap.span.start_ns = MIN((uint64_t)reject->start_ns, gap.span.end_ns);
        gaps_add(gaps, &gap, window);
        return;
    }
}

/* One after the last sound one ended by its last change. False if there is none. */
static bool add_damaged_tail(const struct catalog *catalog, const struct window *window,
                             struct gaps *gaps)
{
    const struct catalog_entry *last = array_last(&catalog->entries);
    struct instant until = instant_at_wall(-1);
    struct gap gap;

    array_for_each (reject, &catalog->rejects)
        if (reject->sequence > last->summary.sequence)
            until.wall_ns = MAX(until.wall_ns, reject->changed_ns);
    if (until.wall_ns < 0 || last->is_live)
        return false;
    /* How it ended is lost with it, so nothing is known of the time since. */
    if (window->until.wall_ns != INT64_MAX)
        until = instant_now();
    gap = gap_until(&last->summary, &until, GAP_DAMAGED);
    gaps_add(gaps, &gap, window);
    return true;
}

static void add_tail(const struct catalog_entry *last, const struct window *window,
                     struct gaps *gaps)
{
    enum segment_end end = last->summary.end;
    bool goes_on = end == SEGMENT_ROTATED || end == SEGMENT_CLOCK_STEP || end == SEGMENT_SUSPEND;
    struct instant now = instant_now();
    struct gap gap = gap_until(&last->summary, &now, goes_on ? GAP_DAEMON_DOWN : cause_of_end(end));

    if (last->is_live || end == SEGMENT_STOPPED || end == SEGMENT_EXPORTED)
        return;
    if (gap.span.end_ns - gap.span.start_ns > (goes_on ? ROTATION_GRACE_NS : 0))
        gaps_add(gaps, &gap, window);
}

static void add_gaps_between(const struct catalog *catalog, size_t first, size_t end,
                             const struct window *window, struct gaps *gaps)
{
    _cleanup_(array_done) struct exports exports = {0};
    const struct catalog_entry *furthest = NULL; /* a folder may hold a segment twice */

    for (size_t i = first; i <= end && i < catalog->entries.count; i++) {
        const struct catalog_entry *entry = &catalog->entries.items[i];
        const struct segment_summary *later = &entry->summary;
        bool follows = furthest && catalog_same_stream(catalog, furthest, entry);
        struct gap gap;

        if (!later->sequence) {
            if (!later->is_filtered)
                array_push(&exports.list, entry);
            continue;
        }
        gap = follows ? gap_between(catalog, furthest, later) : (struct gap){0};
        if (gap.cause != GAP_NONE)
            add_uncovered(catalog, &exports, furthest, gap, window, gaps);
        if (!follows || !same_boot(&furthest->summary, later) ||
            later->span.end_ns >= furthest->summary.span.end_ns)
            furthest = entry;
    }
}

void catalog_add_gaps_after(const struct catalog *catalog, size_t first, size_t end,
                            const struct window *window, struct gaps *gaps)
{
    bool has_edges = catalog->is_store && first < end;

    if (has_edges && first == 0)
        add_damaged_head(catalog, window, gaps);
    add_gaps_between(catalog, first, end, window, gaps);
    if (has_edges && end == catalog->entries.count && !add_damaged_tail(catalog, window, gaps) &&
        window->until.wall_ns != INT64_MAX)
        add_tail(array_last(&catalog->entries), window, gaps);
}

void catalog_add_outer_gaps(const struct catalog *catalog, const struct window *window,
                            struct gaps *gaps)
{
    catalog_add_gaps_after(catalog, 0, catalog->entries.count, window, gaps);
}

void catalog_add_gaps(const struct catalog *catalog, const struct window *window, struct gaps *gaps)
{
    catalog_add_outer_gaps(catalog, window, gaps);
    array_for_each (entry, &catalog->entries) {
        _cleanup_(segment_freep) struct segment *segment = NULL;

        if (entry->summary.n_gaps && catalog_entry_overlaps(entry, window) &&
            catalog_open(entry, &segment) >= 0)
            segment_add_gaps(segment, window, gaps);
    }
    gaps_merge(gaps);
}
