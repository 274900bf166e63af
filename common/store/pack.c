#include "store/pack.h"

#include "base/file.h"
#include "segment/archive.h"
#include "store/join.h"

#include <sha2.h>
#include <unistd.h>

#define HASH_STEP (64 * KiB)

static int hash_file(const struct segment *segment, uint8_t ret[ARCHIVE_DIGEST_SIZE])
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    SHA2_CTX hash;

    SHA256Init(&hash);
    for (uint64_t offset = 0; offset < segment->file_size; offset += HASH_STEP) {
        int r =
            pread_into(segment->fd, MIN(HASH_STEP, segment->file_size - offset), offset, &bytes);

        if (r < 0)
            return r;
        SHA256Update(&hash, bytes.data, bytes.size);
    }
    SHA256Final(ret, &hash);
    return 0;
}

#define append_table(out, array) \
    buffer_append(out, (array)->items, (array)->count *array_item_size(array))

static void append_other_tables(const struct segment_index *index, struct buffer *out)
{
    append_table(out, &index->spans);
    append_table(out, &index->gaps.list);
    append_table(out, &index->ids.list);
}

static int finish(struct archive_writer *writer, const struct segment *segment, int fd)
{
    _cleanup_(buffer_done) struct buffer head = {0}, tables = {0};
    const struct segment_index *index = &segment->index;
    struct archive_header header = {
        .summary = segment->summary,
        .segment_size = segment->file_size,
        .n_chunks = (uint32_t)index->chunks.count,
        .n_spans = (uint32_t)index->spans.count,
        .n_gaps = (uint32_t)index->gaps.list.count,
        .n_ids = (uint32_t)index->ids.list.count,
    };
    int r =
        pread_into(segment->fd, segment->data_start + segment->description.preamble.size, 0, &head);

    if (r >= 0)
        r = hash_file(segment, header.segment_sha256);
    append_other_tables(index, &tables);
    return r < 0 ? r : archive_writer_finish(writer, header, &head, &tables, fd);
}

static int write_archive(const struct segment *segment, int fd)
{
    _cleanup_(archive_writer_freep) struct archive_writer *writer =
        archive_writer_new(sample_layout_of(&segment->description.events.items[0].attr));
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};

    array_for_each (chunk, &segment->index.chunks) {
        struct cursor records;
        int r = segment_read_records(segment, chunk, &decoder, &records);

        if (r < 0)
            return r;
        if (chunk->is_bare)
            return fail(-EBADMSG, "no session recorded it");
        archive_writer_add(writer, chunk, records);
    }
    return finish(writer, segment, fd);
}

static bool same_bytes(const struct buffer *a, const struct buffer *b)
{
    return a->size == b->size && (!a->size || memcmp(a->data, b->data, a->size) == 0);
}

/* All that a reader learns of it but for its records. */
static void describe(const struct segment *segment, struct buffer *out)
{
    const struct description *description = &segment->description;

    buffer_append(out, &segment->summary, sizeof(segment->summary));
    description_append_json(description, out);
    buffer_append(out, description->preamble.data, description->preamble.size);
    array_for_each (event, &description->events)
        buffer_append(out, event->attr_bytes, sizeof(event->attr_bytes));
    append_other_tables(&segment->index, out);
    array_for_each (chunk, &segment->index.chunks) {
        buffer_append(out, &chunk->info, sizeof(chunk->info));
        buffer_u32(out, chunk->round);
    }
}

static int compare(const struct segment *segment, const struct segment *archive)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder ours = {0}, theirs = {0};
    _cleanup_(buffer_done) struct buffer before = {0}, after = {0};

    describe(segment, &before);
    describe(archive, &after);
    if (!same_bytes(&before, &after))
        return fail(-EBADMSG, "its head or index differs");
    for (size_t i = 0; i < segment->index.chunks.count; i++) {
        struct cursor a, b;
        int r = segment_read_records(segment, &segment->index.chunks.items[i], &ours, &a);

        if (r >= 0)
            r = segment_read_records(archive, &archive->index.chunks.items[i], &theirs, &b);
        if (r < 0)
            return r;
        if (a.left != b.left || memcmp(a.at, b.at, a.left) != 0)
            return fail(-EBADMSG, "chunk %zu differs", i);
    }
    return 0;
}

static void count_mended(void *count, const char *part, uint64_t offset)
{
    (void)part;
    (void)offset;
    ++*(size_t *)count;
}

static int read_back(const struct segment *segment, int fd)
{
    _cleanup_(segment_freep) struct segment *archive = NULL;
    size_t mended = 0;
    int r;

    /* So that it comes from the disk, and not from the page cache. */
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    r = segment_open_fd(fd, "the archive", &archive);
    if (r < 0)
        return r;
    archive_find_mended(archive->archive, count_mended, &mended);
    return mended ? fail(-EIO, "the disk changed it") : compare(segment, archive);
}

int segment_pack(const struct segment *segment, int fd)
{
    int r = segment->archive ? fail(-EBADMSG, "it is packed already") : segment_check_seal(segment);

    if (r >= 0)
        r = write_archive(segment, fd);
    if (r >= 0 && fdatasync(fd) < 0)
        r = fail_errno("cannot sync the archive");
    if (r < 0)
        return r;
    r = read_back(segment, fd);
    return r < 0 ? fail_context(r, "it does not read back equal") : 0;
}

int segment_unpack(const struct segment *archive, int fd)
{
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(join_done) struct join join = {.skips_late_names = true};
    struct window all = window_all();
    int r = segment_writer_open(fd, &archive->description, false, &writer);

    if (r < 0)
        return r;
    join.writer = writer;
    if (archive->summary.is_in_order)
        segment_writer_follow(writer, INT64_MIN);
    r = join_segment(&join, archive, &all);
    return r < 0 ? r : segment_writer_finish(writer, archive->summary.end);
}
