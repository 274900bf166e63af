#include "query/row_table.h"

#include "base/alloc.h"
#include "base/map.h"

#include <string.h>

#define FIRST_CAPACITY 1024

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

static struct row *find_slot(const struct row_table *rows, const struct row_key *key)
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
    for (const struct row *row = NULL; (row = row_table_next(&old, row));)
        *find_slot(rows, &row->key) = *row;
    row_table_done(&old);
}

void row_table_add(struct row_table *rows, const struct row *row)
{
    struct row *slot;

    row_table_reserve(rows, rows->count + 1);
    slot = find_slot(rows, &row->key);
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

const struct row *row_table_next(const struct row_table *rows, const struct row *row)
{
    for (size_t at = row ? (size_t)(row - rows->slots) + 1 : 0; at < rows->capacity; at++)
        if (rows->slots[at].sums.samples)
            return &rows->slots[at];
    return NULL;
}
