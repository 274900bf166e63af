#include "perfdata/stream.h"

#include "base/error.h"
#include "base/file.h"
#include "perfdata/record_reader.h"
#include "perfdata/swap.h"

#include <fcntl.h>
#include <inttypes.h>
#include <zstd.h>

#define OUTPUT_BYTES (256 * KiB)

/*
 * Against compression bombs: the output may reach the allowance plus this many times the input.
 * Unchanging 64 KiB stack copies, the most that real recordings repeat, come to about 2,000.
 */
#define INFLATE_RATIO_MAX 4096
#define INFLATE_ALLOWANCE_BYTES (64 * MiB)

/*
 * Gets records out of COMPRESSED ones. perf writes one endless zstd frame and cuts it anywhere, so
 * a record may lie in several pieces. All zeros is empty.
 */
struct inflater {
    ZSTD_DCtx *zstd;
    ZSTD_inBuffer input;
    uint8_t *output;
    size_t start, end; /* what is not handed out yet */
    bool pending;      /* zstd may have more to give */
    bool broken;       /* after an error, until a piece begins a frame */
    uint64_t total_in, total_out;
};

static void inflater_done(struct inflater *inflater)
{
    ZSTD_freeDCtx(inflater->zstd);
    free(inflater->output);
    *inflater = (struct inflater){0};
}

/* Begins another stream. False if the last one ended inside a record. */
static bool inflater_reset(struct inflater *inflater)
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

/* PIECE must last until inflater_next() has returned 0 or less. */
static void inflater_feed(struct inflater *inflater, const void *piece, size_t size)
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

/*
 * 1 and a record that lasts until the next call, or 0 when it needs another piece. -EBADMSG drops
 * all up to the next frame; -EFBIG is a bomb.
 */
static int inflater_next(struct inflater *inflater, bool swapped, struct raw_record *ret)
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

struct stream {
    const struct recording *recording;
    const struct recording_part *part; /* NULL before the first */
    size_t parts_begun;
    uint64_t bytes_behind; /* in earlier parts */
    int part_fd;           /* of a part that is a file of its own */
    struct record_reader reader;
    struct inflater inflater;
    struct buffer swapped;
};

struct stream *stream_new(const struct recording *recording)
{
    struct stream *stream = xnew(struct stream);

    stream->recording = recording;
    stream->part_fd = -1;
    return stream;
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    close_fd(&stream->part_fd);
    record_reader_done(&stream->reader);
    inflater_done(&stream->inflater);
    buffer_done(&stream->swapped);
    free(stream);
}

int stream_locate_failure(const struct stream *stream, int code)
{
    const char *name = stream->part ? stream->part->name : NULL;

    return fail_context(code, "at offset %" PRIu64 "%s%s", stream->reader.offset,
                        name ? " of " : "", name ? name : "");
}

uint64_t stream_progress(const struct stream *stream)
{
    return stream->bytes_behind + stream->reader.next;
}

struct stream_payload stream_payload(const struct stream *stream)
{
    const struct record_reader *reader = &stream->reader;

    return (struct stream_payload){reader->fd, reader->next - reader->payload_size,
                                   reader->payload_size};
}

/* 1 if there is another part. */
static int begin_part(struct stream *stream)
{
    const struct recording *recording = stream->recording;
    const struct recording_part *part;

    if (!inflater_reset(&stream->inflater))
        return fail(-EBADMSG, "the compressed data is cut short inside a record");
    if (stream->parts_begun == recording->parts.count)
        return 0;
    part = stream->part = &recording->parts.items[stream->parts_begun++];
    stream->bytes_behind += stream->reader.end;
    close_fd(&stream->part_fd);
    if (part->name) {
        stream->part_fd =
            openat(recording->folder_fd, part->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (stream->part_fd < 0)
            return fail_errno("cannot open it");
    }
    record_reader_start(&stream->reader, part->name ? stream->part_fd : recording->fd, part->start,
                        part->end, recording->swapped);
    return 1;
}

static int feed_inflater(struct stream *stream, const struct raw_record *record)
{
    struct cursor body = cursor_over(record->data, record->size);
    const void *piece;
    uint64_t size;

    body.swap = stream->recording->swapped;
    cursor_take(&body, RECORD_HEAD_SIZE);
    size = record->type == RECORD_COMPRESSED2 ? cursor_u64(&body) : body.left;
    piece = cursor_take(&body, size);
    if (body.overrun)
        return fail(-EBADMSG, "a compressed record of %u bytes claims to hold %" PRIu64,
                    record->size, size);
    inflater_feed(&stream->inflater, piece, (size_t)size);
    return 0;
}

static int next_inflated(struct stream *stream, struct raw_record *ret)
{
    int r = inflater_next(&stream->inflater, stream->recording->swapped, ret);

    if (r == -EFBIG) {
        stream->reader.next = stream->reader.end;
        stream->parts_begun = stream->recording->parts.count;
    }
    if (r > 0 && (ret->type == RECORD_COMPRESSED || ret->type == RECORD_COMPRESSED2 ||
                  ret->type == RECORD_AUXTRACE || ret->type == RECORD_TRACING_DATA))
        return fail(-EBADMSG, "a record of type %u cannot lie inside a compressed one", ret->type);
    return r;
}

static int next_stored(struct stream *stream, struct raw_record *ret)
{
    for (;;) {
        int r = stream->inflater.zstd ? next_inflated(stream, ret) : 0;

        if (r != 0)
            return r;
        r = record_reader_next(&stream->reader, ret);
        if (r == 0) {
            r = begin_part(stream);
            if (r <= 0)
                return r;
            continue;
        }
        if (r < 0 || (ret->type != RECORD_COMPRESSED && ret->type != RECORD_COMPRESSED2))
            return r;
        r = feed_inflater(stream, ret);
        if (r < 0)
            return r;
    }
}

/* For the types that perf itself makes up. */
static bool is_left_out(const struct recording *recording, uint32_t type)
{
    switch (type) {
    case RECORD_FINISHED_ROUND:
        return recording->folder_fd >= 0;
    case RECORD_ATTR:
    case RECORD_EVENT_TYPE:
    case RECORD_TRACING_DATA:
    case RECORD_BUILD_ID:
    case RECORD_FEATURE:
        return true;
    default:
        return recording->swapped;
    }
}

int stream_next(struct stream *stream, struct raw_record *ret)
{
    int r;

    do
        r = next_stored(stream, ret);
    while (r > 0 && ret->type >= RECORD_USER_FIRST && is_left_out(stream->recording, ret->type));
    if (r < 0)
        return stream_locate_failure(stream, r);
    if (r > 0 && stream->recording->swapped) {
        stream->swapped.size = 0;
        buffer_append(&stream->swapped, ret->data, ret->size);
        ret->data = stream->swapped.data;
        swap_record(&stream->recording->events, ret, stream->swapped.data);
    }
    return r;
}
