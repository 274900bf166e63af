/* Linear probing, at most half full. Removal shifts entries back, so there are no tombstones. */
#include "base/map.h"

#include "base/alloc.h"

#define MAP_MIN_CAPACITY 8
#define SLOTS_PER_LINE (CACHE_LINE_BYTES / sizeof(struct map_slot))

void map_done(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

/* Keys that count up, as pids do, share a cache line with their neighbours. */
static size_t home_of(const struct map *map, uint64_t key)
{
    return (size_t)(hash_u64(key / SLOTS_PER_LINE) + key % SLOTS_PER_LINE) & (map->capacity - 1);
}

/* The slot that holds KEY, or the empty one where it belongs. */
static struct map_slot *probe(const struct map *map, uint64_t key)
{
    size_t at = home_of(map, key);

    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

static void resize(struct map *map, size_t capacity)
{
    struct map resized = {xcalloc(capacity, sizeof(struct map_slot)), map->count, capacity};

    map_for_each (slot, map)
        *probe(&resized, slot->key) = *slot;
    free(map->slots);
    *map = resized;
}

void *map_get(const struct map *map, uint64_t key)
{
    return map->count ? probe(map, key)->value : NULL;
}

void map_prefetch(const struct map *map, uint64_t key)
{
    if (map->count)
        prefetch(&map->slots[home_of(map, key)]);
}

void *map_put(struct map *map, uint64_t key, void *value)
{
    struct map_slot *slot;
    void *old;

    if (map->count >= map->capacity / 2)
        resize(map, MAX(map->capacity * 2, MAP_MIN_CAPACITY));
    slot = probe(map, key);
    old = slot->value;
    *slot = (struct map_slot){key, value};
    map->count += !old;
    return old;
}

static void close_hole(struct map *map, size_t hole)
{
    size_t mask = map->capacity - 1;

    for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - home_of(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].value = NULL;
}

void *map_remove(struct map *map, uint64_t key)
{
    void *old = map_get(map, key);

    if (!old)
        return NULL;
    close_hole(map, (size_t)(probe(map, key) - map->slots));
    map->count--;
    if (map->capacity > MAP_MIN_CAPACITY && map->count < map->capacity / 16)
        resize(map, map->capacity / 2);
    return old;
}

bool map_add_key(struct map *map, uint64_t key)
{
    static char present;

    return !map_put(map, key, &present);
}

struct map_slot *map_next(const struct map *map, struct map_slot *slot)
{
    for (size_t at = slot ? (size_t)(slot - map->slots) + 1 : 0; at < map->capacity; at++)
        if (map->slots[at].value)
            return &map->slots[at];
    return NULL;
}
