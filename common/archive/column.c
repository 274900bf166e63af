#include "archive/column.h"

#include "base/alloc.h"

#include <math.h>
#include <zstd.h>

/* Lower levels take chance repeats for matches, and lose 4%; higher ones gain 1% in twice the time.
 */
#define COLUMN_LEVEL 13

/* Bounds zstd's tables, which at this level would take many times the column's size. */
#define COLUMN_TABLE_LOG 17

void column_writer_done(struct column_writer *column)
{
    buffer_done(&column->tokens);
    buffer_done(&column->bits);
    *column = (struct column_writer){0};
}

/* COUNT is at most 32. */
static void put_bits(struct column_writer *column, uint64_t bits, unsigned count)
{
    column->pending |= (bits & ((1ULL << count) - 1)) << column->n_pending;
    column->n_pending += count;
    if (column->n_pending >= 32) {
        buffer_u32(&column->bits, (uint32_t)column->pending);
        column->pending >>= 32;
        column->n_pending -= 32;
    }
}

void column_put(struct column_writer *column, uint64_t number)
{
    unsigned count;

    if (number < COLUMN_SMALL) {
        buffer_u8(&column->tokens, (uint8_t)number);
        return;
    }
    /* The token stands for the two highest bits and their place. */
    count = 62 - (unsigned)__builtin_clzll(number);
    buffer_u8(&column->tokens, (uint8_t)(COLUMN_SMALL + (count - 6) * 2 + (number >> count) % 2));
    put_bits(column, number, MIN(count, 32));
    if (count > 32)
        put_bits(column, number >> 32, count - 32);
}

/* Truncated binary: the lowest numbers are one bit shorter, so that no code is wasted. */
void column_put_below(struct column_writer *column, uint32_t number, uint32_t limit)
{
    unsigned count = 31 - (unsigned)__builtin_clz(limit);
    uint32_t n_short = (uint32_t)((2ULL << count) - limit);

    put_bits(column, number < n_short ? number : (number + n_short) / 2, count);
    if (number >= n_short)
        put_bits(column, number + n_short, 1);
}

double column_cost(const struct column_writer *column)
{
    double bits = (double)column->bits.size * 8;
    size_t counts[UINT8_MAX + 1] = {0};

    for (size_t i = 0; i < column->tokens.size; i++)
        counts[column->tokens.data[i]]++;
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        if (counts[i])
            bits += (double)counts[i] * log2((double)column->tokens.size / (double)counts[i]);
    return bits;
}

static size_t compress(const struct buffer *tokens, void *out, size_t room)
{
    ZSTD_CCtx *zstd = ZSTD_createCCtx();
    size_t size;

    if (!zstd)
        out_of_memory();
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, COLUMN_LEVEL);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_hashLog, COLUMN_TABLE_LOG);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_chainLog, COLUMN_TABLE_LOG);
    size = ZSTD_compress2(zstd, out, room, tokens->data, tokens->size);
    ZSTD_freeCCtx(zstd);
    /* With this much room, nothing else can go wrong. */
    if (ZSTD_isError(size))
        out_of_memory();
    return size;
}

void column_finish(struct column_writer *column, struct buffer *out)
{
    size_t room = ZSTD_compressBound(column->tokens.size);
    uint32_t sizes[3] = {(uint32_t)column->tokens.size};
    uint8_t *start = buffer_reserve(out, sizeof(sizes) + room);

    buffer_append(&column->bits, &column->pending, (column->n_pending + 7) / 8);
    sizes[1] = sizes[0] ? (uint32_t)compress(&column->tokens, start + sizeof(sizes), room) : 0;
    sizes[2] = (uint32_t)column->bits.size;
    memcpy(start, sizes, sizeof(sizes));
    out->size += sizeof(sizes) + sizes[1];
    buffer_append(out, column->bits.data, column->bits.size);
    column_writer_done(column);
}

struct column_reader column_open(struct cursor *in)
{
    uint32_t n_tokens = cursor_u32(in), frame_size = cursor_u32(in), bits_size = cursor_u32(in);
    const void *frame = cursor_take(in, frame_size), *bits = cursor_take(in, bits_size);
    static const uint8_t no_bits[sizeof(uint64_t)];
    struct column_reader column = {.tokens.overrun = true, .bits = no_bits};

    if (!in->overrun && n_tokens <= COLUMN_TOKENS_MAX) {
        /* Bits are read a word at a time. */
        column.storage = xmalloc((size_t)n_tokens + bits_size + sizeof(uint64_t));
        memset(mempcpy(column.storage + n_tokens, bits, bits_size), 0, sizeof(uint64_t));
        if (ZSTD_decompress(column.storage, n_tokens, frame, frame_size) == n_tokens) {
            column.tokens = cursor_over(column.storage, n_tokens);
            column.bits = column.storage + n_tokens;
            column.bit_end = (uint64_t)bits_size * 8;
            return column;
        }
    }
    cursor_take(in, UINT64_MAX);
    return column;
}

void column_reader_done(struct column_reader *column)
{
    free(take_ptr(&column->storage));
}

bool column_is_spent(const struct column_reader *column)
{
    return !column->tokens.overrun && !column->tokens.left && column->bit_end - column->bit_at < 8;
}
