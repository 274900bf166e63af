/*
 * One worker's counts. A sample is first put aside with the numbers of its places, which takes no
 * lock. When the builder has given the new places their frames, it is counted by its stack of
 * frames. So a worker need not wait while another reads symbols.
 *
 * The builder merges them in the same hash tables, which are made for few cache misses. For each
 * type here, all zeros is empty. Not thread-safe.
 */
#pragma once

#include "base/map.h"
#include "input/process_history.h"

#include <string.h>

struct pair {
    uint64_t first, second;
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

/* The pair's number + 1, or 0. */
uint32_t pair_table_find(const struct pair_table *table, struct pair pair);

/* Starts fetching the slot that an addition would look at first. */
void pair_table_prefetch(const struct pair_table *table, struct pair pair);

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

/* Added to the bucket of a wait that has been counted in an earlier one. */
#define BUCKET_CONTINUED (1U << 31)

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

/* ROW has samples. */
void row_table_add(struct row_table *rows, const struct counted_row *row);

void row_table_prefetch(const struct row_table *rows, const struct row_key *key);

/* The first row after ROW (NULL to begin), or NULL. The order means nothing. */
const struct counted_row *row_table_next(const struct row_table *rows,
                                         const struct counted_row *row);

/* The labels of a host: NAME, NUL, VALUE, NUL for each, and an empty name at the end. Pooled. */
struct host_labels;

/* Without padding, since it is hashed whole. The texts are pooled or constant, or NULL. */
struct sample_context {
    int32_t pid, tid;
    uint32_t cpu;
    int32_t waker_pid;
    uint32_t is_wait;
    uint16_t is_idle, is_estimate;
    const char *process, *thread, *cgroup, *pod, *session, *wait, *waker;
    const struct host_labels *host;
};

struct waiting_sample {
    struct counted_row row; /* without its stack */
    uint32_t *stack;        /* if not NULL, gets the number of that when it is counted */
    uint32_t depth;
    bool truncated;
};

struct partial_profile {
    struct pair_table place_numbers;
    ARRAY(struct place) unnamed; /* the newest places */
    /* By place, for the others: a frame, or more with inlining. They are the builder's numbers. */
    struct runs frames;
    struct intern contexts; /* struct sample_context */

    ARRAY(struct waiting_sample) waiting;
    ARRAY(uint32_t) waiting_places;

    struct stack_table stacks;
    struct row_table rows;
};

void partial_profile_done(struct partial_profile *partial);

uint32_t partial_profile_number_place(struct partial_profile *partial, struct place place);

/* Returns where the caller puts the sample's places, innermost first. */
uint32_t *partial_profile_defer(struct partial_profile *partial,
                                const struct waiting_sample *sample);

/* Counts the samples that wait. All places must have been named. */
void partial_profile_count_waiting(struct partial_profile *partial);

/* About how much memory each part holds. */
size_t partial_profile_waiting_bytes(const struct partial_profile *partial);
size_t partial_profile_counted_bytes(const struct partial_profile *partial);
