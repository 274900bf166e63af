/*
 * A hash map from any 64-bit key to a pointer that is not NULL. It does not own the values. All
 * zeros is empty. Any number of threads may read while none writes.
 */
#pragma once

#include "base/macros.h"

struct map_slot {
    uint64_t key;
    void *value;
};

struct map {
    struct map_slot *slots;
    size_t count, capacity;
};

static inline uint64_t hash_u64(uint64_t key)
{
    key *= 0x9e3779b97f4a7c15ULL;
    return key ^ (key >> 32);
}

static inline uint64_t hash_pair(uint64_t a, uint64_t b)
{
    return hash_u64(hash_u64(a) + b);
}

void map_done(struct map *map);
void *map_get(const struct map *map, uint64_t key);
void map_prefetch(const struct map *map, uint64_t key);

/* These return the value that the key had, or NULL. */
void *map_put(struct map *map, uint64_t key, void *value);
void *map_remove(struct map *map, uint64_t key);

/* Uses the map as a set of keys: true if KEY is new. */
bool map_add_key(struct map *map, uint64_t key);

/* The first used slot after SLOT (NULL to begin), or NULL. */
struct map_slot *map_next(const struct map *map, struct map_slot *slot);

/* Declares SLOT. Keys must not be added or removed inside the loop. */
#define map_for_each(slot, map) \
    for (struct map_slot * (slot) = map_next(map, NULL); slot; (slot) = map_next(map, slot))
