#include "perfdata/inflater.h"

#include "base/error.h"
#include "perfdata/wire.h"

#define OUTPUT_BYTES (256 * KiB)

void inflater_done(struct inflater *inflater)
{
    ZSTD_freeDCtx(inflater->zstd);
    free(inflater->output);
    *inflater = (struct inflater){0};
}

bool inflater_reset(struct inflater *inflater)
{
    bool whole = inflater->start == inflater->end;

    if (inflater->zstd)
        ZSTD_DCtx_reset(inflater->zstd, ZSTD_reset_session_only);
    inflater->start = inflater->end = 0;
    inflater->pending = inflater->broken = false;
    return whole;
}

static bool begins_frame(const void *piece, size_t size)
{
    struct cursor bytes = cursor_over(piece, size);
    uint32_t magic = cursor_u32(&bytes);

    return magic == ZSTD_MAGICNUMBER ||
           (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

void inflater_feed(struct inflater *inflater, const void *piece, size_t size)
{
    if (inflater->broken && !begins_frame(piece, size))
        return;
    if (!inflater->zstd) {
        inflater->zstd = ZSTD_createDCtx();
        if (!inflater->zstd)
            out_of_memory();
        inflater->output = xmalloc(OUTPUT_BYTES);
    }
    inflater->input = (ZSTD_inBuffer){.src = piece, .size = size};
    inflater->total_in += size;
    inflater->pending = size > 0;
    inflater->broken = false;
}

static int inflate_more(struct inflater *inflater)
{
    size_t kept = inflater->end - inflater->start, result;
    ZSTD_outBuffer output = {.dst = inflater->output, .size = OUTPUT_BYTES, .pos = kept};

    memmove(inflater->output, inflater->output + inflater->start, kept);
    result = ZSTD_decompressStream(inflater->zstd, &output, &inflater->input);
    if (ZSTD_isError(result) && inflater->total_in == inflater->input.size &&
        !begins_frame(inflater->input.src, inflater->input.size))
        return fail(-EBADMSG, "the compressed data has no beginning; in the later files of an "
                              "older `perf record -z --switch-output`, that is in the first");
    if (ZSTD_isError(result))
        return fail(-EBADMSG, "a compressed record cannot be unpacked (%s)",
                    ZSTD_getErrorName(result));
    inflater->start = 0;
    inflater->end = output.pos;
    inflater->pending = inflater->input.pos < inflater->input.size || output.pos == output.size;
    inflater->total_out += output.pos - kept;
    if (inflater->total_out > INFLATE_ALLOWANCE_BYTES + INFLATE_RATIO_MAX * inflater->total_in)
        return fail(-EFBIG, "the data unpacks to over %d times its size, as no real recording does",
                    INFLATE_RATIO_MAX);
    return 0;
}

static inline int take_record(struct inflater *inflater, bool swapped, struct raw_record *ret)
{
    size_t available = inflater->end - inflater->start;
    struct cursor head;

    if (available < RECORD_HEAD_SIZE)
        return 0;
    head = cursor_over(inflater->output + inflater->start, available);
    head.swap = swapped;
    ret->data = head.at;
    ret->type = cursor_u32(&head);
    ret->misc = cursor_u16(&head);
    ret->size = cursor_u16(&head);
    if (ret->size < RECORD_HEAD_SIZE)
        return fail(-EBADMSG, "a compressed record holds one with an impossible size, %u",
                    ret->size);
    if (ret->size > available)
        return 0;
    inflater->start += ret->size;
    return 1;
}

int inflater_next(struct inflater *inflater, bool swapped, struct raw_record *ret)
{
    int r;

    while ((r = take_record(inflater, swapped, ret)) == 0 && inflater->pending) {
        r = inflate_more(inflater);
        if (r < 0)
            break;
    }
    if (r < 0) {
        inflater_reset(inflater);
        inflater->broken = true;
    }
    return r;
}
