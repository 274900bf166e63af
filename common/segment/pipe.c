#include "segment/pipe.h"

#include "base/file.h"
#include "segment/layout.h"

#include <sys/stat.h>
#include <unistd.h>

#define MANIFEST_MAGIC 0x504950504d4f4350ULL /* "PCOMPPIP" */

#define RECORD_HEADER_SIZE sizeof(struct perf_event_header)
#define RECORD_BODY_MAX (ALIGN_UP(UINT16_MAX - 7, 8) - RECORD_HEADER_SIZE)
#define PIECE_SIZE (32 * KiB) /* of what one carrier holds */

/* perf before 6.6 takes an attr to be as large as its own, and looks for the ids after that. */
#define ATTR_ROOM 160

#define FEATURE_AUXTRACE_INDEX 18

enum {
    PIPE_ATTR = 64,
    PIPE_TRACING_DATA = 66,
    PIPE_BUILD_ID = 67,
    PIPE_FEATURE = 80,
    PIPE_CARRIER = RECORD_FINISHED_ROUND, /* perf does not look at its body */
};

/* perf's pipe header, and a first carrier that says where the segment's parts are. */
struct manifest {
    uint64_t perf_magic, perf_size;
    struct perf_event_header header;
    uint64_t magic;
    uint64_t head_offset; /* in the stream */
    uint64_t head_size, data_size, tail_size;
};
_Static_assert(sizeof(struct manifest) == 64, "stored");

static const struct manifest blank_manifest = {
    .perf_magic = PERF_FILE_MAGIC,
    .perf_size = offsetof(struct manifest, header),
    .header = {.type = PIPE_CARRIER,
               .size = sizeof(struct manifest) - offsetof(struct manifest, header)},
    .magic = MANIFEST_MAGIC,
};

bool pipe_form_is_needed(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

static void append_record(struct buffer *out, uint32_t type, const struct buffer *body)
{
    size_t padded = ALIGN_UP(body->size, 8);
    struct perf_event_header header = {type, 0, (uint16_t)(RECORD_HEADER_SIZE + padded)};

    buffer_append(out, &header, sizeof(header));
    buffer_append(out, body->data, body->size);
    buffer_append_zeros(out, padded - body->size);
}

static int append_attrs(struct buffer *out, const struct description *description)
{
    size_t attr_size = head_attr_size(description);

    array_for_each (event, &description->events) {
        _cleanup_(buffer_done) struct buffer body = {0};

        head_append_attr(&body, event, attr_size);
        buffer_append_zeros(&body, MAX(attr_size, ATTR_ROOM) - attr_size);
        buffer_append(&body, event->ids.items, event->ids.count * sizeof(uint64_t));
        if (body.size > RECORD_BODY_MAX)
            return fail(-E2BIG, "an event has too many ids for a pipe; name a file with -o");
        append_record(out, PIPE_ATTR, &body);
    }
    return 0;
}

/* The entries are records already, but for their type. */
static void append_build_ids(struct buffer *out, const struct buffer *entries)
{
    struct cursor rest = cursor_over(entries->data, entries->size);
    struct perf_event_header header;

    while (rest.left >= sizeof(header)) {
        cursor_copy(&rest, &header, sizeof(header));
        if (header.size < sizeof(header) || header.size - sizeof(header) > rest.left)
            return;
        header.type = PIPE_BUILD_ID;
        buffer_append(out, &header, sizeof(header));
        buffer_append(out, rest.at, header.size - sizeof(header));
        cursor_take(&rest, header.size - sizeof(header));
    }
}

/* The data follows the record, outside its size. */
static void append_tracing_data(struct buffer *out, const struct buffer *data)
{
    _cleanup_(buffer_done) struct buffer body = {0};
    size_t padded = ALIGN_UP(data->size, 8);

    buffer_u32(&body, (uint32_t)padded);
    append_record(out, PIPE_TRACING_DATA, &body);
    buffer_append(out, data->data, data->size);
    buffer_append_zeros(out, padded - data->size);
}

/* Like perf, this leaves out a feature that fits no record, and the index of a file's offsets. */
static void append_feature(struct buffer *out, unsigned bit, const struct buffer *contents)
{
    _cleanup_(buffer_done) struct buffer body = {0};

    if (bit == FEATURE_TRACING_DATA) {
        append_tracing_data(out, contents);
    } else if (bit == FEATURE_BUILD_ID) {
        append_build_ids(out, contents);
    } else if (bit != FEATURE_AUXTRACE_INDEX &&
               sizeof(uint64_t) + contents->size <= RECORD_BODY_MAX) {
        buffer_u64(&body, bit);
        buffer_append(&body, contents->data, contents->size);
        append_record(out, PIPE_FEATURE, &body);
    }
}

static int append_features(struct buffer *out, const struct segment *segment)
{
    _cleanup_(buffer_done) struct buffer contents = {0};
    uint64_t entry = segment->data_end;
    struct perf_file_header header;
    int r = pread_all(segment->fd, &header, sizeof(header), 0);

    for (unsigned bit = 0; r >= 0 && bit < FEATURE_WRITABLE_END; bit++) {
        struct perf_file_section section;

        if (!(header.features[0] >> bit & 1))
            continue;
        r = pread_all(segment->fd, &section, sizeof(section), entry);
        entry += sizeof(section);
        if (r >= 0)
            r = pread_into(segment->fd, section.size, section.offset, &contents);
        if (r >= 0)
            append_feature(out, bit, &contents);
    }
    return r;
}

/* Sends the bytes from START to END, as they are or in carriers. */
static int send_part(int fd, uint64_t start, uint64_t end, bool is_carried, int to_fd)
{
    _cleanup_(buffer_done) struct buffer piece = {0}, carrier = {0};
    const struct buffer *sent = is_carried ? &carrier : &piece;

    for (uint64_t offset = start; offset < end; offset += PIECE_SIZE) {
        int r = pread_into(fd, MIN(PIECE_SIZE, end - offset), offset, &piece);

        if (r < 0)
            return r;
        carrier.size = 0;
        if (is_carried)
            append_record(&carrier, PIPE_CARRIER, &piece);
        r = write_all(to_fd, sent->data, sent->size);
        if (r < 0)
            return r;
    }
    return 0;
}

static int encode_opening(const struct segment *segment, struct buffer *out)
{
    struct manifest manifest = blank_manifest;
    int r;

    buffer_append_zeros(out, sizeof(manifest));
    r = append_attrs(out, &segment->description);
    if (r >= 0)
        r = append_features(out, segment);
    manifest.head_offset = out->size;
    manifest.head_size = segment->data_start;
    manifest.data_size = segment->data_end - segment->data_start;
    manifest.tail_size = segment->file_size - segment->data_end;
    memcpy(out->data, &manifest, sizeof(manifest));
    return r;
}

int pipe_form_write(int fd, int to_fd)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(buffer_done) struct buffer opening = {0};
    int r = segment_open_fd(fd, "the recording", &segment);

    if (r >= 0)
        r = encode_opening(segment, &opening);
    if (r < 0)
        return r;
    r = write_all(to_fd, opening.data, opening.size);
    if (r >= 0)
        r = send_part(fd, 0, segment->data_start, true, to_fd);
    if (r >= 0)
        r = send_part(fd, segment->data_start, segment->data_end, false, to_fd);
    if (r >= 0)
        r = send_part(fd, segment->data_end, segment->file_size, true, to_fd);
    return r < 0 ? fail_context(r, "cannot write the output") : 0;
}

static uint64_t carried_size(uint64_t size)
{
    return ALIGN_UP(size, 8) + ALIGN_UP(size, PIECE_SIZE) / PIECE_SIZE * RECORD_HEADER_SIZE;
}

/* A stream that has grown went through `perf inject`, and its parts are no longer in place. */
static bool manifest_fits(const struct manifest *manifest, uint64_t stream_size)
{
    return memcmp(manifest, &blank_manifest, offsetof(struct manifest, head_offset)) == 0 &&
           manifest->head_offset <= stream_size && manifest->head_size <= SEGMENT_PART_MAX &&
           manifest->data_size <= INT64_MAX && manifest->tail_size <= 2 * SEGMENT_PART_MAX &&
           stream_size - manifest->head_offset <= carried_size(manifest->head_size) +
                                                      manifest->data_size +
                                                      carried_size(manifest->tail_size);
}

struct stream {
    int fd;
    uint64_t offset, size;
};

/* Stops without complaint where the stream does: the segment's reader tells of what is missing. */
static int receive_part(struct stream *stream, uint64_t size, bool is_carried, int to_fd)
{
    _cleanup_(buffer_done) struct buffer piece = {0};

    for (uint64_t done = 0; done < size; done += PIECE_SIZE) {
        uint64_t wanted = MIN(PIECE_SIZE, size - done);
        uint64_t start = stream->offset + (is_carried ? RECORD_HEADER_SIZE : 0);
        int r;

        stream->offset += is_carried ? carried_size(wanted) : wanted;
        if (start >= stream->size)
            break;
        r = pread_into(stream->fd, MIN(wanted, stream->size - start), start, &piece);
        if (r >= 0)
            r = write_all(to_fd, piece.data, piece.size);
        if (r < 0)
            return r;
    }
    return 0;
}

int pipe_form_restore(int fd, int *ret_fd)
{
    _cleanup_close_ int copy_fd = -1;
    struct manifest manifest;
    struct stream stream;
    struct stat status;
    int r;

    if (pread(fd, &manifest, sizeof(manifest), 0) != (ssize_t)sizeof(manifest) ||
        fstat(fd, &status) < 0 || !manifest_fits(&manifest, (uint64_t)status.st_size))
        return 0;
    stream = (struct stream){fd, manifest.head_offset, (uint64_t)status.st_size};
    r = scratch_file_open(&copy_fd);
    if (r >= 0)
        r = receive_part(&stream, manifest.head_size, true, copy_fd);
    if (r >= 0)
        r = receive_part(&stream, manifest.data_size, false, copy_fd);
    if (r >= 0)
        r = receive_part(&stream, manifest.tail_size, true, copy_fd);
    if (r < 0)
        return fail_context(r, "cannot keep a copy (see TMPDIR)");
    *ret_fd = take_fd(&copy_fd);
    return 1;
}
