#include "query/stacks.h"

#include <xxhash.h>

void stacks_done(struct stacks *stacks)
{
    pair_table_done(&stacks->numbers);
    runs_done(&stacks->list);
}

struct pair stack_hash(struct run stack)
{
    XXH128_hash_t hash = XXH3_128bits(stack.words, stack.count * sizeof(uint32_t));

    return (struct pair){hash.low64, hash.high64};
}

uint32_t stacks_add(struct stacks *stacks, struct run stack, struct pair hash)
{
    uint32_t number = pair_table_add(&stacks->numbers, hash);

    if (number == stacks->list.ends.count)
        runs_add(&stacks->list, stack);
    return number;
}

uint32_t *stacks_absorb(struct stacks *stacks, struct stacks *from)
{
    uint32_t count = from->numbers.count;
    uint32_t *numbers = xcalloc(count, sizeof(*numbers));
    bool is_first = stacks->numbers.count == 0;

    for (uint32_t i = 0; i < count; i++) {
        struct run stack = runs_at(&from->list, i);

        numbers[i] = is_first ? i : stacks_add(stacks, stack, stack_hash(stack));
    }
    if (is_first) {
        *stacks = *from;
        *from = (struct stacks){0};
    }
    stacks_done(from);
    return numbers;
}

size_t stacks_bytes(const struct stacks *stacks)
{
    return stacks->list.words.count * sizeof(uint32_t) + stacks->list.ends.count * sizeof(size_t) +
           stacks->numbers.capacity * sizeof(struct pair_slot);
}
