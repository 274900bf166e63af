/*
 * Bounded reading of outside bytes, which may be unaligned. A read past the end gives zeros (or
 * NULL) and sets `overrun` for good, so a parser reads a group of fields and checks once.
 * A cursor borrows its bytes, and is for one thread.
 */
#pragma once

#include "base/macros.h"

#include <string.h>

struct cursor {
    const uint8_t *at;
    size_t left;
    bool overrun;
    bool swap; /* the bytes are in the other byte order */
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
    return (struct cursor){.at = data, .left = size};
}

static inline const void *cursor_take(struct cursor *cursor, uint64_t size)
{
    const uint8_t *taken = cursor->at;

    if (size > cursor->left) {
        cursor->overrun = true;
        cursor->left = 0;
        return NULL;
    }
    if (size) {
        cursor->at += size;
        cursor->left -= (size_t)size;
    }
    return taken;
}

/* COUNT items of SIZE bytes, safe against overflow. */
static inline const void *cursor_take_array(struct cursor *cursor, uint64_t count, size_t size)
{
    uint64_t total;

    return cursor_take(cursor, __builtin_mul_overflow(count, size, &total) ? UINT64_MAX : total);
}

static inline void cursor_copy(struct cursor *cursor, void *out, size_t size)
{
    const void *from = cursor_take(cursor, size);

    if (from)
        memcpy(out, from, size);
    else
        memset(out, 0, size);
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
    uint8_t value;

    cursor_copy(cursor, &value, sizeof(value));
    return value;
}

#define DEFINE_CURSOR_READ(bits)                                       \
    static inline uint##bits##_t cursor_u##bits(struct cursor *cursor) \
    {                                                                  \
        uint##bits##_t value;                                          \
        cursor_copy(cursor, &value, sizeof(value));                    \
        return cursor->swap ? __builtin_bswap##bits(value) : value;    \
    }
DEFINE_CURSOR_READ(16)
DEFINE_CURSOR_READ(32)
DEFINE_CURSOR_READ(64)

/* Text up to and including its NUL, or NULL if there is no NUL. */
static inline const char *cursor_text(struct cursor *cursor)
{
    const uint8_t *end = cursor->left ? memchr(cursor->at, 0, cursor->left) : NULL;

    return cursor_take(cursor, end ? (uint64_t)(end - cursor->at) + 1 : UINT64_MAX);
}
