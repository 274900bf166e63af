/*
 * The hash tables in which the workers and the builder count. They are made for few cache misses.
 * For each, all zeros is empty. Not thread-safe.
 */
#pragma once

#include "base/array.h"
#include "base/macros.h"
#include "base/map.h"

#include <string.h>

struct pair {
    uint64_t first, second;
};

struct __attribute__((packed, aligned(4))) pair_slot {
    uint64_t first, second;
    uint32_t count; /* the number + 1, or 0 if the slot is free */
};

/*
 * Numbers distinct pairs of 64-bit words, from 0 in order of arrival. Unlike an intern it keeps
 * them in its slots, so a lookup costs one cache miss, and that can be started early.
 */
struct pair_table {
    struct pair_slot *slots;
    uint32_t count;
    size_t capacity;
};

void pair_table_done(struct pair_table *table);

/* The result equals the earlier `count` exactly when the pair is new. */
uint32_t pair_table_add(struct pair_table *table, struct pair pair);

static inline void pair_table_prefetch(const struct pair_table *table, struct pair pair)
{
    if (table->capacity > 0)
        __builtin_prefetch(
            &table->slots[hash_pair(pair.first, pair.second) & (table->capacity - 1)]);
}

/* Numbered runs of 32-bit words, end to end in one array. */
struct runs {
    ARRAY(uint32_t) words;
    ARRAY(size_t) ends;
};

struct run {
    uint32_t *words; /* until the next run is added */
    size_t count;
};

static inline void runs_done(struct runs *runs)
{
    array_free(&runs->words);
    array_free(&runs->ends);
}

static inline struct run runs_at(const struct runs *runs, size_t number)
{
    size_t first = number > 0 ? runs->ends.items[number - 1] : 0;

    return (struct run){runs->words.items + first, runs->ends.items[number] - first};
}

/* Makes a run of the words that were pushed since the last one. */
static inline void runs_close(struct runs *runs)
{
    array_push(&runs->ends, runs->words.count);
}

/* RUN is not empty, and is not one of RUNS. */
static inline void runs_add(struct runs *runs, struct run run)
{
    array_reserve(&runs->words, runs->words.count + run.count);
    memcpy(runs->words.items + runs->words.count, run.words, run.count * sizeof(uint32_t));
    runs->words.count += run.count;
    runs_close(runs);
}

/*
 * Distinct stacks. Each is a run: whether it is truncated, then its frames. They are told apart by
 * a 128-bit hash alone, which spares a lookup the cache misses of comparing them.
 */
struct stack_table {
    struct pair_table numbers; /* by hash */
    struct runs list;
};

void stack_table_done(struct stack_table *stacks);
struct pair stack_hash(struct run stack);
uint32_t stack_table_add(struct stack_table *stacks, struct run stack, struct pair hash);

/* Returns the new number for each of FROM's, which is left empty. The caller frees the result. */
uint32_t *stack_table_absorb(struct stack_table *stacks, struct stack_table *from);

size_t stack_table_bytes(const struct stack_table *stacks);

struct row_key {
    uint32_t stack, context, bucket, event;
};

struct row_sums {
    uint64_t samples, period, weight, bucket_weight;
};

struct counted_row {
    struct row_key key;
    struct row_sums sums; /* no samples: the slot is free */
};

/* Sums by key, kept in the slots of a hash table: adding a sample costs one cache miss. */
struct row_table {
    struct counted_row *slots;
    size_t count, capacity;
};

void row_table_done(struct row_table *rows);

/* Makes room for COUNT rows in all. */
void row_table_reserve(struct row_table *rows, size_t count);

void row_table_prefetch(const struct row_table *rows, const struct row_key *key);

/* ROW has samples. */
void row_table_add(struct row_table *rows, const struct counted_row *row);

/* The first row after ROW (NULL to begin), or NULL. The order means nothing. */
const struct counted_row *row_table_next(const struct row_table *rows,
                                         const struct counted_row *row);
