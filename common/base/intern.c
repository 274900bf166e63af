#include "base/intern.h"

#include <string.h>
#include <xxhash.h>

#define MIN_CAPACITY 16
#define FIRST_BLOCK_SIZE KiB
#define BLOCK_DOUBLINGS 8

void intern_done(struct intern *intern)
{
    array_for_each (block, &intern->blocks)
        free(*block);
    array_free(&intern->blocks);
    array_free(&intern->entries);
    free(intern->slots);
    *intern = (struct intern){0};
}

static struct intern_entry entry_for(const void *data, size_t size)
{
    if (size >= UINT32_MAX)
        out_of_memory();
    return (struct intern_entry){size ? data : "", (uint32_t)size,
                                 (uint32_t)XXH3_64bits(data, size)};
}

/* The slot that holds the same bytes, or the empty one where they belong. */
static uint32_t *probe(const struct intern *intern, const struct intern_entry *wanted)
{
    size_t mask = intern->capacity - 1;
    size_t at = wanted->hash & mask;

    for (; intern->slots[at]; at = (at + 1) & mask) {
        const struct intern_entry *entry = &intern->entries.items[intern->slots[at] - 1];

        if (entry->hash == wanted->hash && entry->size == wanted->size &&
            memcmp(entry->data, wanted->data, wanted->size) == 0)
            break;
    }
    return &intern->slots[at];
}

static void grow(struct intern *intern)
{
    free(intern->slots);
    intern->capacity = MAX(intern->capacity * 2, MIN_CAPACITY);
    intern->slots = xcalloc(intern->capacity, sizeof(*intern->slots));
    for (uint32_t number = 0; number < intern_count(intern); number++)
        *probe(intern, &intern->entries.items[number]) = number + 1;
}

static const void *keep_copy(struct intern *intern, const void *data, size_t size)
{
    size_t needed = ALIGN_UP(size + 1, 8);
    uint8_t *copy;

    if (needed > intern->free_size) {
        size_t block_size = FIRST_BLOCK_SIZE << MIN(intern->blocks.count, BLOCK_DOUBLINGS);

        intern->free_size = MAX(needed, block_size);
        intern->free_at = xmalloc(intern->free_size);
        array_push(&intern->blocks, intern->free_at);
    }
    copy = intern->free_at;
    intern->free_at += needed;
    intern->free_size -= needed;
    memcpy(copy, data, size);
    copy[size] = 0;
    return copy;
}

uint32_t intern_add(struct intern *intern, const void *data, size_t size)
{
    struct intern_entry entry = entry_for(data, size);
    uint32_t *slot;

    if (intern->entries.count >= intern->capacity / 2)
        grow(intern);
    slot = probe(intern, &entry);
    if (!*slot) {
        entry.data = keep_copy(intern, entry.data, size);
        array_push(&intern->entries, entry);
        *slot = intern_count(intern);
    }
    return *slot - 1;
}

uint32_t intern_add_text(struct intern *intern, const char *text)
{
    return intern_add(intern, text, strlen(text));
}

uint32_t intern_find(const struct intern *intern, const void *data, size_t size)
{
    struct intern_entry entry = entry_for(data, size);

    return intern->capacity ? *probe(intern, &entry) - 1 : INTERN_ABSENT;
}
