/* The index and the footer, which follow perf's features, where perf does not look. */
#include "base/file.h"
#include "base/text.h"
#include "segment/layout.h"

#include <xxhash.h>

void index_done(struct segment_index *index)
{
    array_free(&index->chunks);
    array_free(&index->spans);
    gaps_done(&index->gaps);
    array_free(&index->ids.list);
}

static uint64_t tables_size(uint64_t chunks, uint64_t spans, uint64_t gaps, uint64_t ids)
{
    return chunks * sizeof(struct segment_chunk) + spans * sizeof(struct span) +
           gaps * sizeof(struct gap) + ids * sizeof(struct build_id);
}

uint64_t index_size(const struct segment_index *index)
{
    return tables_size(index->chunks.count, index->spans.count, index->gaps.list.count,
                       index->ids.list.count);
}

uint64_t host_key(const struct description *description)
{
    const char *host = description->machine_id ?: description->hostname ?: "";

    return XXH3_64bits(host, strlen(host));
}

/* The rate may differ, because every sample has its own period. */
static uint64_t event_key(const struct description *description)
{
    uint64_t key = 0;

    array_for_each (event, &description->events) {
        const struct perf_event_attr *attr = &event->attr;
        uint64_t fields[] = {attr->type,          attr->config,      attr->config1,
                             attr->config2,       attr->sample_type, attr->exclude_user,
                             attr->exclude_kernel};

        key = XXH3_64bits_withSeed(fields, sizeof(fields), key);
    }
    return key;
}

struct segment_summary index_summarize(const struct segment_index *index,
                                       const struct description *description, enum segment_end end)
{
    struct segment_summary summary = {
        .span = index->spans.items[0],
        .end_anchor = array_last(&index->spans)->anchor,
        .sequence = description->sequence,
        .lost = gaps_lost(&index->gaps),
        .raw_bytes = description->preamble.size,
        .lost_before = description->lost_before,
        .host_key = host_key(description),
        .event_key = event_key(description),
        .retention = description->retention,
        .n_gaps = (uint32_t)index->gaps.list.count,
        .end = (uint8_t)end,
        .cause_before = (uint8_t)description->cause_before,
        .is_filtered = description->filter != NULL,
    };

    summary.span.end_ns = MAX(summary.span.start_ns, array_last(&index->spans)->end_ns);
    text_copy(summary.session, sizeof(summary.session), description->session ?: "");
    array_for_each (chunk, &index->chunks) {
        summary.samples += chunk->info.samples;
        summary.lost += chunk->info.lost;
        summary.raw_bytes += chunk->info.raw_size;
        summary.n_gaps += chunk->info.kind == CHUNK_GAP || segment_chunk_is_debris(chunk);
    }
    return summary;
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

#define append_table(out, array)                                                  \
    (buffer_append(out, (array)->items, (array)->count * array_item_size(array)), \
     (uint32_t)(array)->count)

void index_encode(const struct segment_index *index, struct segment_footer *footer,
                  struct buffer *out)
{
    size_t start = out->size;

    footer->n_chunks = append_table(out, &index->chunks);
    footer->n_spans = append_table(out, &index->spans);
    footer->n_gaps = append_table(out, &index->gaps.list);
    footer->n_ids = append_table(out, &index->ids.list);
    footer->index_checksum = XXH3_64bits(out->data + start, out->size - start);
    footer_seal(footer);
    buffer_append(out, footer, sizeof(*footer));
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
               tables_size(ret->n_chunks, ret->n_spans, ret->n_gaps, ret->n_ids) &&
           ret->summary.span.start_ns <= ret->summary.span.end_ns &&
           memchr(ret->summary.session, 0, sizeof(ret->summary.session));
}

#define take_table(cursor, array, n)                                         \
    do {                                                                     \
        if (n) {                                                             \
            array_reserve(array, n);                                         \
            cursor_copy(cursor, (array)->items, (n)*array_item_size(array)); \
            (array)->count = (n);                                            \
        }                                                                    \
    } while (0)

static bool chunks_are_sound(const struct segment *segment, uint64_t data_end)
{
    uint64_t offset = segment->data_start;
    uint32_t round = 0;

    array_for_each (chunk, &segment->index.chunks) {
        bool fits = chunk->is_bare
                        ? chunk->info.raw_size == chunk->size
                        : chunk->size > CHUNK_HEADER_SIZE && chunk->size <= CHUNK_SIZE_MAX;

        if (!fits || chunk->offset < offset || chunk->offset > data_end ||
            chunk->size > data_end - chunk->offset || chunk->round < round ||
            chunk->info.raw_size == 0 || chunk->info.first_ns > chunk->info.last_ns)
            return false;
        offset = chunk->offset + chunk->size;
        round = chunk->round;
    }
    return data_end >= segment->data_start + segment->description.preamble.size;
}

static bool lists_are_sound(const struct segment_index *index)
{
    array_for_each (span, &index->spans)
        if (span->start_ns > span->end_ns)
            return false;
    array_for_each (gap, &index->gaps.list)
        if (gap->span.start_ns > gap->span.end_ns)
            return false;
    array_for_each (id, &index->ids.list) {
        uint8_t is_content_key;

        /* Not every byte is a valid bool. */
        memcpy(&is_content_key, &id->is_content_key, 1);
        if (id->size > BUILD_ID_MAX || is_content_key > 1)
            return false;
    }
    return true;
}

bool index_read(struct segment *segment, const struct segment_footer *footer)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    struct segment_index *index = &segment->index;
    uint64_t size = segment->file_size - sizeof(*footer) - footer->index_offset;
    struct cursor tables;

    if (size > SEGMENT_PART_MAX ||
        pread_into(segment->fd, size, footer->index_offset, &bytes) < 0 ||
        XXH3_64bits(bytes.data, bytes.size) != footer->index_checksum)
        return false;
    tables = cursor_over(bytes.data, bytes.size);
    take_table(&tables, &index->chunks, footer->n_chunks);
    take_table(&tables, &index->spans, footer->n_spans);
    take_table(&tables, &index->gaps.list, footer->n_gaps);
    take_table(&tables, &index->ids.list, footer->n_ids);
    if (chunks_are_sound(segment, footer->data_end) && lists_are_sound(index))
        return true;
    index_done(index);
    return false;
}
