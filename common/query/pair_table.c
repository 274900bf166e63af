#include "query/pair_table.h"

#include "base/alloc.h"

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
