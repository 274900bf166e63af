#include "store/snapshot.h"

#include "base/log.h"
#include "store/join.h"

#include <xxhash.h>

void snapshot_plan_done(struct snapshot_plan *plan)
{
    array_free(&plan->parts);
}

static bool can_share_file(const struct segment_summary *a, const struct segment_summary *b)
{
    return boot_id_equal(&a->span.boot, &b->span.boot) && a->event_key == b->event_key &&
           a->span.end_ns <= b->span.start_ns;
}

/* The last segment whose kernel map is known, and a hash of that. */
struct kernel_map {
    const struct segment_summary *summary;
    uint64_t hash;
};

/* A file has one kernel map, and runs of the daemon may differ in theirs even within one boot. */
static bool changes_kernel_map(struct kernel_map *known, const struct catalog_entry *entry)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    struct kernel_map before = *known;

    if (!before.summary || before.summary->end != SEGMENT_ROTATED ||
        before.summary->sequence + 1 != entry->summary.sequence) {
        if (catalog_open(entry, &segment) < 0)
            return false;
        known->hash =
            XXH3_64bits(segment->description.preamble.data, segment->description.preamble.size);
    }
    known->summary = &entry->summary;
    return before.summary && before.hash != known->hash;
}

int snapshot_plan_make(const struct catalog *catalog, const struct window *window,
                       struct snapshot_plan *ret)
{
    const struct catalog_entry *previous = NULL;
    struct kernel_map kernel_map = {0};
    int r = catalog_check_window(catalog, window);

    if (r < 0)
        return r;
    *ret = (struct snapshot_plan){.catalog = catalog, .window = *window};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const struct catalog_entry *entry = &catalog->entries.items[i];

        if (!catalog_entry_overlaps(entry, window))
            continue;
        if (changes_kernel_map(&kernel_map, entry) || !previous ||
            !can_share_file(&previous->summary, &entry->summary))
            array_push(&ret->parts, (struct snapshot_part){.first = i});
        array_last(&ret->parts)->count = i + 1 - array_last(&ret->parts)->first;
        previous = entry;
    }
    return 0;
}

/* Refuses a snapshot or a conversion that somebody put among a session's segments. */
static int open_entry(const struct catalog_entry *entry, struct segment **ret)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    int r = catalog_open(entry, &segment);

    if (r < 0)
        return r;
    if (!segment->summary.sequence || !description_has_stored_form(&segment->description))
        return fail(-ENOTSEGMENT, "%s was not recorded by a session", entry->path);
    *ret = take_ptr(&segment);
    return 0;
}

/* The newest segment that can be read speaks for all: its settings and labels are the latest. */
static int describe(const struct snapshot_plan *plan, const struct snapshot_part *part,
                    const struct snapshot_options *options, struct description *ret)
{
    const struct catalog_entry *first = &plan->catalog->entries.items[part->first];
    _cleanup_(segment_freep) struct segment *segment = NULL;
    struct span start = first->summary.span;
    int r = -ENOENT;

    for (size_t i = part->count; r < 0 && i-- > 0;)
        if (catalog_entry_overlaps(&first[i], &plan->window))
            r = open_entry(&first[i], &segment);
    if (r < 0)
        return r;
    description_copy(ret, &segment->description);
    window_clip(&plan->window, &first->summary.span, &start);
    ret->anchor = start.anchor;
    ret->start_ns = start.start_ns;
    ret->sequence = ret->lost_before = 0;
    ret->cause_before = GAP_NONE;
    ret->retention = (struct retention){0};
    if (options->reason) {
        free(ret->reason);
        ret->reason = xstrdup(options->reason);
    }
    return 0;
}

static int join_entry(struct join *join, const struct catalog_entry *entry,
                      const struct window *window)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    struct gap gap = {entry->summary.span, GAP_DELETED, CPU_ANY, entry->summary.samples};
    int r = open_entry(entry, &segment);

    if (r >= 0)
        return join_segment(join, segment, window);
    if (r != -ENOENT) {
        log_warning("skipping %s", error_text(r));
        gap.cause = GAP_DAMAGED;
    }
    join_gap(join, &gap, window);
    return 0;
}

/* A gap between two parts goes with the earlier. */
static void join_outer_gaps(struct join *join, const struct snapshot_plan *plan, size_t part)
{
    _cleanup_(gaps_done) struct gaps gaps = {0};
    const struct snapshot_part *parts = plan->parts.items;
    size_t end =
        part + 1 < plan->parts.count ? parts[part + 1].first : plan->catalog->entries.count;

    catalog_add_gaps_after(plan->catalog, part ? parts[part].first : 0, end, &plan->window, &gaps);
    array_for_each (gap, &gaps.list)
        segment_writer_add_gap(join->writer, gap);
}

static bool cuts_waits_short(const struct window *window, const struct segment_summary *summary)
{
    struct span part;

    return summary->stream == STREAM_WAITS && window_clip(window, &summary->span, &part) &&
           part.end_ns < summary->span.end_ns;
}

static int join_part(struct segment_writer *writer, const struct snapshot_plan *plan, size_t number)
{
    _cleanup_(join_done) struct join join = {.writer = writer};
    const struct snapshot_part *part = &plan->parts.items[number];
    size_t last = part->first + part->count - 1;

    if (cuts_waits_short(&plan->window, &plan->catalog->entries.items[last].summary))
        wait_ends_read_after(&join.later_ends, plan->catalog, last, CATALOG_LATER_WAITS);
    for (size_t i = part->first; i < part->first + part->count; i++) {
        const struct catalog_entry *entry = &plan->catalog->entries.items[i];
        int r = catalog_entry_overlaps(entry, &plan->window)
                    ? join_entry(&join, entry, &plan->window)
                    : 0;

        if (r < 0)
            return r;
    }
    join_outer_gaps(&join, plan, number);
    return segment_writer_finish(writer, SEGMENT_EXPORTED);
}

/* Reading the file back makes the answer what any later reader will see. */
static int read_result(int fd, struct snapshot_result *ret, struct gaps *gaps)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    struct window all = window_all();
    int r = segment_open_fd(fd, "the snapshot", &segment);

    if (r < 0)
        return r;
    *ret = (struct snapshot_result){segment->summary, segment->file_size};
    if (gaps) {
        segment_add_gaps(segment, &all, gaps);
        gaps_merge(gaps);
    }
    return 0;
}

int snapshot_write(const struct snapshot_plan *plan, size_t part,
                   const struct snapshot_options *options, int fd, struct snapshot_result *ret,
                   struct gaps *gaps)
{
    _cleanup_(description_done) struct description description = {0};
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    int r = describe(plan, &plan->parts.items[part], options, &description);

    if (r >= 0)
        r = segment_writer_open(fd, &description, options->uncompressed, &writer);
    if (r >= 0)
        r = join_part(writer, plan, part);
    return r < 0 ? r : read_result(fd, ret, gaps);
}
