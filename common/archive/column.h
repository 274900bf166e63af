/*
 * A column is a list of numbers of one kind. Each becomes a one-byte token, which says about how
 * large it is, and low bits, which are noise. zstd compresses the tokens, and the bits stay as they
 * are. All zeros is an empty writer; a reader must be opened. One thread.
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"

/* Numbers below this are their own tokens. */
#define COLUMN_SMALL 128

#define COLUMN_TOKENS_MAX (16 * MiB)

struct column_writer {
    struct buffer tokens; /* text and other plain bytes may be appended here */
    struct buffer bits;
    uint64_t pending;
    unsigned n_pending;
};

void column_writer_done(struct column_writer *column);
void column_put(struct column_writer *column, uint64_t number);

/* For a number that is as likely as any other below LIMIT. It has bits, and no token. */
void column_put_below(struct column_writer *column, uint32_t number, uint32_t limit);

/* About how many bits it will take. */
double column_cost(const struct column_writer *column);

/* Appends the column to OUT, and leaves it empty. */
void column_finish(struct column_writer *column, struct buffer *out);

/* Reading past the end is harmless, and is seen by column_is_spent(). */
struct column_reader {
    struct cursor tokens;
    uint8_t *storage;
    const uint8_t *bits;
    uint64_t bit_at, bit_end;
};

/* Takes one column from IN. If there is none, both IN and the column's tokens are overrun. */
struct column_reader column_open(struct cursor *in);
void column_reader_done(struct column_reader *column);

/* Whether exactly what it holds was read. */
bool column_is_spent(const struct column_reader *column);

/* The next 57 bits, at least. */
static inline uint64_t column_peek_bits(const struct column_reader *column)
{
    uint64_t word;

    memcpy(&word, column->bits + column->bit_at / 8, sizeof(word));
    return word >> column->bit_at % 8;
}

static inline void column_skip_bits(struct column_reader *column, unsigned count)
{
    column->bit_at += count;
    if (__builtin_expect(column->bit_at > column->bit_end, false)) {
        column->bit_at = column->bit_end;
        column->tokens.overrun = true;
    }
}

/* COUNT is at most 57. */
static inline uint64_t column_get_bits(struct column_reader *column, unsigned count)
{
    uint64_t bits = column_peek_bits(column) & ((1ULL << count) - 1);

    column_skip_bits(column, count);
    return bits;
}

static inline uint64_t column_get(struct column_reader *column)
{
    unsigned token = cursor_u8(&column->tokens), count;
    uint64_t low;

    if (token < COLUMN_SMALL)
        return token;
    count = MIN((token - COLUMN_SMALL) / 2 + 6, 62);
    low = column_get_bits(column, MIN(count, 32));
    if (count > 32)
        low |= column_get_bits(column, count - 32) << 32;
    return (uint64_t)(2 + token % 2) << count | low;
}

/* LIMIT is from 1 to 2^31, and the result is always below it. No branch could be predicted here. */
static inline uint32_t column_get_below(struct column_reader *column, uint32_t limit)
{
    unsigned count = 31 - (unsigned)__builtin_clz(limit);
    uint64_t bits = column_peek_bits(column);
    uint32_t n_short = (uint32_t)((2ULL << count) - limit);
    uint32_t number = (uint32_t)(bits & ((1ULL << count) - 1)), is_long = number >= n_short;

    column_skip_bits(column, count + is_long);
    return number + is_long * (number + (uint32_t)(bits >> count & 1) - n_short);
}

/* Makes differences of either sign small: 0, -1, 1, -2 become 0, 1, 2, 3. */
static inline uint64_t zigzag(uint64_t difference)
{
    return difference << 1 ^ (0 - (difference >> 63));
}

static inline uint64_t unzigzag(uint64_t number)
{
    return number >> 1 ^ (0 - (number & 1));
}
