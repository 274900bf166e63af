/*
 * Allocation that does not return failure: out of memory ends the process with a message. Stored
 * data survives that as it survives any crash. A size that comes from outside must be checked
 * against a stated bound before it gets here. The caller frees the result. Any thread.
 */
#pragma once

#include "base/macros.h"

#include <stdlib.h>

#define _allocates_ __attribute__((returns_nonnull, warn_unused_result))

__attribute__((noreturn)) void out_of_memory(void);

_allocates_ void *xmalloc(size_t size);
_allocates_ void *xcalloc(size_t count, size_t size);
_allocates_ void *xreallocarray(void *old, size_t count, size_t size);
_allocates_ void *xmemdup(const void *data, size_t size);
_allocates_ char *xstrdup(const char *text);
_allocates_ char *xstrndup(const char *text, size_t max);
_allocates_ char *xasprintf(const char *format, ...) _printf_(1, 2);

/* For base/array.h: returns ITEMS, with a capacity of at least WANTED. */
_allocates_ void *array_grow(void *items, size_t *capacity, size_t wanted, size_t item_size);

/* One zeroed object. */
#define xnew(type) ((type *)xcalloc(1, sizeof(type)))

static inline void freep(void *pointer)
{
    free(*(void **)pointer);
}
#define _cleanup_free_ _cleanup_(freep)
