/* A segment file, through opening, verifying, listing gaps and copying into a snapshot. */
#include "base/file.h"
#include "store/join.h"
#include "store/verify.h"

#include <sys/mman.h>
#include <xxhash.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Mutations would never get past the checksums, so these mend them, as anyone could. */
static void mend_chunks(uint8_t *file, size_t size)
{
    struct chunk_header header;

    for (size_t at = 0; at + sizeof(header) <= size; at++) {
        memcpy(&header, file + at, sizeof(header));
        if (header.tag != CHUNK_TAG || header.record.size < sizeof(header) ||
            header.record.size > size - at)
            continue;
        header.frame_checksum =
            (uint32_t)XXH3_64bits(file + at + sizeof(header), header.record.size - sizeof(header));
        header.checksum = (uint32_t)XXH3_64bits(&header, offsetof(struct chunk_header, checksum));
        memcpy(file + at, &header, sizeof(header));
    }
}

static void mend_head(uint8_t *file, size_t size)
{
    size_t from = offsetof(struct segment_head, opening.n_events);
    struct segment_head head;
    uint64_t end;

    memcpy(&head, file, sizeof(head));
    end = head.perf.data.offset + head.opening.preamble_size;
    if (end >= from && end <= size)
        head.opening.checksum = XXH3_64bits(file + from, end - from);
    head.progress =
        progress_make(head.progress.data_end, head.progress.end_ns, (uint8_t)head.progress.end);
    memcpy(file, &head, sizeof(head));
}

static void mend_footer(uint8_t *file, size_t size)
{
    struct segment_footer footer;
    size_t at = size - sizeof(footer);

    memcpy(&footer, file + at, sizeof(footer));
    if (footer.signature.magic != SEGMENT_FOOTER_MAGIC || footer.index_offset > at)
        return;
    footer.index_checksum = XXH3_64bits(file + footer.index_offset, at - footer.index_offset);
    footer.checksum = 0;
    footer.checksum = XXH3_64bits(&footer, sizeof(footer));
    memcpy(file + at, &footer, sizeof(footer));
}

static void copy(const struct segment *segment, const struct window *window, bool bare)
{
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_close_ int fd = memfd_create("copy", MFD_CLOEXEC);
    _cleanup_(join_done) struct join join = {0};

    if (segment_writer_open(fd, &segment->description, bare, &writer) < 0)
        return;
    join.writer = writer;
    if (join_segment(&join, segment, window) >= 0)
        (void)segment_writer_finish(writer, SEGMENT_EXPORTED);
}

static void examine(const struct segment *segment)
{
    const struct span *span = &segment->summary.span;
    struct window all = window_all();
    struct window half =
        window_ending(segment_summary_end(&segment->summary), (span->end_ns - span->start_ns) / 2);
    _cleanup_(verify_report_done) struct verify_report report = {0};
    _cleanup_(array_done) struct build_ids ids = {0};
    _cleanup_(gaps_done) struct gaps gaps = {0};

    verify_segment(segment, &report);
    segment_list_ids(segment, &ids);
    segment_add_gaps(segment, &all, &gaps);
    gaps_merge(&gaps);
    json_object_put(gaps_to_json(&gaps));
    array_for_each (gap, &gaps.list)
        free(gap_describe(gap));
    copy(segment, &half, segment->file_size % 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_close_ int fd = memfd_create("segment", MFD_CLOEXEC);
    _cleanup_free_ uint8_t *file = xmemdup(data, size);

    if (size >= sizeof(struct segment_footer)) {
        mend_chunks(file, size);
        mend_head(file, size);
        mend_footer(file, size);
    }
    if (write_all(fd, file, size) >= 0 && segment_open_fd(fd, "segment", &segment) >= 0)
        examine(segment);
    return 0;
}
