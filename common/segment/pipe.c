#include "segment/pipe.h"

#include "base/error.h"
#include "base/file.h"
#include "segment/layout.h"

#include <sys/stat.h>
#include <unistd.h>

#define MANIFEST_MAGIC 0x504950504d4f4350ULL /* "PCOMPPIP" */

#define RECORD_BODY_MAX (ALIGN_UP(UINT16_MAX - 7, 8) - RECORD_HEAD_SIZE)
#define PIECE_SIZE (32 * KiB) /* of what one carrier holds */

/* perf before 6.6 takes an attr to be as large as its own, and looks for the ids after that. */
#define ATTR_ROOM 160

/* Carries our own bytes: perf does not look at its body. */
#define PIPE_CARRIER RECORD_FINISHED_ROUND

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
    struct perf_event_header header = {type, 0, (uint16_t)(RECORD_HEAD_SIZE + padded)};

    buffer_append(out, &header, sizeof(header));
    buffer_append(out, body->data, body->size);
    buffer_append_zeros(out, padded - body->size);
}

static int append_attrs(struct buffer *out, int fd, const struct perf_file_header *header)
{
    _cleanup_(buffer_done) struct buffer body = {0}, ids = {0};
    struct perf_file_section section;
    size_t attr_size = header->attr_size - sizeof(section);

    for (uint64_t at = 0; at < header->attrs.size; at += header->attr_size) {
        int r = pread_into(fd, attr_size, header->attrs.offset + at, &body);

        if (r >= 0)
            r = pread_all(fd, &section, sizeof(section), header->attrs.offset + at + attr_size);
        if (r >= 0)
            r = pread_into(fd, section.size, section.offset, &ids);
        if (r < 0)
            return r;
        buffer_append_zeros(&body, MAX(attr_size, ATTR_ROOM) - attr_size);
        buffer_append(&body, ids.data, ids.size);
        if (body.size > RECORD_BODY_MAX)
            return fail(-E2BIG, "an event has too many ids for a pipe; name a file with -o");
        append_record(out, RECORD_ATTR, &body);
    }
    return 0;
}

/* The entries are records already, but for their type. */
static void append_build_ids(struct buffer *out, const struct buffer *entries)
{
    struct cursor rest = cursor_over(entries->data, entries->size);
    struct raw_record entry;

    while (raw_record_next(&rest, &entry) > 0) {
        buffer_u32(out, RECORD_BUILD_ID);
        buffer_append(out, entry.data + sizeof(entry.type), entry.size - sizeof(entry.type));
    }
}

/* The data follows the record, outside its size. */
static void append_tracing_data(struct buffer *out, const struct buffer *data)
{
    _cleanup_(buffer_done) struct buffer body = {0};
    size_t padded = ALIGN_UP(data->size, 8);

    buffer_u32(&body, (uint32_t)padded);
    append_record(out, RECORD_TRACING_DATA, &body);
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
    } else if (bit != FEATURE_AUXTRACE && sizeof(uint64_t) + contents->size <= RECORD_BODY_MAX) {
        buffer_u64(&body, bit);
        buffer_append(&body, contents->data, contents->size);
        append_record(out, RECORD_FEATURE, &body);
    }
}

static int append_features(struct buffer *out, int fd, const struct perf_file_header *header)
{
    _cleanup_(buffer_done) struct buffer contents = {0};
    uint64_t entry = header->data.offset + header->data.size;
    int r = 0;

    for (unsigned bit = 0; r >= 0 && bit < FEATURE_WRITABLE_END; bit++) {
        struct perf_file_section section;

        if (!(header->features[0] >> bit & 1))
            continue;
        r = pread_all(fd, &section, sizeof(section), entry);
        entry += sizeof(section);
        if (r >= 0)
            r = pread_into(fd, section.size, section.offset, &contents);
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

/* All that comes before the segment's own head. */
static int encode_opening(int fd, struct manifest *manifest, struct buffer *out)
{
    struct perf_file_header header;
    struct stat status;
    int r = pread_all(fd, &header, sizeof(header), 0);

    if (r < 0)
        return r;
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot read the recording");
    buffer_append_zeros(out, sizeof(*manifest));
    r = append_attrs(out, fd, &header);
    if (r >= 0)
        r = append_features(out, fd, &header);
    manifest->head_offset = out->size;
    manifest->head_size = header.data.offset;
    manifest->data_size = header.data.size;
    manifest->tail_size = (uint64_t)status.st_size - header.data.offset - header.data.size;
    memcpy(out->data, manifest, sizeof(*manifest));
    return r;
}

int pipe_form_write(int fd, int to_fd)
{
    _cleanup_(buffer_done) struct buffer opening = {0};
    struct manifest manifest = blank_manifest;
    int r = encode_opening(fd, &manifest, &opening);
    uint64_t data_end = manifest.head_size + manifest.data_size;

    if (r < 0)
        return r;
    r = write_all(to_fd, opening.data, opening.size);
    if (r >= 0)
        r = send_part(fd, 0, manifest.head_size, true, to_fd);
    if (r >= 0)
        r = send_part(fd, manifest.head_size, data_end, false, to_fd);
    if (r >= 0)
        r = send_part(fd, data_end, data_end + manifest.tail_size, true, to_fd);
    return r < 0 ? fail_context(r, "cannot write the output") : 0;
}

static uint64_t carried_size(uint64_t size)
{
    return ALIGN_UP(size, 8) + ALIGN_UP(size, PIECE_SIZE) / PIECE_SIZE * RECORD_HEAD_SIZE;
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

struct pipe_input {
    int fd;
    uint64_t offset, size;
};

/* Stops without complaint where the stream does: the segment's reader tells of what is missing. */
static int receive_part(struct pipe_input *stream, uint64_t size, bool is_carried, int to_fd)
{
    _cleanup_(buffer_done) struct buffer piece = {0};

    for (uint64_t done = 0; done < size; done += PIECE_SIZE) {
        uint64_t wanted = MIN(PIECE_SIZE, size - done);
        uint64_t start = stream->offset + (is_carried ? RECORD_HEAD_SIZE : 0);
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
    struct pipe_input stream;
    struct stat status;
    int r;

    if (pread(fd, &manifest, sizeof(manifest), 0) != (ssize_t)sizeof(manifest) ||
        fstat(fd, &status) < 0 || !manifest_fits(&manifest, (uint64_t)status.st_size))
        return 0;
    stream = (struct pipe_input){fd, manifest.head_offset, (uint64_t)status.st_size};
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
