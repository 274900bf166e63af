#include "query/canonical.h"

#include "query/stacks.h"

#define DIGIT_BITS 11
#define DIGIT_VALUES (1U << DIGIT_BITS)

/* How far ahead of a copy its source is fetched. */
#define PREFETCH_DISTANCE 8

struct keyed {
    uint64_t key;
    uint32_t number;
};

struct keyed_list {
    ARRAY(struct keyed) list;
};

static void sort_by_digit(const struct keyed *from, struct keyed *to, size_t count, unsigned shift)
{
    size_t starts[DIGIT_VALUES + 1] = {0};

    for (size_t i = 0; i < count; i++)
        starts[(from[i].key >> shift) % DIGIT_VALUES + 1]++;
    for (size_t digit = 1; digit < DIGIT_VALUES; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[starts[(from[i].key >> shift) % DIGIT_VALUES]++] = from[i];
}

/* A radix sort, so equal keys keep their order. */
static void sort_by_key(struct keyed_list *keyed)
{
    size_t count = keyed->list.count;
    _cleanup_free_ struct keyed *spare = xcalloc(count, sizeof(*spare));
    uint64_t used_bits = 0;

    array_for_each (item, &keyed->list)
        used_bits |= item->key;
    for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
        struct keyed *sorted = spare;

        if ((used_bits >> shift) % DIGIT_VALUES == 0)
            continue;
        sort_by_digit(keyed->list.items, sorted, count, shift);
        spare = keyed->list.items;
        keyed->list.items = sorted;
        keyed->list.capacity = count;
    }
}

void canonical_mark_frames(const struct runs *stacks, const uint32_t *stack_ranks,
                           uint32_t *frame_ranks)
{
    for (size_t number = 0; number < stacks->ends.count; number++) {
        struct run stack = runs_at(stacks, number);

        if (stack_ranks[number] == RANK_UNUSED)
            continue;
        for (size_t i = 1; i < stack.count; i++)
            frame_ranks[stack.words[i]] = 0;
    }
}

/* Any order will do that follows from the contents, so it is that of their hashes. */
void canonical_order_stacks(struct runs *stacks, const uint32_t *frame_ranks, uint32_t *stack_ranks,
                            struct profile *profile)
{
    _cleanup_(array_done) struct keyed_list keyed = {0};
    uint32_t *copy;

    for (uint32_t number = 0; number < stacks->ends.count; number++) {
        struct run stack = runs_at(stacks, number);

        if (stack_ranks[number] == RANK_UNUSED)
            continue;
        for (size_t i = 1; i < stack.count; i++)
            stack.words[i] = frame_ranks[stack.words[i]];
        array_push(&keyed.list, (struct keyed){stack_hash(stack).first, number});
    }
    sort_by_key(&keyed);
    /* Copied in that order, so that whoever goes through the rows reads memory in sequence. */
    copy = profile->stack_frames = xreallocarray(NULL, stacks->words.count + 1, sizeof(*copy));
    array_reserve(&profile->stacks, keyed.list.count);
    for (uint32_t rank = 0; rank < keyed.list.count; rank++) {
        struct run stack = runs_at(stacks, keyed.list.items[rank].number);

        if (rank + PREFETCH_DISTANCE < keyed.list.count)
            __builtin_prefetch(
                runs_at(stacks, keyed.list.items[rank + PREFETCH_DISTANCE].number).words);
        stack_ranks[keyed.list.items[rank].number] = rank;
        array_push(&profile->stacks,
                   (struct profile_stack){copy, (uint32_t)stack.count - 1, stack.words[0]});
        copy = mempcpy(copy, stack.words + 1, (stack.count - 1) * sizeof(*copy));
    }
}

void canonical_order_rows(struct profile *profile)
{
    _cleanup_(array_done) struct keyed_list keyed = {0};
    _cleanup_free_ struct profile_row *rows = profile->rows.items;
    size_t count = profile->rows.count;

    array_reserve(&keyed.list, count);
    for (uint32_t i = 0; i < count; i++)
        array_push(&keyed.list, (struct keyed){(uint64_t)rows[i].context << 32 | rows[i].stack, i});
    sort_by_key(&keyed);
    if (profile->bucket_count > 1) {
        array_for_each (item, &keyed.list)
            item->key = rows[item->number].bucket;
        sort_by_key(&keyed);
    }
    profile->rows.items = xcalloc(count, sizeof(*rows));
    profile->rows.capacity = count;
    for (size_t i = 0; i < count; i++)
        profile->rows.items[i] = rows[keyed.list.items[i].number];
}
