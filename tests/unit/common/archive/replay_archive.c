/*
 * replay-archive ARCHIVE FOLDER COUNT: a long history that ends now, of copies of one archive. Each
 * copy is of another boot, so that only its wall time changes and its blocks need no packing again.
 */
#include "archive/parity.h"
#include "base/file.h"
#include "common/store/synthetic.h"
#include "segment/archive.h"

#include <xxhash.h>

struct shift {
    uint64_t sequence;
    int64_t wall_offset_ns;
};

static void shift_span(void *stored, struct shift shift)
{
    struct span span;

    memcpy(&span, stored, sizeof(span));
    memcpy(span.boot.bytes, &shift.sequence, sizeof(shift.sequence));
    span.anchor.wall_offset_ns = shift.wall_offset_ns;
    memcpy(stored, &span, sizeof(span));
}

static struct column_writer take_column(struct cursor *in)
{
    _cleanup_(column_reader_done) struct column_reader reader = column_open(in);
    struct column_writer writer = {0};

    buffer_append(&writer.tokens, reader.tokens.at, reader.tokens.left);
    return writer;
}

static void shift_directory(struct cursor in, const struct archive_header *header,
                            struct shift shift, struct buffer *out)
{
    struct column_writer head_bytes = take_column(&in), tables = take_column(&in);
    struct segment_head head;

    memcpy(&head, head_bytes.tokens.data, sizeof(head));
    shift_span(&head.opening.start, shift);
    head.opening.sequence = shift.sequence;
    opening_seal(&head, &head_bytes.tokens);
    shift_span(tables.tokens.data + header->n_chunks * sizeof(struct segment_chunk), shift);
    column_finish(&head_bytes, out);
    column_finish(&tables, out);
    buffer_append(out, in.at, in.left);
}

static void write_copy(const struct buffer *file, const char *folder, struct shift shift)
{
    _cleanup_(buffer_done) struct buffer directory = {0}, copy = {0};
    _cleanup_free_ char *path = NULL;
    struct archive_header header;
    size_t edge;

    memcpy(&header, file->data, sizeof(header));
    edge = sizeof(header) + parity_stored_size(header.directory_size);
    shift_directory(cursor_over(file->data + sizeof(header), header.directory_size), &header, shift,
                    &directory);
    shift_span(&header.summary.span, shift);
    header.summary.end_anchor = header.summary.span.anchor;
    header.summary.sequence = shift.sequence;
    header.directory_size = directory.size;
    header.checksum = XXH3_64bits(&header, offsetof(struct archive_header, checksum));
    parity_append(&directory, 0);
    buffer_append(&copy, &header, sizeof(header));
    buffer_append(&copy, directory.data, directory.size);
    buffer_append(&copy, file->data + edge, file->size - 2 * edge);
    buffer_append(&copy, directory.data, directory.size);
    buffer_append(&copy, &header, sizeof(header));
    path = segment_name_path(
        folder, &(struct segment_name){span_wall_start(&header.summary.span) / (int64_t)NS_PER_SEC,
                                       shift.sequence, false, true});
    write_plain_file(path, copy.data, copy.size);
}

int main(int argc, char **argv)
{
    _cleanup_(buffer_done) struct buffer file = {0};
    struct segment_outline outline;
    int64_t end_wall_ns = wall_ns();
    const struct span *span = &outline.summary.span;

    must(argc == 4 ? read_file_at(AT_FDCWD, argv[1], GiB, &file) : -EINVAL);
    must(segment_read_outline(argv[1], &outline));
    must(make_directories_at(AT_FDCWD, argv[2], STORE_DIRECTORY_MODE));
    for (uint64_t sequence = strtoull(argv[3], NULL, 10); sequence > 0; sequence--) {
        write_copy(&file, argv[2], (struct shift){sequence, end_wall_ns - (int64_t)span->end_ns});
        end_wall_ns -= (int64_t)(span->end_ns - span->start_ns);
    }
    return 0;
}
