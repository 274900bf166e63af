/*
 * Freed objects of one size, kept for reuse. Short processes end up freed by the thousand, long
 * after they have left the CPU's caches, and malloc would then touch each several times to merge
 * and split them. All zeros is empty. One thread at a time.
 */
#pragma once

#include "base/alloc.h"

#include <string.h>

/* None under a sanitizer, which must see each object go. */
#define FREE_LIST_MAX (SANITIZED ? 0 : 8192)

struct free_list {
    void **items;
    size_t count;
};

/* Its bytes are undefined. */
static inline void *free_list_take(struct free_list *list, size_t size)
{
    if (!list->count)
        return xmalloc(size);
    for (size_t at = 0; list->count > 2 && at < size; at += CACHE_LINE_BYTES)
        prefetch((char *)list->items[list->count - 3] + at, 1);
    return list->items[--list->count];
}

static inline void free_list_put(struct free_list *list, void *object)
{
    if (list->count == FREE_LIST_MAX) {
        free(object);
        return;
    }
    if (!list->items)
        list->items = xmalloc(FREE_LIST_MAX * sizeof(*list->items));
    list->items[list->count++] = object;
}

static inline void free_list_done(struct free_list *list)
{
    while (list->count)
        free(list->items[--list->count]);
    free(take_ptr(&list->items));
}
