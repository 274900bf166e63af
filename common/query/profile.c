#include "query/profile.h"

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

static int compare_callers(const struct profile_stack *a, const struct profile_stack *b)
{
    for (uint32_t i = a->depth, j = b->depth; i-- > 0 && j-- > 0;)
        if (a->frames[i] != b->frames[j])
            return COMPARE(a->frames[i], b->frames[j]);
    return a->depth != b->depth ? COMPARE(a->depth, b->depth) : a->truncated - b->truncated;
}

static int compare_rows(const void *left, const void *right, void *argument)
{
    const struct profile *profile = argument;
    const struct profile_row *a = &profile->rows.items[*(const uint32_t *)left];
    const struct profile_row *b = &profile->rows.items[*(const uint32_t *)right];

    if (a->bucket != b->bucket)
        return COMPARE(a->bucket, b->bucket);
    if (a->context != b->context)
        return COMPARE(a->context, b->context);
    return compare_callers(&profile->stacks.items[a->stack], &profile->stacks.items[b->stack]);
}

uint32_t *rows_by_callers(const struct profile *profile, const uint32_t *chosen, size_t count)
{
    uint32_t *order = xcalloc(count, sizeof(*order));

    for (size_t i = 0; i < count; i++)
        order[i] = chosen ? chosen[i] : (uint32_t)i;
    qsort_r(order, count, sizeof(*order), compare_rows, (void *)profile);
    return order;
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    array_free(&profile->coverage.recorded.list);
    map_done(&profile->coverage.blind_buckets);
    gaps_done(&profile->coverage.gaps);
    string_list_done(&profile->coverage.refusals);
    array_free(&profile->events);
    array_for_each (host, &profile->hosts)
        labels_done(&host->labels);
    array_free(&profile->hosts);
    array_free(&profile->binaries);
    array_free(&profile->functions);
    array_free(&profile->frames);
    array_free(&profile->stacks);
    array_free(&profile->contexts);
    array_free(&profile->rows);
    array_free(&profile->callers);
    intern_done(&profile->texts);
    intern_done(&profile->event_names);
    free(profile->stack_frames);
    free(profile);
}
