/* A map whose values are numbers. */
#pragma once

#include "base/map.h"

static inline bool map_get_number(const struct map *map, uint64_t key, uint32_t *ret)
{
    const void *value = map_get(map, key);

    if (value)
        *ret = (uint32_t)((uintptr_t)value - 1);
    return value != NULL;
}

/* Returns NUMBER. */
static inline uint32_t map_put_number(struct map *map, uint64_t key, uint32_t number)
{
    map_put(map, key, (void *)((uintptr_t)number + 1)); /* NOLINT(performance-no-int-to-ptr) */
    return number;
}
