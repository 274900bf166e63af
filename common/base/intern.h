/*
 * Gives each distinct run of bytes a number, counting from 0 in order of arrival, and keeps one
 * copy of it. Copies never move, are aligned to 8 bytes and have a NUL after them. All zeros is
 * empty. Any number of threads may read while none adds.
 */
#pragma once

#include "base/array.h"

#define INTERN_ABSENT UINT32_MAX

struct intern_entry {
    const void *data;
    uint32_t size, hash;
};

struct intern {
    ARRAY(struct intern_entry) entries; /* by number */
    uint32_t *slots;                    /* number + 1, or 0 */
    size_t capacity;
    ARRAY(void *) blocks;
    uint8_t *free_at;
    size_t free_size;
};

void intern_done(struct intern *intern);

/* The result equals the earlier intern_count() exactly when the bytes are new. */
uint32_t intern_add(struct intern *intern, const void *data, size_t size);
uint32_t intern_add_text(struct intern *intern, const char *text);
uint32_t intern_find(const struct intern *intern, const void *data, size_t size);

static inline uint32_t intern_count(const struct intern *intern)
{
    return (uint32_t)intern->entries.count;
}

static inline const void *intern_data(const struct intern *intern, uint32_t number)
{
    return intern->entries.items[number].data;
}

static inline size_t intern_size(const struct intern *intern, uint32_t number)
{
    return intern->entries.items[number].size;
}
