#include "export/row_order.h"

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
