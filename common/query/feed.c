#include "query/feed.h"

/* Large enough to make the lock cheap, and small enough for the CPU's cache. */
#define BATCH_BYTES (256 * KiB)

void feed_done(struct feed *feed)
{
    stream_free(take_ptr(&feed->stream));
}

void batch_done(struct batch *batch)
{
    chunk_decoder_done(&batch->decoder);
    buffer_done(&batch->copied);
}

static void report_position(struct feed *feed, uint64_t bytes)
{
    if (bytes <= feed->reported_bytes)
        return;
    progress_advance(feed->progress, bytes - feed->reported_bytes);
    feed->reported_bytes = bytes;
}

static bool is_wanted(const struct planned_file *planned, const struct chunk_info *info)
{
    if (info->kind != CHUNK_SAMPLES)
        return false;
    array_for_each (stretch, &planned->stretches)
        if (info->first_ns < stretch->accepts.until && info->last_ns >= stretch->accepts.from)
            return true;
    return false;
}

static const struct segment_chunk *take_chunk(struct feed *feed)
{
    const struct segment_index *index = &feed->source->segment->index;
    SCOPED_LOCK(&feed->lock);

    while (feed->next_chunk < index->chunks.count) {
        const struct segment_chunk *chunk = &index->chunks.items[feed->next_chunk++];

        if (is_wanted(feed->planned, &chunk->info)) {
            report_position(feed, chunk->offset);
            return chunk;
        }
    }
    report_position(feed, feed->planned->bytes);
    return NULL;
}

static int copy_samples(struct feed *feed, struct batch *batch)
{
    struct raw_record record;
    SCOPED_LOCK(&feed->lock);
    int r;

    if (!feed->stream)
        feed->stream = stream_new(feed->source->recording);
    batch->samples_before = feed->samples;
    batch->copied.size = 0;
    /* The survey has met the same damage, and told of it. */
    while (batch->copied.size < BATCH_BYTES && (r = stream_next(feed->stream, &record)) != 0) {
        if (r > 0 && record.type == PERF_RECORD_SAMPLE) {
            buffer_append(&batch->copied, record.data, record.size);
            feed->samples++;
        }
    }
    report_position(feed, stream_progress(feed->stream));
    batch->records = cursor_over(batch->copied.data, batch->copied.size);
    return batch->copied.size > 0;
}

int feed_next(struct feed *feed, struct batch *batch)
{
    int r;

    batch->chunk = NULL;
    if (!feed->source->is_indexed)
        return copy_samples(feed, batch);
    batch->chunk = take_chunk(feed);
    if (!batch->chunk)
        return 0;
    r = segment_read_records(feed->source->segment, batch->chunk, &batch->decoder, &batch->records);
    return r < 0 ? r : 1;
}
