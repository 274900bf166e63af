#include "query/wait_claims.h"

void wait_claims_done(struct wait_claims *claims)
{
    map_for_each (slot, &claims->by_wait) {
        array_free(&((struct time_ranges *)slot->value)->list);
        free(slot->value);
    }
    map_done(&claims->by_wait);
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct validity *)a)->from, ((const struct validity *)b)->from);
}

/* The pieces of a wait touch, so that most waits keep a single range. */
static void add_range(struct time_ranges *ranges, struct validity times)
{
    size_t kept = 0;

    array_push(&ranges->list, times);
    array_sort(&ranges->list, compare_ranges);
    array_for_each (range, &ranges->list) {
        struct validity *last = kept ? &ranges->list.items[kept - 1] : NULL;

        if (last && range->from <= last->until)
            last->until = MAX(last->until, range->until);
        else
            ranges->list.items[kept++] = *range;
    }
    ranges->list.count = kept;
}

void wait_claims_take(struct wait_claims *claims, uint64_t key, struct validity times,
                      struct time_ranges *ret)
{
    SCOPED_LOCK(&claims->lock);
    struct time_ranges *taken = map_get(&claims->by_wait, key);
    uint64_t from = times.from;

    if (!taken) {
        taken = xnew(struct time_ranges);
        map_put(&claims->by_wait, key, taken);
    }
    ret->list.count = 0;
    array_for_each (range, &taken->list) {
        if (from < MIN(range->from, times.until))
            array_push(&ret->list, (struct validity){from, MIN(range->from, times.until)});
        from = MAX(from, range->until);
    }
    if (from < times.until)
        array_push(&ret->list, (struct validity){from, times.until});
    add_range(taken, times);
}
