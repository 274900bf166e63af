/*
 * Of each segment, the output gets the context from its beginning up to the last round that meets
 * the window, and the samples inside the window. Context is stamped no earlier than its round, so
 * it needs no new times behind another segment. JIT names that came later still are added at the
 * end.
 *
 * Damaged context may have held an exec or a new mapping, after which the older context would give
 * wrong names. So that round's context is replaced by records that clear every task named so far.
 */
#include "store/join.h"

#include "store/late_names.h"
#include "store/wait_cut.h"

#define UNKNOWN_COMM "[unknown]"

/* One segment on its way to the output. */
struct copy {
    struct join *join;
    const struct segment *segment;
    const struct window *window;
    uint64_t since_ns, until_ns;
    struct late_names late;
    struct wait_cut *waits; /* NULL unless it has waits, and the window cuts it */
};

/* Its chunks, from `first` up to, but without, `end`. */
struct round {
    const struct segment_chunk *first, *end;
};

void join_done(struct join *join)
{
    wait_ends_done(&join->later_ends);
    map_done(&join->tasks);
    chunk_decoder_done(&join->decoder);
    buffer_done(&join->records);
}

void join_gap(struct join *join, const struct gap *gap, const struct window *window)
{
    struct gap part = *gap;

    if (window_clip(window, &gap->span, &part.span))
        segment_writer_add_gap(join->writer, &part);
}

static void note_damage(struct copy *copy, const struct segment_chunk *chunk)
{
    struct gap gap = segment_damage_gap(copy->segment, chunk);

    /* Lost context leaves frames unnamed to the end of the segment. */
    if (chunk->info.kind == CHUNK_CONTEXT) {
        gap.span.start_ns = MAX(gap.span.start_ns, copy->since_ns);
        gap.span.end_ns = MAX(gap.span.end_ns, gap.span.start_ns);
    }
    /* Waits that ended after the window may have begun in it. */
    if (copy->waits)
        gap.span.start_ns = MIN(gap.span.start_ns, copy->until_ns - 1);
    join_gap(copy->join, &gap, copy->window);
}

static bool meets_window(const struct copy *copy, const struct segment_chunk *chunk)
{
    if (copy->waits && chunk->info.kind != CHUNK_GAP)
        return chunk->info.last_ns >= copy->since_ns;
    if (chunk->info.kind == CHUNK_GAP && chunk->info.first_ns < chunk->info.last_ns)
        return chunk->info.first_ns < copy->until_ns && chunk->info.last_ns > copy->since_ns;
    return chunk->info.first_ns < copy->until_ns && chunk->info.last_ns >= copy->since_ns;
}

/* An archive has only the records, so they are compressed again. */
static int copy_packed(struct copy *copy, const struct segment_chunk *chunk)
{
    const struct chunk_info *info = &chunk->info;
    struct join *join = copy->join;
    struct cursor records;
    int r;

    if (info->kind == CHUNK_GAP) {
        join->records.size = 0;
        chunk_encode_gap(info->cause, info->cpu, info->first_ns, info->last_ns, info->lost,
                         &join->records);
        r = segment_writer_append(join->writer, join->records.data, join->records.size);
    } else if (segment_read_records(copy->segment, chunk, &join->decoder, &records) >= 0) {
        r = segment_writer_add_records(join->writer, info->kind, info->cpu, records.at,
                                       records.left);
    } else {
        return 0;
    }
    return r < 0 ? r : 1;
}

/* 1 if it was copied, 0 if it is damaged. */
static int copy_whole(struct copy *copy, const struct segment_chunk *entry)
{
    struct chunk chunk;
    int r;

    if (copy->segment->archive)
        return copy_packed(copy, entry);
    if (segment_read_chunk(copy->segment, entry, &copy->join->decoder.input, &chunk) < 0)
        return 0;
    r = segment_writer_append(copy->join->writer, chunk.bytes, chunk.size);
    return r < 0 ? r : 1;
}

static void keep_in_window(const struct copy *copy, struct cursor records, struct buffer *kept)
{
    struct raw_record record;

    while (raw_record_next(&records, &record) > 0) {
        uint64_t time_ns = raw_record_time(&record);

        if (time_ns >= copy->since_ns && time_ns < copy->until_ns)
            buffer_append(kept, record.data, record.size);
    }
}

static int copy_cut(struct copy *copy, const struct segment_chunk *chunk)
{
    struct buffer *kept = &copy->join->records;
    struct cursor records;
    int r;

    if (segment_read_records(copy->segment, chunk, &copy->join->decoder, &records) < 0)
        return 0;
    kept->size = 0;
    if (!copy->waits)
        keep_in_window(copy, records, kept);
    else if (chunk->info.kind == CHUNK_SAMPLES)
        wait_cut_samples(copy->waits, records, kept);
    else
        wait_cut_context(copy->waits, records, kept);
    r = segment_writer_add_records(copy->join->writer, chunk->info.kind, chunk->info.cpu,
                                   kept->data, kept->size);
    return r < 0 ? r : 1;
}

static int copy_samples_or_gap(struct copy *copy, const struct segment_chunk *chunk)
{
    bool is_inside = !copy->waits && chunk->info.first_ns >= copy->since_ns &&
                     chunk->info.last_ns < copy->until_ns;
    int r = is_inside || chunk->info.kind == CHUNK_GAP ? copy_whole(copy, chunk)
                                                       : copy_cut(copy, chunk);

    if (r == 0)
        note_damage(copy, chunk);
    return r;
}

static void note_tasks(struct join *join, struct cursor records)
{
    struct raw_record record;

    while (raw_record_next(&records, &record) > 0) {
        struct cursor body = raw_record_body(&record);

        if (record.type != PERF_RECORD_FORK)
            continue;
        cursor_u64(&body); /* pid and parent */
        map_add_key(&join->tasks, cursor_u32(&body));
    }
}

/* The time of the round's oldest context, or UINT64_MAX if none of it is damaged. */
static uint64_t check_context(struct copy *copy, struct round round)
{
    uint64_t oldest_ns = UINT64_MAX;
    bool is_damaged = false;
    struct cursor records;

    for (const struct segment_chunk *chunk = round.first; chunk < round.end; chunk++) {
        if (chunk->info.kind != CHUNK_CONTEXT)
            continue;
        oldest_ns = MIN(oldest_ns, chunk->info.first_ns);
        if (segment_read_records(copy->segment, chunk, &copy->join->decoder, &records) >= 0) {
            note_tasks(copy->join, records);
            late_names_note_context(&copy->late, records);
        } else {
            note_damage(copy, chunk);
            is_damaged = true;
        }
    }
    return is_damaged ? MAX(oldest_ns, 1) : UINT64_MAX;
}

/* Each task becomes a process of its own, with no name and no maps. */
static int clear_tasks(struct copy *copy, uint64_t time_ns)
{
    struct join *join = copy->join;

    join->records.size = 0;
    map_for_each (slot, &join->tasks) {
        uint32_t tid = (uint32_t)slot->key;

        record_append_fork(&join->records, tid, tid, time_ns);
        record_append_comm(&join->records, tid, tid, UNKNOWN_COMM, true, time_ns);
    }
    if (copy->waits && time_ns >= copy->until_ns) {
        buffer_append(&copy->waits->context, join->records.data, join->records.size);
        return 0;
    }
    return segment_writer_add_records(join->writer, CHUNK_CONTEXT, CPU_ANY, join->records.data,
                                      join->records.size);
}

static int copy_context(struct copy *copy, struct round round)
{
    uint64_t damaged_ns = check_context(copy, round);

    if (damaged_ns != UINT64_MAX) {
        late_names_done(&copy->late);
        return clear_tasks(copy, damaged_ns);
    }
    for (const struct segment_chunk *chunk = round.first; chunk < round.end; chunk++) {
        bool is_cut = copy->waits && chunk->info.last_ns >= copy->until_ns;
        int r = chunk->info.kind != CHUNK_CONTEXT ? 1
                : is_cut                          ? copy_cut(copy, chunk)
                                                  : copy_whole(copy, chunk);

        if (r <= 0)
            return r < 0 ? r : -EBADMSG; /* it was readable a moment ago; the message is set */
    }
    return 0;
}

static int copy_round(struct copy *copy, struct round round)
{
    int r = copy_context(copy, round);

    for (const struct segment_chunk *chunk = round.first; r >= 0 && chunk < round.end; chunk++)
        if (chunk->info.kind != CHUNK_CONTEXT && meets_window(copy, chunk))
            r = copy_samples_or_gap(copy, chunk);
    return r < 0 ? r : segment_writer_end_round(copy->join->writer);
}

/* Those that came after the rounds that were copied, which end before the chunk FIRST. */
static int copy_late_names(struct copy *copy, size_t first, uint64_t end_ns)
{
    struct join *join = copy->join;
    int r;

    join->records.size = 0;
    late_names_fetch(&copy->late, copy->segment, first, end_ns, &join->records);
    if (join->records.size == 0)
        return 0;
    r = segment_writer_add_records(join->writer, CHUNK_CONTEXT, CPU_ANY, join->records.data,
                                   join->records.size);
    return r < 0 ? r : segment_writer_end_round(join->writer);
}

/* RET_END is the first chunk of which some context may have been left out. */
static int finish_waits(struct copy *copy, size_t *ret_end)
{
    const struct segment_index *index = &copy->segment->index;

    *ret_end = 0;
    while (*ret_end < index->chunks.count &&
           index->chunks.items[*ret_end].info.last_ns < copy->until_ns)
        ++*ret_end;
    if (copy->until_ns != UINT64_MAX)
        wait_cut_add_ends(copy->waits, &copy->join->later_ends);
    return wait_cut_finish(copy->waits, copy->join->writer);
}

static int copy_rounds(struct copy *copy, uint64_t end_ns)
{
    const struct segment_chunk *chunks = copy->segment->index.chunks.items;
    size_t needed = copy->segment->index.chunks.count;
    size_t count = needed, end = 0;
    int r;

    while (needed > 0 && !meets_window(copy, &chunks[needed - 1]))
        needed--;
    for (size_t first = 0; first < needed; first = end) {
        while (end < count && chunks[end].round == chunks[first].round)
            end++;
        r = copy_round(copy, (struct round){chunks + first, chunks + end});
        if (r < 0)
            return r;
    }
    if (copy->waits && (r = finish_waits(copy, &end)) < 0)
        return r;
    return copy->join->skips_late_names ? 0 : copy_late_names(copy, end, end_ns);
}

int join_segment(struct join *join, const struct segment *segment, const struct window *window)
{
    const struct span *whole = &segment->summary.span;
    struct copy copy = {.join = join, .segment = segment, .window = window, .until_ns = UINT64_MAX};
    _cleanup_(wait_cut_done) struct wait_cut waits = {0};
    struct span part;
    int r;

    if (!window_clip(window, whole, &part))
        return 0;
    /* Times are rounded, so a sample may lie just outside its segment; only a window cuts. */
    if (part.start_ns > whole->start_ns)
        copy.since_ns = part.start_ns;
    if (part.end_ns < whole->end_ns)
        copy.until_ns = part.end_ns;
    if (segment->summary.stream == STREAM_WAITS && (copy.since_ns || copy.until_ns != UINT64_MAX)) {
        waits = (struct wait_cut){.since_ns = copy.since_ns, .until_ns = copy.until_ns};
        copy.waits = &waits;
    }
    segment_writer_add_span(join->writer, &part);
    array_for_each (gap, &segment->index.gaps.list)
        join_gap(join, gap, window);
    r = copy_rounds(&copy, part.end_ns);
    late_names_done(&copy.late);
    return r;
}
