#include "base/array.h"

#define ARRAY_MIN_CAPACITY 4

void *array_grow(void *items, size_t *capacity, size_t wanted, size_t item_size)
{
    if (items && wanted <= *capacity)
        return items;
    *capacity = MAX(MAX(wanted, ARRAY_MIN_CAPACITY), *capacity * 2);
    return xreallocarray(items, *capacity, item_size);
}
