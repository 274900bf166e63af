/*
 * Nobody knows what fits a chunk before compressing it. So the encoder tries as much as a chunk may
 * hold, and halves that whenever zstd runs out of room, down to a size that fits uncompressed.
 */
#include "base/alloc.h"
#include "perfdata/chunk_header.h"

#include <assert.h>
#include <zstd.h>
#include <zstd_errors.h>

/* One segment, with a 4-byte content size and a checksum (RFC 8878, section 3.1.1.1.1). */
#define RAW_FRAME_DESCRIPTOR 0xa4
#define RAW_FRAME_OVERHEAD 16
#define FRAME_MAX (CHUNK_SIZE_MAX - CHUNK_HEADER_SIZE)
_Static_assert(CHUNK_RECORD_MAX + RAW_FRAME_OVERHEAD <= FRAME_MAX, "any one record must fit");

/* Up to this level, smaller match tables save each worker 300 KiB and cost next to nothing. */
#define SMALL_TABLES_LEVEL_MAX 4
#define SMALL_HASH_LOG 15
#define SMALL_CHAIN_LOG 14

struct chunk_encoder {
    int level;
    ZSTD_CCtx *zstd; /* NULL at level 0 */
    record_clock *clock;
    void *clock_context;
    uint64_t failures;
};

struct chunk_encoder *chunk_encoder_new(int level)
{
    struct chunk_encoder *encoder = xnew(struct chunk_encoder);

    encoder->level = CLAMP(level, 0, CHUNK_LEVEL_MAX);
    if (!encoder->level)
        return encoder;
    encoder->zstd = ZSTD_createCCtx();
    if (!encoder->zstd)
        out_of_memory();
    ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_compressionLevel, encoder->level);
    ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_checksumFlag, 1);
    if (encoder->level <= SMALL_TABLES_LEVEL_MAX) {
        ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_hashLog, SMALL_HASH_LOG);
        ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_chainLog, SMALL_CHAIN_LOG);
    }
    return encoder;
}

void chunk_encoder_free(struct chunk_encoder *encoder)
{
    if (encoder)
        ZSTD_freeCCtx(encoder->zstd);
    free(encoder);
}

void chunk_encoder_set_clock(struct chunk_encoder *encoder, record_clock *clock, void *context)
{
    encoder->clock = clock;
    encoder->clock_context = context;
}

uint64_t chunk_encoder_failures(const struct chunk_encoder *encoder)
{
    return encoder->failures;
}

size_t chunk_encode_bound(size_t size)
{
    /* Any two chunks in a row hold more than CHUNK_RECORD_MAX. */
    return size + (size / (CHUNK_RECORD_MAX / 2) + 1) * (CHUNK_HEADER_SIZE + RAW_FRAME_OVERHEAD);
}

/* Describes the whole records among the first SIZE bytes. */
struct chunk_info chunk_describe(const struct chunk_encoder *encoder, enum chunk_kind kind,
                                 uint32_t cpu, const void *records, size_t size)
{
    struct chunk_info info = {.kind = (uint8_t)kind, .cpu = cpu, .first_ns = UINT64_MAX};
    struct cursor cursor = cursor_over(records, size);
    struct record_view record;

    while (record_view_next(&cursor, &record)) {
        uint64_t time_ns = encoder->clock ? encoder->clock(&record, encoder->clock_context)
                                          : record_view_time(&record);

        info.raw_size += record.header.size;
        info.samples += record.header.type == PERF_RECORD_SAMPLE;
        info.first_ns = MIN(info.first_ns, time_ns);
        info.last_ns = MAX(info.last_ns, time_ns);
    }
    return info;
}

static void append_raw_frame(struct buffer *out, const void *records, uint32_t size)
{
    uint32_t block_header = size << 3 | 1; /* raw, and the last */

    buffer_u32(out, ZSTD_MAGICNUMBER);
    buffer_u8(out, RAW_FRAME_DESCRIPTOR);
    buffer_u32(out, size);
    buffer_append(out, &block_header, 3);
    buffer_append(out, records, size);
    buffer_u32(out, (uint32_t)XXH64(records, size, 0));
}

/* Returns zstd's result. */
static size_t append_zstd_frame(ZSTD_CCtx *zstd, struct buffer *out, const void *records,
                                size_t size)
{
    size_t room = MIN(size + RAW_FRAME_OVERHEAD, FRAME_MAX);
    size_t result = ZSTD_compress2(zstd, buffer_reserve(out, room), room, records, size);

    if (!ZSTD_isError(result))
        out->size += result;
    return result;
}

/* Fills in the header at START; the frame runs from there to the end of OUT. */
static void close_chunk(struct buffer *out, size_t start, const struct chunk_info *info)
{
    size_t size = out->size - start;
    struct chunk_header header = {
        .record = {.type = RECORD_COMPRESSED, .size = (uint16_t)size},
        .skippable_magic = CHUNK_SKIPPABLE_MAGIC,
        .skippable_size = CHUNK_SKIPPABLE_SIZE,
        .tag = CHUNK_TAG,
        .info = *info,
        .frame_checksum = chunk_frame_checksum(out->data + start, size),
    };

    header.checksum = chunk_header_checksum(&header);
    memcpy(out->data + start, &header, sizeof(header));
}

/* How the rest of one chunk_encode() call goes on. */
struct attempt {
    size_t limit;
    bool compress;
    bool zstd_failed;
};

/* False if the records need another attempt, with a lower limit. */
static bool try_chunk(struct chunk_encoder *encoder, struct attempt *attempt,
                      const struct chunk_info *info, const void *records, struct buffer *out)
{
    size_t start = out->size;

    buffer_append_zeros(out, CHUNK_HEADER_SIZE);
    if (attempt->compress) {
        size_t result = append_zstd_frame(encoder->zstd, out, records, info->raw_size);

        if (!ZSTD_isError(result)) {
            close_chunk(out, start, info);
            return true;
        }
        attempt->zstd_failed = ZSTD_getErrorCode(result) != ZSTD_error_dstSize_tooSmall;
        attempt->compress = !attempt->zstd_failed;
        attempt->limit = MAX(attempt->compress ? info->raw_size / 2 : 0, CHUNK_RECORD_MAX);
    }
    if (info->raw_size > CHUNK_RECORD_MAX) {
        out->size = start;
        return false;
    }
    encoder->failures += attempt->zstd_failed;
    append_raw_frame(out, records, info->raw_size);
    close_chunk(out, start, info);
    return true;
}

void chunk_encode(struct chunk_encoder *encoder, enum chunk_kind kind, uint32_t cpu,
                  const void *records, size_t size, struct buffer *out)
{
    struct cursor rest = cursor_over(records, size);
    struct attempt attempt = {
        .limit = encoder->level ? CHUNK_RAW_MAX : CHUNK_RECORD_MAX,
        .compress = encoder->level > 0,
    };

    while (rest.left) {
        struct chunk_info info =
            chunk_describe(encoder, kind, cpu, rest.at, MIN(rest.left, attempt.limit));

        assert(info.raw_size > 0);
        if (try_chunk(encoder, &attempt, &info, rest.at, out))
            cursor_take(&rest, info.raw_size);
    }
}

void chunk_encode_gap(enum gap_cause cause, uint32_t cpu, uint64_t start_ns, uint64_t end_ns,
                      uint64_t lost, struct buffer *out)
{
    _cleanup_(buffer_done) struct buffer record = {0};
    size_t start = out->size;
    struct chunk_info info = {
        .kind = CHUNK_GAP,
        .cause = (uint8_t)cause,
        .cpu = cpu,
        .first_ns = MIN(start_ns, end_ns),
        .last_ns = end_ns,
        .lost = lost,
    };

    record_append_lost(&record, cpu == CPU_ANY ? 0 : cpu, lost, end_ns);
    info.raw_size = (uint32_t)record.size;
    buffer_append_zeros(out, CHUNK_HEADER_SIZE);
    append_raw_frame(out, record.data, info.raw_size);
    close_chunk(out, start, &info);
}
