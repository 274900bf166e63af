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
    case SEGMENT_EXPORTED:
        return GAP_DELETED;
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

    if (!touch && a->sequence && b->sequence > a->sequence && b->sequence - a->sequence > 1)
        return has_reject_between(catalog, a->sequence, b->sequence) ? GAP_DAMAGED : GAP_DELETED;
    if (b->cause_before)
        return b->cause_before;
    if (touch)
        return slept_between(a, b) ? GAP_SUSPEND : GAP_NONE;
    /* Only losing its end makes a sealed file unfinished. */
    if (a->end == SEGMENT_UNFINISHED && !entry->is_open)
        return GAP_DAMAGED;
    return b->sequence ? cause_of_end(a->end) : GAP_DELETED;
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

static void add_gap_between(const struct catalog *catalog, const struct catalog_entry *earlier,
                            const struct catalog_entry *later, const struct window *window,
                            struct gaps *gaps)
{
    struct instant start = segment_summary_start(&later->summary);
    struct gap gap =
        gap_until(&earlier->summary, &start, cause_between(catalog, earlier, &later->summary));

    gap.lost = later->summary.lost_before;
    if (gap.cause != GAP_NONE)
        gaps_add(gaps, &gap, window);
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

void catalog_add_gaps_after(const struct catalog *catalog, size_t first, size_t end,
                            const struct window *window, struct gaps *gaps)
{
    const struct catalog_entry *entries = catalog->entries.items;
    size_t count = catalog->entries.count;
    size_t furthest = first; /* snapshots in a folder may overlap */

    for (size_t next = first + 1; next <= end && next < count; next++) {
        const struct segment_summary *earlier = &entries[furthest].summary;
        const struct segment_summary *later = &entries[next].summary;
        bool is_same_stream = catalog_same_stream(catalog, &entries[furthest], &entries[next]);

        if (is_same_stream)
            add_gap_between(catalog, &entries[furthest], &entries[next], window, gaps);
        if (!is_same_stream || !same_boot(earlier, later) ||
            later->span.end_ns >= earlier->span.end_ns)
            furthest = next;
    }
    if (catalog->is_store && first < end && end == count && window->until.wall_ns != INT64_MAX)
        add_tail(&entries[count - 1], window, gaps);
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
