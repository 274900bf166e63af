#include "segment/segment.h"

#include "base/file.h"
#include "perfdata/feature.h"
#include "segment/layout.h"
#include "segment/pipe.h"

#include <inttypes.h>
#include <sys/stat.h>

/* The daemon holds a write lock on what it writes, and the kernel drops that if it dies. */
static bool has_writer(int fd)
{
    struct flock lock = {.l_type = F_RDLCK};

    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static int load(struct segment *segment)
{
    struct segment_footer footer;
    struct segment_head head;
    int r;

    segment->is_live = has_writer(segment->fd);
    r = head_read(segment, &head);
    if (r < 0)
        return r;
    if (!footer_read(segment->fd, segment->file_size, &footer) || !index_read(segment, &footer))
        return segment_scan(segment, &head.progress);
    segment->has_footer = true;
    segment->data_end = footer.data_end;
    segment->summary = footer.summary;
    segment->summary.host_key = host_key(&segment->description);
    return 0;
}

int segment_open_fd(int fd, const char *name, struct segment **ret)
{
    _cleanup_(segment_freep) struct segment *segment = xnew(struct segment);
    int r;

    segment->path = xstrdup(name);
    segment->fd = -1;
    r = pipe_form_restore(fd, &segment->fd);
    if (r < 0)
        return fail_context(r, "%s", name);
    if (r == 0)
        segment->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (segment->fd < 0)
        return fail_errno("cannot open %s", name);
    r = load(segment);
    if (r < 0)
        return fail_context(r, "%s", name);
    *ret = take_ptr(&segment);
    return 0;
}

/* Without O_NONBLOCK, a FIFO with a segment's name would hang us. */
static int open_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    return fd < 0 ? fail_errno("cannot open %s", path) : fd;
}

int segment_open(const char *path, struct segment **ret)
{
    _cleanup_close_ int fd = open_file(path);

    return fd < 0 ? fd : segment_open_fd(fd, path, ret);
}

/* For a footer whose key is of the raw machine id, and so differs from that of newer files. */
static uint64_t read_host_key(int fd)
{
    struct segment segment = {.fd = fd};
    struct segment_head head;
    uint64_t key = head_read(&segment, &head) >= 0 ? host_key(&segment.description) : 0;

    description_done(&segment.description);
    return key;
}

int segment_read_outline(const char *path, struct segment_outline *ret)
{
    _cleanup_(segment_freep) struct segment *segment = NULL;
    _cleanup_close_ int fd = open_file(path);
    struct segment_footer footer;
    struct stat status;
    int r;

    if (fd < 0)
        return fd;
    if (fstat(fd, &status) == 0 && footer_read(fd, (uint64_t)status.st_size, &footer)) {
        if (!(footer.signature.flags & SEGMENT_ID_IS_SPECIFIC))
            footer.summary.host_key = read_host_key(fd);
        *ret = (struct segment_outline){footer.summary, (uint64_t)status.st_size, false};
        return 0;
    }
    r = segment_open_fd(fd, path, &segment);
    if (r < 0)
        return r;
    *ret = (struct segment_outline){segment->summary, segment->file_size, segment->is_live};
    return 0;
}

void segment_free(struct segment *segment)
{
    if (!segment)
        return;
    close_fd(&segment->fd);
    free(segment->path);
    description_done(&segment->description);
    index_done(&segment->index);
    free(segment);
}

/* Whatever the cause, the chunk is lost to the reader. */
static int damage(const struct segment *segment, const struct segment_chunk *chunk, const char *why)
{
    static const char *const kinds[] = {"unknown", "context", "sample", "gap", "opaque"};
    size_t kind = chunk->info.kind < ARRAY_SIZE(kinds) && !segment_chunk_is_debris(chunk)
                      ? chunk->info.kind
                      : 0;

    return fail(-EBADMSG, "%s: the %s chunk at offset %" PRIu64 " is damaged: %s", segment->path,
                kinds[kind], chunk->offset, why);
}

static int read_bytes(const struct segment *segment, const struct segment_chunk *chunk,
                      struct buffer *out)
{
    int r;

    if (segment_chunk_is_debris(chunk))
        return damage(segment, chunk, "its header is unreadable");
    if (chunk->size > SEGMENT_PART_MAX)
        return damage(segment, chunk, "it is too large");
    r = pread_into(segment->fd, chunk->size, chunk->offset, out);
    return r < 0 ? damage(segment, chunk, error_text(r)) : 0;
}

int segment_read_chunk(const struct segment *segment, const struct segment_chunk *chunk,
                       struct buffer *storage, struct chunk *ret)
{
    int r = read_bytes(segment, chunk, storage);

    if (r < 0)
        return r;
    if (storage->size < CHUNK_HEADER_SIZE || !chunk_parse_header(storage->data, ret))
        return damage(segment, chunk, "its header is unreadable");
    if (ret->size != chunk->size || memcmp(&ret->info, &chunk->info, sizeof(ret->info)) != 0)
        return damage(segment, chunk, "its header differs from the index");
    return chunk_is_intact(ret) ? 0 : damage(segment, chunk, "its checksum is wrong");
}

int segment_read_records(const struct segment *segment, const struct segment_chunk *chunk,
                         struct chunk_decoder *decoder, struct cursor *ret)
{
    struct buffer *input = &decoder->input;
    struct chunk compressed;
    int r = chunk->is_bare ? read_bytes(segment, chunk, input)
                           : segment_read_chunk(segment, chunk, input, &compressed);

    if (r < 0)
        return r;
    if (!chunk->is_bare) {
        r = chunk_decode(decoder, &compressed, ret);
        return r < 0 ? damage(segment, chunk, error_text(r)) : 0;
    }
    if (bare_checksum(input->data, input->size) != chunk->checksum)
        return damage(segment, chunk, "its checksum is wrong");
    *ret = cursor_over(input->data, input->size);
    return 0;
}

int segment_check_seal(const struct segment *segment)
{
    _cleanup_(buffer_done) struct buffer features = {0};
    struct segment_footer footer;
    struct segment_head head;
    int r;

    if (!segment->has_footer || !footer_read(segment->fd, segment->file_size, &footer))
        return fail(-EBADMSG, "the index is damaged or cut off");
    r = pread_all(segment->fd, &head, sizeof(head), 0);
    if (r >= 0)
        r = pread_into(segment->fd, MIN(footer.index_offset - footer.data_end, SEGMENT_PART_MAX),
                       footer.data_end, &features);
    if (r < 0)
        return r;
    if (seal_checksum(&head, features.data, features.size) != footer.seal_checksum)
        return fail(-EBADMSG, "the file header or a feature section is damaged");
    return 0;
}

void segment_collect_binaries(const struct segment *segment, struct mapped_binaries *binaries)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    const struct buffer *preamble = &segment->description.preamble;
    struct cursor records;

    mapped_binaries_add(binaries, cursor_over(preamble->data, preamble->size));
    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_CONTEXT &&
            segment_read_records(segment, chunk, &decoder, &records) >= 0)
            mapped_binaries_add(binaries, records);
}

void build_ids_add_mapped(struct build_ids *ids, const struct mapped_binaries *binaries)
{
    for (uint32_t i = 0; i < intern_count(&binaries->ids); i++)
        array_push(&ids->list, *(const struct build_id *)intern_data(&binaries->ids, i));
}

void segment_list_ids(const struct segment *segment, struct build_ids *ret)
{
    _cleanup_(mapped_binaries_done) struct mapped_binaries binaries = {0};

    *ret = (struct build_ids){0};
    array_for_each (id, &segment->index.ids.list)
        array_push(&ret->list, *id);
    if (segment->has_footer)
        return;
    segment_collect_binaries(segment, &binaries);
    build_ids_add_mapped(ret, &binaries);
}

const struct span *segment_span_at(const struct segment *segment, uint64_t time_ns)
{
    const struct span *spans = segment->index.spans.items;
    size_t low = 0, high = segment->index.spans.count;

    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;

        *(spans[middle].start_ns <= time_ns ? &low : &high) = middle;
    }
    return &spans[low];
}

/* A snapshot copies a gap chunk whole, although its window may hold only a part. */
static struct gap gap_of(const struct segment *segment, const struct chunk_info *info,
                         enum gap_cause cause, uint64_t lost)
{
    uint64_t middle = info->first_ns + (info->last_ns - info->first_ns) / 2;
    struct gap gap = {*segment_span_at(segment, middle), cause, info->cpu, lost};
    const struct span *whole = &segment->summary.span;

    gap.span.start_ns = CLAMP(info->first_ns, whole->start_ns, whole->end_ns);
    gap.span.end_ns = CLAMP(info->last_ns, whole->start_ns, whole->end_ns);
    return gap;
}

struct gap segment_damage_gap(const struct segment *segment, const struct segment_chunk *chunk)
{
    struct chunk_info info = chunk->info;

    /* Context serves the rest of its round. */
    array_for_each (other, &segment->index.chunks)
        if (info.kind == CHUNK_CONTEXT && other->round == chunk->round)
            info.last_ns = MAX(info.last_ns, other->info.last_ns);
    /* So that a window that holds only the last sample meets the gap. */
    info.last_ns += info.last_ns < UINT64_MAX;
    return gap_of(segment, &info, GAP_DAMAGED, info.samples + info.lost);
}

void segment_add_gaps(const struct segment *segment, const struct window *window, struct gaps *gaps)
{
    array_for_each (gap, &segment->index.gaps.list)
        gaps_add(gaps, gap, window);
    array_for_each (chunk, &segment->index.chunks) {
        struct gap gap;

        if (segment_chunk_is_debris(chunk))
            gap = segment_damage_gap(segment, chunk);
        else if (chunk->info.kind == CHUNK_GAP)
            gap = gap_of(segment, &chunk->info, chunk->info.cause, chunk->info.lost);
        else
            continue;
        gaps_add(gaps, &gap, window);
    }
}

struct instant segment_summary_start(const struct segment_summary *summary)
{
    return instant_in_span(&summary->span, summary->span.start_ns);
}

struct instant segment_summary_end(const struct segment_summary *summary)
{
    struct span last = {.boot = summary->span.boot, .anchor = summary->end_anchor};

    return instant_in_span(&last, summary->span.end_ns);
}
