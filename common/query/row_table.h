/*
 * Sums by key, in a hash table that holds them in place: adding a sample costs one cache miss.
 * All zeros is empty. Not thread-safe.
 */
#pragma once

#include "base/macros.h"

struct row_key {
    uint32_t stack, context, bucket, event;
};

struct row_sums {
    uint64_t samples, period, weight, bucket_weight;
};

struct row {
    struct row_key key;
    struct row_sums sums; /* no samples: the slot is free */
};

struct row_table {
    struct row *slots;
    size_t count, capacity;
};

void row_table_done(struct row_table *rows);

/* Makes room for COUNT rows in all. */
void row_table_reserve(struct row_table *rows, size_t count);

void row_table_prefetch(const struct row_table *rows, const struct row_key *key);

/* ROW has samples. */
void row_table_add(struct row_table *rows, const struct row *row);

/* The first row after ROW (NULL to begin), or NULL. The order means nothing. */
const struct row *row_table_next(const struct row_table *rows, const struct row *row);
