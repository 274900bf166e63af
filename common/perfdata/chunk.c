#include "perfdata/chunk.h"

#include "base/alloc.h"
#include "base/error.h"
#include "perfdata/chunk_header.h"

#include <zstd.h>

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
