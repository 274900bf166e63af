#include "export/arena.h"

#include <string.h>

#define BLOCK_SIZE (64 * KiB)

void arena_done(struct arena *arena)
{
    array_for_each (block, &arena->blocks)
        free(*block);
    array_free(&arena->blocks);
}

void *arena_allocate(struct arena *arena, size_t count, size_t size)
{
    size_t needed = ALIGN_UP(count * size, sizeof(uint64_t));

    if (!arena->free_at || needed > arena->free_size) {
        arena->free_size = MAX(needed, BLOCK_SIZE);
        arena->free_at = xmalloc(arena->free_size);
        array_push(&arena->blocks, arena->free_at);
    }
    arena->free_at += needed;
    arena->free_size -= needed;
    return memset(arena->free_at - needed, 0, needed);
}
