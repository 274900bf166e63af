/*
 * Numbers distinct pairs of 64-bit words, from 0 in order of arrival. Unlike an intern it keeps
 * them in its slots, so a lookup costs one cache miss, and that can be started early. All zeros is
 * empty. Not thread-safe.
 */
#pragma once

#include "base/map.h"

struct pair {
    uint64_t first, second;
};

struct __attribute__((packed, aligned(4))) pair_slot {
    uint64_t first, second;
    uint32_t count; /* the number + 1, or 0 if the slot is free */
};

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
