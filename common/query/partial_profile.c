#include "query/partial_profile.h"

#include <xxhash.h>

#define FIRST_CAPACITY 1024

/* Up to here a table of pairs is kept half empty, for shorter searches. Beyond, memory counts more.
 */
#define SPARSE_CAPACITY_MAX ((size_t)64 * 1024)

struct __attribute__((packed, aligned(4))) pair_slot {
    uint64_t first, second;
    uint32_t count; /* the number + 1, or 0 if the slot is free */
};

void pair_table_done(struct pair_table *table)
{
    free(table->slots);
    *table = (struct pair_table){0};
}

static inline struct pair_slot *find_slot(const struct pair_table *table, uint64_t first,
                                          uint64_t second)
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

    if (table->count >= table->capacity / 4 * (table->capacity <= SPARSE_CAPACITY_MAX ? 2 : 3))
        grow(table);
    slot = find_slot(table, pair.first, pair.second);
    if (!slot->count)
        *slot = (struct pair_slot){pair.first, pair.second, ++table->count};
    return slot->count - 1;
}

uint32_t pair_table_find(const struct pair_table *table, struct pair pair)
{
    return table->capacity ? find_slot(table, pair.first, pair.second)->count : 0;
}

void pair_table_prefetch(const struct pair_table *table, struct pair pair)
{
    size_t mask = table->capacity - 1, at = hash_pair(pair.first, pair.second);

    if (table->capacity == 0)
        return;
    /* A search often runs on into the next cache line. */
    prefetch(&table->slots[at & mask]);
    prefetch(&table->slots[(at + 3) & mask]);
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
    const struct counted_row *slot = rows->capacity ? &rows->slots[home_of(rows, key)] : NULL;

    /* A slot often lies in two cache lines. */
    if (slot) {
        prefetch(slot);
        prefetch(slot + 1);
    }
}

static inline struct counted_row *find_row(const struct row_table *rows, const struct row_key *key)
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

    if (!has_room(rows->capacity, rows->count + 1))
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

/* Of an entry in any of the tables, with its share of the free slots. */
#define BYTES_PER_ITEM 64

/* So many samples are hashed before the first is looked up, and their cache misses overlap. */
#define GROUP_SIZE 16

void partial_profile_done(struct partial_profile *partial)
{
    pair_table_done(&partial->place_numbers);
    array_free(&partial->unnamed);
    runs_done(&partial->frames);
    intern_done(&partial->contexts);
    array_free(&partial->waiting);
    array_free(&partial->waiting_places);
    stack_table_done(&partial->stacks);
    row_table_done(&partial->rows);
}

uint32_t partial_profile_number_place(struct partial_profile *partial, struct place place)
{
    uint32_t known = partial->place_numbers.count;
    uint32_t number =
        pair_table_add(&partial->place_numbers, (struct pair){(uintptr_t)place.code, place.offset});

    if (number == known)
        array_push(&partial->unnamed, place);
    return number;
}

uint32_t *partial_profile_defer(struct partial_profile *partial,
                                const struct waiting_sample *sample)
{
    size_t first = partial->waiting_places.count;

    array_push(&partial->waiting, *sample);
    if (first + sample->depth >= partial->waiting_places.capacity)
        array_reserve(&partial->waiting_places, first + sample->depth + 1);
    partial->waiting_places.count += sample->depth;
    return partial->waiting_places.items + first;
}

static void add_stack(const struct partial_profile *partial, const struct waiting_sample *sample,
                      size_t first_place, struct runs *to)
{
    array_push(&to->words, sample->truncated);
    for (uint32_t i = 0; i < sample->depth; i++) {
        struct run frames =
            runs_at(&partial->frames, partial->waiting_places.items[first_place + i]);

        for (size_t j = 0; j < frames.count; j++)
            array_push(&to->words, frames.words[j]);
    }
    runs_close(to);
}

static void count_group(struct partial_profile *partial, struct waiting_sample *samples,
                        const struct runs *stacks)
{
    size_t count = MIN(stacks->ends.count, GROUP_SIZE);
    struct pair hashes[GROUP_SIZE];

    for (size_t i = 0; i < count; i++) {
        hashes[i] = stack_hash(runs_at(stacks, i));
        pair_table_prefetch(&partial->stacks.numbers, hashes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        samples[i].row.key.stack = stack_table_add(&partial->stacks, runs_at(stacks, i), hashes[i]);
        if (samples[i].stack)
            *samples[i].stack = samples[i].row.key.stack;
        row_table_prefetch(&partial->rows, &samples[i].row.key);
    }
    for (size_t i = 0; i < count; i++)
        row_table_add(&partial->rows, &samples[i].row);
}

void partial_profile_count_waiting(struct partial_profile *partial)
{
    _cleanup_(runs_done) struct runs stacks = {0};
    size_t place = 0;

    for (size_t first = 0; first < partial->waiting.count; first += GROUP_SIZE) {
        struct waiting_sample *samples = &partial->waiting.items[first];

        stacks.words.count = stacks.ends.count = 0;
        for (size_t i = 0; i < MIN(GROUP_SIZE, partial->waiting.count - first); i++) {
            add_stack(partial, &samples[i], place, &stacks);
            place += samples[i].depth;
        }
        count_group(partial, samples, &stacks);
    }
    partial->waiting.count = partial->waiting_places.count = 0;
}

size_t partial_profile_waiting_bytes(const struct partial_profile *partial)
{
    return partial->waiting.count * sizeof(struct waiting_sample) +
           partial->waiting_places.count * sizeof(uint32_t);
}

size_t partial_profile_counted_bytes(const struct partial_profile *partial)
{
    size_t items =
        partial->rows.count + partial->place_numbers.count + intern_count(&partial->contexts);

    return stack_table_bytes(&partial->stacks) + BYTES_PER_ITEM * items;
}
