#include "perfdata/chunk.h"

#include "base/alloc.h"
#include "base/error.h"

#include <assert.h>
#include <xxhash.h>
#include <zstd.h>
#include <zstd_errors.h>

#define CHUNK_SKIPPABLE_MAGIC 0x184d2a50
#define CHUNK_SKIPPABLE_SIZE (CHUNK_HEADER_SIZE - offsetof(struct chunk_header, tag))

/* One segment, with a 4-byte content size and a checksum (RFC 8878, section 3.1.1.1.1). */
#define RAW_FRAME_DESCRIPTOR 0xa4
#define RAW_FRAME_OVERHEAD 16
#define FRAME_MAX (CHUNK_SIZE_MAX - CHUNK_HEADER_SIZE)

static uint32_t chunk_header_checksum(const void *header)
{
    return (uint32_t)XXH3_64bits(header, offsetof(struct chunk_header, checksum));
}

static uint32_t chunk_frame_checksum(const uint8_t *chunk, size_t size)
{
    return (uint32_t)XXH3_64bits(chunk + CHUNK_HEADER_SIZE, size - CHUNK_HEADER_SIZE);
}

bool chunk_parse_header(const void *bytes, struct chunk *ret)
{
    struct chunk_header header;

    memcpy(&header, bytes, sizeof(header));
    if (header.record.type != RECORD_COMPRESSED || header.tag != CHUNK_TAG ||
        header.checksum != chunk_header_checksum(bytes))
        return false;
    *ret = (struct chunk){.info = header.info, .bytes = bytes, .size = header.record.size};
    return ret->size > CHUNK_HEADER_SIZE && ret->info.kind >= CHUNK_CONTEXT &&
           ret->info.kind <= CHUNK_GAP && ret->info.raw_size > 0 &&
           ret->info.raw_size <= CHUNK_RAW_MAX && ret->info.first_ns <= ret->info.last_ns;
}

bool chunk_next(struct cursor *chunks, struct chunk *ret)
{
    bool sound;

    if (!chunks->left)
        return false;
    sound = chunks->left >= CHUNK_HEADER_SIZE && chunk_parse_header(chunks->at, ret);
    return cursor_take(chunks, sound ? ret->size : UINT64_MAX) != NULL;
}

bool chunk_is_intact(const struct chunk *chunk)
{
    struct chunk_header header;

    memcpy(&header, chunk->bytes, sizeof(header));
    return header.frame_checksum == chunk_frame_checksum(chunk->bytes, chunk->size);
}

void chunk_decoder_done(struct chunk_decoder *decoder)
{
    ZSTD_freeDCtx(take_ptr(&decoder->zstd));
    buffer_done(&decoder->input);
    buffer_done(&decoder->records);
}

int chunk_decode(struct chunk_decoder *decoder, const struct chunk *chunk, struct cursor *ret)
{
    uint8_t *records = buffer_reserve(&decoder->records, chunk->info.raw_size);
    size_t size;

    if (!decoder->zstd)
        decoder->zstd = ZSTD_createDCtx();
    if (!decoder->zstd)
        out_of_memory();
    size = ZSTD_decompressDCtx(decoder->zstd, records, chunk->info.raw_size,
                               chunk->bytes + CHUNK_HEADER_SIZE, chunk->size - CHUNK_HEADER_SIZE);
    if (ZSTD_isError(size))
        return fail(-EBADMSG, "it does not decompress: %s", ZSTD_getErrorName(size));
    if (size != chunk->info.raw_size)
        return fail(-EBADMSG, "it holds %zu bytes, not %u", size, chunk->info.raw_size);
    *ret = cursor_over(records, size);
    return 0;
}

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

/* Describes as many of the first records as fit in LIMIT bytes. */
static struct chunk_info describe_first(const struct chunk_encoder *encoder, enum chunk_kind kind,
                                        uint32_t cpu, struct cursor records, size_t limit)
{
    struct chunk_info info = {.kind = (uint8_t)kind, .cpu = cpu, .first_ns = UINT64_MAX};
    struct raw_record record;

    while (raw_record_next(&records, &record) > 0 && info.raw_size + record.size <= limit) {
        uint64_t time_ns = encoder->clock ? encoder->clock(&record, encoder->clock_context)
                                          : raw_record_time(&record);

        info.raw_size += record.size;
        info.samples += record.type == PERF_RECORD_SAMPLE;
        info.first_ns = MIN(info.first_ns, time_ns);
        info.last_ns = MAX(info.last_ns, time_ns);
    }
    return info;
}

struct chunk_info chunk_describe(const struct chunk_encoder *encoder, enum chunk_kind kind,
                                 uint32_t cpu, const void *records, size_t size)
{
    return describe_first(encoder, kind, cpu, cursor_over(records, size), size);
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

/*
 * Nobody knows what fits a chunk before compressing it. So the encoder tries as much as a chunk may
 * hold, and halves that whenever zstd runs out of room, down to a size that fits uncompressed.
 */
void chunk_encode(struct chunk_encoder *encoder, enum chunk_kind kind, uint32_t cpu,
                  const void *records, size_t size, struct buffer *out)
{
    struct cursor rest = cursor_over(records, size);
    struct attempt attempt = {
        .limit = encoder->level ? CHUNK_RAW_MAX : CHUNK_RECORD_MAX,
        .compress = encoder->level > 0,
    };

    while (rest.left) {
        struct chunk_info info = describe_first(encoder, kind, cpu, rest, attempt.limit);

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
