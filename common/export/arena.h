/* Memory for the many small parts of a message, freed all at once. All zeros is empty. */
#pragma once

#include "base/array.h"

struct arena {
    ARRAY(void *) blocks;
    uint8_t *free_at; /* in the newest block */
    size_t free_size;
};

void arena_done(struct arena *arena);

/* Zeroed, and aligned to 8 bytes. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);

#define ARENA_NEW(arena, type, ...)                                      \
    ({                                                                   \
        __typeof__(type) *new_ = arena_allocate(arena, 1, sizeof(type)); \
        *new_ = (type)__VA_ARGS__;                                       \
        new_;                                                            \
    })
