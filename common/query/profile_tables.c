#include "query/profile_tables.h"

#include "base/alloc.h"
#include "base/map.h"

#include <string.h>
#include <xxhash.h>

#define FIRST_CAPACITY 1024

void pair_table_done(struct pair_table *table)
{
    free(table->slots);
    *table = (struct pair_table){0};
}

static struct pair_slot *find_slot(const struct pair_table *table, uint64_t first, uint64_t second)
{
    size_t mask = table->capacity - 1, at = hash_pair(first, second) & mask;

    while (table->slots[at].count &&
           (table->slots[at].first != first || table->slots[at].second != second))
        at = (at + 1) & mask;
    return &table->slots[at];
}

static void grow(struct pair_table *table)
{
    _cleanup_(pair_table_done) struct pair_table old = *table;

    table->capacity = MAX(old.capacity * 2, FIRST_CAPACITY);
    table->slots = xcalloc(table->capacity, sizeof(*table->slots));
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].count)
            *find_slot(table, old.slots[i].first, old.slots[i].second) = old.slots[i];
}

uint32_t pair_table_add(struct pair_table *table, struct pair pair)
{
    struct pair_slot *slot;

    if (table->count >= table->capacity / 4 * 3)
        grow(table);
    slot = find_slot(table, pair.first, pair.second);
    if (!slot->count)
        *slot = (struct pair_slot){pair.first, pair.second, ++table->count};
    return slot->count - 1;
}

void stack_table_done(struct stack_table *stacks)
{
    pair_table_done(&stacks->numbers);
    runs_done(&stacks->list);
}

struct pair stack_hash(struct run stack)
{
    XXH128_hash_t hash = XXH3_128bits(stack.words, stack.count * sizeof(uint32_t));

    return (struct pair){hash.low64, hash.high64};
}

uint32_t stack_table_add(struct stack_table *stacks, struct run stack, struct pair hash)
{
    uint32_t number = pair_table_add(&stacks->numbers, hash);

    if (number == stacks->list.ends.count)
        runs_add(&stacks->list, stack);
    return number;
}

uint32_t *stack_table_absorb(struct stack_table *stacks, struct stack_table *from)
{
    uint32_t count = from->numbers.count;
    uint32_t *numbers = xcalloc(count, sizeof(*numbers));
    bool is_first = stacks->numbers.count == 0;

    for (uint32_t i = 0; i < count; i++) {
        struct run stack = runs_at(&from->list, i);

        numbers[i] = is_first ? i : stack_table_add(stacks, stack, stack_hash(stack));
    }
    if (is_first) {
        *stacks = *from;
        *from = (struct stack_table){0};
    }
    stack_table_done(from);
    return numbers;
}

size_t stack_table_bytes(const struct stack_table *stacks)
{
    return stacks->list.words.count * sizeof(uint32_t) + stacks->list.ends.count * sizeof(size_t) +
           stacks->numbers.capacity * sizeof(struct pair_slot);
}

void row_table_done(struct row_table *rows)
{
    free(rows->slots);
    *rows = (struct row_table){0};
}

static size_t home_of(const struct row_table *rows, const struct row_key *key)
{
    return hash_pair((uint64_t)key->stack << 32 | key->context,
                     (uint64_t)key->event << 32 | key->bucket) &
           (rows->capacity - 1);
}

void row_table_prefetch(const struct row_table *rows, const struct row_key *key)
{
    if (rows->capacity > 0)
        __builtin_prefetch(&rows->slots[home_of(rows, key)]);
}

static struct counted_row *find_row(const struct row_table *rows, const struct row_key *key)
{
    size_t mask = rows->capacity - 1, at = home_of(rows, key);

    while (rows->slots[at].sums.samples && memcmp(&rows->slots[at].key, key, sizeof(*key)) != 0)
        at = (at + 1) & mask;
    return &rows->slots[at];
}

static bool has_room(size_t capacity, size_t count)
{
    return count < capacity / 4 * 3;
}

void row_table_reserve(struct row_table *rows, size_t count)
{
    struct row_table old = *rows;

    if (has_room(rows->capacity, count))
        return;
    while (!has_room(rows->capacity, count))
        rows->capacity = MAX(rows->capacity * 2, FIRST_CAPACITY);
    rows->slots = xcalloc(rows->capacity, sizeof(*rows->slots));
    for (const struct counted_row *row = NULL; (row = row_table_next(&old, row));)
        *find_row(rows, &row->key) = *row;
    row_table_done(&old);
}

void row_table_add(struct row_table *rows, const struct counted_row *row)
{
    struct counted_row *slot;

    row_table_reserve(rows, rows->count + 1);
    slot = find_row(rows, &row->key);
    if (!slot->sums.samples) {
        *slot = *row;
        rows->count++;
        return;
    }
    slot->sums.samples += row->sums.samples;
    slot->sums.period += row->sums.period;
    slot->sums.weight += row->sums.weight;
    slot->sums.bucket_weight += row->sums.bucket_weight;
}

const struct counted_row *row_table_next(const struct row_table *rows,
                                         const struct counted_row *row)
{
    for (size_t at = row ? (size_t)(row - rows->slots) + 1 : 0; at < rows->capacity; at++)
        if (rows->slots[at].sums.samples)
            return &rows->slots[at];
    return NULL;
}
