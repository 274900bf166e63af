/*
 * Checksums and zstd would stop every mutation of a real archive, so the input is taken three ways:
 * as records, which must come back from a block unchanged; as the plain columns of a block; and as
 * a whole file.
 */
#include "segment/archive.h"

#include "archive/parity.h"
#include "base/file.h"
#include "store/pack.h"
#include "store/verify.h"

#include <sys/mman.h>
#include <xxhash.h>
#include <zstd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void round_trip(uint8_t form, struct cursor records)
{
    _cleanup_(buffer_done) struct buffer packed = {0}, out = {0};
    _cleanup_(block_done) struct block block = {0};
    struct block_builder builder = {
        .block.layout = {form % 4U, true, form & 4, form & 8 ? 10101010 : 0}};

    records.left = MIN(records.left, CHUNK_RAW_MAX);
    block_builder_add(&builder, records);
    block_builder_finish(&builder, &packed);
    if (block_decode(&block, packed.data, packed.size) < 0 ||
        !block_append_chunk(&block, 0, &out) || out.size != records.left ||
        (out.size && memcmp(out.data, records.at, out.size) != 0))
        abort();
}

/* Each is a u16 count of tokens, one of bytes of bits, and those. */
static void read_columns(struct cursor in)
{
    _cleanup_(buffer_done) struct buffer packed = {0}, out = {0};
    _cleanup_(block_done) struct block block = {0};

    while (in.left) {
        uint16_t n_tokens = cursor_u16(&in), bits_size = cursor_u16(&in);
        const void *tokens = cursor_take(&in, n_tokens), *bits = cursor_take(&in, bits_size);
        size_t room = ZSTD_compressBound(n_tokens), size;

        if (in.overrun)
            break;
        size = ZSTD_compress(buffer_reserve(&out, room), room, tokens, n_tokens, -5);
        buffer_append(&packed, (uint32_t[]){n_tokens, (uint32_t)size, bits_size},
                      3 * sizeof(uint32_t));
        buffer_append(&packed, out.data, size);
        buffer_append(&packed, bits, bits_size);
    }
    (void)block_decode(&block, packed.data, packed.size);
    for (size_t i = 0; i < block.chunk_ends.count; i++, out.size = 0)
        block_append_chunk(&block, i, &out);
}

/* The header's checksum and the directory's parity are mended, as anyone could. */
static void read_file(struct cursor in)
{
    _cleanup_close_ int fd = memfd_create("archive", MFD_CLOEXEC);
    _cleanup_close_ int copy = memfd_create("segment", MFD_CLOEXEC);
    _cleanup_(verify_report_done) struct verify_report report = {0};
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_(buffer_done) struct buffer file = {0};
    struct archive_header header;
    const void *directory;

    cursor_copy(&in, &header, sizeof(header));
    header.checksum = XXH3_64bits(&header, offsetof(struct archive_header, checksum));
    directory = cursor_take(&in, parity_stored_size(header.directory_size % ARCHIVE_PART_MAX));
    buffer_append(&file, &header, sizeof(header));
    buffer_append(&file, directory, directory ? header.directory_size % ARCHIVE_PART_MAX : 0);
    parity_append(&file, sizeof(header));
    buffer_append(&file, in.at, in.left);
    if (write_all(fd, file.data, file.size) < 0 || segment_open_fd(fd, "archive", &segment) < 0)
        return;
    verify_segment(segment, &report);
    (void)segment_unpack(segment, copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor in = cursor_over(data, size);
    uint8_t way = cursor_u8(&in);

    if (way % 4 == 0)
        round_trip(way / 4, in);
    else if (way % 4 == 1)
        read_file(in);
    else
        read_columns(in);
    return 0;
}
