#include "segment/layout.h"

#include "base/file.h"

#include <xxhash.h>

struct segment_progress progress_make(uint64_t data_end, uint64_t end_ns, enum segment_end end)
{
    struct segment_progress progress = {.data_end = data_end, .end_ns = end_ns, .end = end};

    progress.checksum = XXH3_64bits(&progress, offsetof(struct segment_progress, checksum));
    return progress;
}

bool progress_is_sound(const struct segment_progress *progress)
{
    return progress->checksum == XXH3_64bits(progress, offsetof(struct segment_progress, checksum));
}

uint64_t opening_checksum(const struct buffer *bytes)
{
    size_t from = offsetof(struct segment_head, opening.n_events);

    return XXH3_64bits(bytes->data + from, bytes->size - from);
}

void opening_seal(struct segment_head *head, struct buffer *bytes)
{
    memcpy(bytes->data, head, sizeof(*head));
    head->opening.checksum = opening_checksum(bytes);
    memcpy(bytes->data, head, sizeof(*head));
}

uint64_t seal_checksum(const struct segment_head *head, const void *features, size_t size)
{
    return XXH3_64bits_withSeed(features, size,
                                XXH3_64bits(head, offsetof(struct segment_head, opening)));
}

uint32_t bare_checksum(const void *records, size_t size)
{
    return (uint32_t)XXH3_64bits(records, size);
}

uint64_t index_tables_size(uint64_t chunks, uint64_t spans, uint64_t gaps, uint64_t ids)
{
    return chunks * sizeof(struct segment_chunk) + spans * sizeof(struct span) +
           gaps * sizeof(struct gap) + ids * sizeof(struct build_id);
}

static uint64_t footer_checksum(struct segment_footer footer)
{
    footer.checksum = 0;
    return XXH3_64bits(&footer, sizeof(footer));
}

void footer_seal(struct segment_footer *footer)
{
    footer->signature.magic = SEGMENT_FOOTER_MAGIC;
    footer->signature.version = SEGMENT_FORMAT_VERSION;
    footer->signature.flags = SEGMENT_ID_IS_SPECIFIC;
    footer->checksum = footer_checksum(*footer);
}

bool footer_read(int fd, uint64_t file_size, struct segment_footer *ret)
{
    uint64_t offset = file_size - sizeof(*ret);

    if (file_size < sizeof(*ret) || pread_all(fd, ret, sizeof(*ret), offset) < 0)
        return false;
    return ret->signature.magic == SEGMENT_FOOTER_MAGIC &&
           ret->signature.version == SEGMENT_FORMAT_VERSION &&
           ret->checksum == footer_checksum(*ret) && ret->n_spans > 0 &&
           ret->data_end <= ret->index_offset && ret->index_offset <= offset &&
           offset - ret->index_offset ==
               index_tables_size(ret->n_chunks, ret->n_spans, ret->n_gaps, ret->n_ids) &&
           ret->summary.span.start_ns <= ret->summary.span.end_ns &&
           memchr(ret->summary.session, 0, sizeof(ret->summary.session));
}
