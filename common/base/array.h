/* A growable array. All zeros is empty. Growing moves the items. Not thread-safe. */
#pragma once

#include "base/alloc.h"

#define ARRAY(type)              \
    struct {                     \
        __typeof__(type) *items; \
        size_t count, capacity;  \
    }

#define array_item_size(array) sizeof(__typeof__(*(array)->items))

/* Makes room for WANTED items in all. */
#define array_reserve(array, wanted) \
    ((void)((array)->items =         \
                array_grow((array)->items, &(array)->capacity, wanted, array_item_size(array))))

#define array_push(array, ...)                                      \
    do {                                                            \
        if ((array)->count == (array)->capacity || !(array)->items) \
            array_reserve(array, (array)->count + 1);               \
        (array)->items[(array)->count] = (__VA_ARGS__);             \
        (array)->count++;                                           \
    } while (0)

#define array_last(array) (&(array)->items[(array)->count - 1])

/* Declares ITEM, a pointer to each item in turn. */
#define array_for_each(item, array)                            \
    for (__typeof__(*(array)->items) *(item) = (array)->items; \
         (item) && (item) < (array)->items + (array)->count; (item)++)

#define array_sort(array, compare)                                                           \
    ((array)->count ? qsort((array)->items, (array)->count, array_item_size(array), compare) \
                    : (void)0)

#define array_reverse(array)                                                             \
    for (size_t low_ = 0, high_ = (array)->items ? (array)->count : 0; low_ + 1 < high_; \
         low_++, high_--) {                                                              \
        __typeof__(*(array)->items) item_ = (array)->items[low_];                        \
        (array)->items[low_] = (array)->items[high_ - 1];                                \
        (array)->items[high_ - 1] = item_;                                               \
    }

#define array_free(array) \
    (free((array)->items), (array)->items = NULL, (void)((array)->count = (array)->capacity = 0))

/* For a local: _cleanup_(array_done) ARRAY(int) numbers = {0}; frees the array, not its items. */
static inline void array_done(void *array)
{
    freep(array);
}
