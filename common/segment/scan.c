/*
 * Rebuilds an index from the chunk headers. Only whole rounds count: a round's samples may need any
 * of its context, and its time is covered only once all CPUs are in.
 *
 * Up to where the progress block points, bytes that make no sense are damage, and the scan goes on
 * at the next sound header. Past that point nothing was synced, and they end the file.
 */
#include "base/file.h"
#include "perfdata/chunk_header.h"
#include "segment/layout.h"

#define SEARCH_STEP (64 * KiB)

struct scan {
    struct segment *segment;
    uint64_t offset;
    uint64_t promised_end; /* by the progress block, or 0 */
    uint64_t synced_end;
    uint32_t round;
    size_t whole_chunks; /* in the rounds that have ended */
    struct buffer bytes;
};

/* Reads up to SIZE bytes. A file that shrinks meanwhile simply ends. */
static int peek(struct scan *scan, uint64_t offset, uint64_t size)
{
    int r = pread_into(scan->segment->fd, MIN(size, scan->segment->file_size - offset), offset,
                       &scan->bytes);

    return r == -ENODATA ? 0 : r;
}

static bool at_round_end(const struct scan *scan)
{
    return scan->bytes.size >= sizeof(finished_round) &&
           memcmp(scan->bytes.data, &finished_round, sizeof(finished_round)) == 0;
}

/*
 * The progress block vouches for the last round, whatever became of its mark. Zeros there are no
 * damage, though: they are what a power cut leaves of a round that never reached the disk whole.
 */
static bool at_promised_round_end(const struct scan *scan)
{
    struct perf_event_header mark;

    if (scan->offset + sizeof(mark) != scan->promised_end || scan->bytes.size < sizeof(mark))
        return false;
    memcpy(&mark, scan->bytes.data, sizeof(mark));
    return mark.size != 0;
}

/* The offset of the next sound header, or else the end of what was synced. */
static int find_header(struct scan *scan, uint64_t *ret)
{
    static const uint32_t tag = CHUNK_TAG;
    struct chunk chunk;

    for (uint64_t base = scan->offset + 1; base < scan->synced_end; base += SEARCH_STEP) {
        int r = peek(scan, base, MIN(SEARCH_STEP + CHUNK_HEADER_SIZE, scan->synced_end - base));

        if (r < 0)
            return r;
        for (size_t i = 0; i + CHUNK_HEADER_SIZE <= scan->bytes.size; i++) {
            const uint8_t *at = scan->bytes.data + i;

            if (memcmp(at + offsetof(struct chunk_header, tag), &tag, sizeof(tag)) == 0 &&
                chunk_parse_header(at, &chunk)) {
                *ret = base + i;
                return 0;
            }
        }
    }
    *ret = scan->synced_end;
    return 0;
}

static void add_chunk(struct scan *scan, const struct chunk_info *info, uint64_t size)
{
    struct segment_chunk entry = {
        .info = *info,
        .offset = scan->offset,
        .size = (uint32_t)MIN(size, UINT32_MAX),
        .round = scan->round,
    };

    array_push(&scan->segment->index.chunks, entry);
    scan->offset += size;
}

/* A round's context comes first, so what follows its samples is harmless to later names. */
static enum chunk_kind kind_of_debris(const struct scan *scan, uint64_t size)
{
    const struct segment_index *index = &scan->segment->index;
    bool follows_samples = index->chunks.count > scan->whole_chunks &&
                           array_last(&index->chunks)->info.kind != CHUNK_CONTEXT;
    struct perf_event_header header = {0};

    /* Unless it reaches into the next round, which only an intact size rules out. */
    if (follows_samples && pread_all(scan->segment->fd, &header, sizeof(header), scan->offset) < 0)
        return CHUNK_CONTEXT;
    return follows_samples && header.size == size ? CHUNK_SAMPLES : CHUNK_CONTEXT;
}

static int skip_damage(struct scan *scan)
{
    struct chunk_info debris = {.cpu = CPU_ANY};
    uint64_t end;
    int r = find_header(scan, &end);

    if (r < 0)
        return r;
    if (end - scan->offset > sizeof(finished_round)) {
        r = peek(scan, end - sizeof(finished_round), sizeof(finished_round));
        if (r < 0)
            return r;
        end -= at_round_end(scan) ? sizeof(finished_round) : 0;
    }
    debris.kind = (uint8_t)kind_of_debris(scan, end - scan->offset);
    add_chunk(scan, &debris, end - scan->offset);
    return 0;
}

/* 1 to go on, 0 at the end. */
static int step(struct scan *scan)
{
    struct segment *segment = scan->segment;
    struct chunk chunk;
    int r = peek(scan, scan->offset, CHUNK_HEADER_SIZE);

    if (r < 0)
        return r;
    if (at_round_end(scan) || at_promised_round_end(scan)) {
        scan->offset += sizeof(finished_round);
        scan->round++;
        scan->whole_chunks = segment->index.chunks.count;
        segment->data_end = scan->offset;
    } else if (scan->bytes.size == CHUNK_HEADER_SIZE &&
               chunk_parse_header(scan->bytes.data, &chunk)) {
        if (chunk.size > segment->file_size - scan->offset)
            return 0;
        add_chunk(scan, &chunk.info, chunk.size);
    } else if (scan->offset < scan->synced_end) {
        r = skip_damage(scan);
    } else {
        return 0;
    }
    return r < 0 ? r : 1;
}

/* Debris lies in time between the round before its own and the round after. */
static void date_debris(struct segment *segment, const struct span *span)
{
    struct segment_chunk *chunks = segment->index.chunks.items;
    size_t count = segment->index.chunks.count;
    uint64_t bound = span->start_ns, extreme = bound;

    for (size_t i = 0; i < count; i++) {
        bound = i && chunks[i].round != chunks[i - 1].round ? extreme : bound;
        if (segment_chunk_is_debris(&chunks[i]))
            chunks[i].info.first_ns = bound;
        else
            extreme = MAX(extreme, chunks[i].info.last_ns);
    }
    bound = extreme = span->end_ns;
    for (size_t i = count; i-- > 0;) {
        bound = i + 1 < count && chunks[i].round != chunks[i + 1].round ? extreme : bound;
        if (segment_chunk_is_debris(&chunks[i]))
            chunks[i].info.last_ns = MAX(bound, chunks[i].info.first_ns);
        else if (chunks[i].info.kind == CHUNK_SAMPLES)
            extreme = MIN(extreme, chunks[i].info.first_ns);
    }
}

static void conclude(struct segment *segment, const struct segment_progress *progress)
{
    const struct description *description = &segment->description;
    struct span span = {description->boot, description->anchor, description->start_ns,
                        description->start_ns};
    /* After a power cut the progress block may tell of a round that never reached the disk. */
    bool is_reached = progress_is_sound(progress) && progress->data_end <= segment->data_end;
    enum segment_end end = is_reached ? (uint8_t)progress->end : SEGMENT_UNFINISHED;

    if (is_reached)
        span.end_ns = MAX(span.end_ns, progress->end_ns);
    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.samples && chunk->info.last_ns < UINT64_MAX)
            span.end_ns = MAX(span.end_ns, chunk->info.last_ns + 1);
    date_debris(segment, &span);
    array_push(&segment->index.spans, span);
    segment->summary = index_summarize(&segment->index, description, end);
}

int segment_scan(struct segment *segment, const struct segment_progress *progress)
{
    struct scan scan = {
        .segment = segment,
        .offset = segment->data_start + segment->description.preamble.size,
        .synced_end = segment->file_size,
    };
    int r;

    if (progress_is_sound(progress)) {
        scan.promised_end = progress->data_end;
        scan.synced_end = MIN(scan.synced_end, progress->data_end);
    }
    segment->data_end = scan.offset;
    do
        r = step(&scan);
    while (r > 0);
    buffer_done(&scan.bytes);
    if (r < 0)
        return r;
    segment->index.chunks.count = scan.whole_chunks;
    /* A live file's progress block may be newer than the size that we saw. */
    if (!segment->is_live && scan.promised_end > segment->data_end)
        segment->missing_bytes = scan.promised_end - segment->data_end;
    conclude(segment, progress);
    return 0;
}
