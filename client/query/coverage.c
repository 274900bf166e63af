#include "query/coverage.h"

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct wall_range *)a)->start_ns,
                   ((const struct wall_range *)b)->start_ns);
}

static void join_ranges(struct coverage *coverage)
{
    struct wall_range *ranges = coverage->recorded.items;
    size_t kept = 0;

    array_sort(&coverage->recorded, compare_ranges);
    array_for_each (range, &coverage->recorded) {
        if (kept > 0 && range->start_ns <= ranges[kept - 1].end_ns)
            ranges[kept - 1].end_ns = MAX(ranges[kept - 1].end_ns, range->end_ns);
        else
            ranges[kept++] = *range;
    }
    coverage->recorded.count = kept;
    array_for_each (range, &coverage->recorded)
        coverage->recorded_ns += (uint64_t)range->end_ns - (uint64_t)range->start_ns;
}

void coverage_begin(struct coverage *coverage, const struct plan *plan)
{
    coverage->start_ns = plan->start_ns;
    coverage->end_ns = plan->end_ns;
    coverage->clock_estimated = plan->clock_estimated;
    array_for_each (gap, &plan->gaps.list)
        array_push(&coverage->gaps.list, *gap);
}

void coverage_finish(struct coverage *coverage, const struct plan *plan,
                     const struct census *census, uint32_t event)
{
    uint64_t origin = 0, reach = 0, elapsed_ns = 0;

    array_for_each (file, &plan->files) {
        if (!census_file_has(census, (uint32_t)(file - plan->files.items), event))
            continue;
        if (file->origin != origin)
            reach = elapsed_ns = 0;
        origin = file->origin;
        array_for_each (stretch, &file->stretches) {
            const struct span *span = &stretch->span;

            array_push(&coverage->recorded,
                       (struct wall_range){span_wall_start(span), span_wall_end(span)});
            elapsed_ns += span->end_ns - CLAMP(reach, span->start_ns, span->end_ns);
            reach = MAX(reach, span->end_ns);
        }
    }
    join_ranges(coverage);
    /* After a step back, the wall clock shows the same times twice. */
    coverage->recorded_ns = MAX(coverage->recorded_ns, elapsed_ns);
    gaps_merge(&coverage->gaps);
    coverage->lost = gaps_lost(&coverage->gaps);
}
