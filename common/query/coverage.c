#include "query/coverage.h"

void recorded_time_done(struct recorded_time *time)
{
    array_free(&time->ranges.list);
    *time = (struct recorded_time){0};
}

void recorded_time_add(struct recorded_time *time, const struct planned_file *file)
{
    if (file->origin != time->origin)
        time->reach_ns = time->elapsed_ns = 0;
    time->origin = file->origin;
    array_for_each (stretch, &file->stretches) {
        const struct span *span = &stretch->span;

        array_push(&time->ranges.list,
                   (struct wall_range){span_wall_start(span), span_wall_end(span)});
        time->elapsed_ns += span->end_ns - CLAMP(time->reach_ns, span->start_ns, span->end_ns);
        time->reach_ns = MAX(time->reach_ns, span->end_ns);
    }
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct wall_range *)a)->start_ns,
                   ((const struct wall_range *)b)->start_ns);
}

void recorded_time_seal(struct recorded_time *time)
{
    struct wall_range *ranges = time->ranges.list.items;
    size_t kept = 0;

    array_sort(&time->ranges.list, compare_ranges);
    array_for_each (range, &time->ranges.list) {
        if (kept > 0 && range->start_ns <= ranges[kept - 1].end_ns)
            ranges[kept - 1].end_ns = MAX(ranges[kept - 1].end_ns, range->end_ns);
        else
            ranges[kept++] = *range;
    }
    time->ranges.list.count = kept;
}

uint64_t recorded_time_total(const struct recorded_time *time)
{
    uint64_t shown_ns =
        wall_ranges_within(&time->ranges, (struct wall_range){INT64_MIN, INT64_MAX});

    /* After a step back, the wall clock shows the same times twice. */
    return MAX(shown_ns, time->elapsed_ns);
}

uint64_t wall_ranges_within(const struct wall_ranges *ranges, struct wall_range range)
{
    const struct wall_range *list = ranges->list.items;
    size_t at = 0;
    uint64_t total = 0;

    for (size_t high = ranges->list.count; at < high;) {
        size_t middle = at + (high - at) / 2;

        if (list[middle].end_ns <= range.start_ns)
            at = middle + 1;
        else
            high = middle;
    }
    for (; at < ranges->list.count && list[at].start_ns < range.end_ns; at++) {
        int64_t start = MAX(list[at].start_ns, range.start_ns);
        int64_t end = MIN(list[at].end_ns, range.end_ns);

        if (start < end)
            total += (uint64_t)end - (uint64_t)start;
    }
    return total;
}

struct wall_range cut_to_window(const struct coverage *coverage, int64_t start, int64_t end)
{
    return (struct wall_range){CLAMP(start, coverage->start_ns, coverage->end_ns),
                               CLAMP(end, coverage->start_ns, coverage->end_ns)};
}

struct wall_range bucket_range(const struct profile *profile, uint32_t bucket)
{
    uint64_t start = (uint64_t)profile->bucket_origin_ns + bucket * profile->step_ns;
    int64_t end;

    if (__builtin_add_overflow((int64_t)start, profile->step_ns, &end))
        end = INT64_MAX;
    return cut_to_window(&profile->coverage, (int64_t)start, end);
}

void coverage_begin(struct coverage *coverage, const struct plan *plan)
{
    coverage->start_ns = plan->start_ns;
    coverage->end_ns = plan->end_ns;
    coverage->clock_estimated = plan->clock_estimated;
    coverage->gaps.list.count = 0;
    array_for_each (gap, &plan->gaps.list)
        array_push(&coverage->gaps.list, *gap);
}

void coverage_finish(struct coverage *coverage, const struct plan *plan,
                     const struct event_set *event_set, const struct exposure *exposure,
                     uint32_t event)
{
    _cleanup_(map_done) struct map streams = {0};
    struct recorded_time time = {0};

    array_for_each (file, &plan->files) {
        if (!event_set_file_has(event_set, (uint32_t)(file - plan->files.items), event))
            continue;
        recorded_time_add(&time, file);
        if (map_add_key(&streams, hash_pair(file->sampling.host, file->sampling.event)))
            exposure_add_blind_buckets(exposure, file, coverage);
    }
    recorded_time_seal(&time);
    coverage->recorded_ns = recorded_time_total(&time);
    coverage->recorded = time.ranges;
    gaps_merge(&coverage->gaps);
    coverage->lost = gaps_lost(&coverage->gaps);
}
