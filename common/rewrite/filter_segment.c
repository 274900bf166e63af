/*
 * Rewrites a segment chunk by chunk. With a filter it reads the samples twice: context comes before
 * the samples that need it, and none may be kept that only other samples need.
 */
#include "rewrite/rewrite_private.h"

#include "query/task.h"

struct filter_segment {
    const struct rewrite *rewrite;
    const struct filter *filter;         /* or NULL */
    struct map images, threads, cgroups; /* that wanted samples touch */
    struct chunk_decoder decoder;
    struct buffer kept;
    struct segment_writer *writer;
};

static void filter_segment_done(struct filter_segment *filter_segment)
{
    map_done(&filter_segment->images);
    map_done(&filter_segment->threads);
    map_done(&filter_segment->cgroups);
    chunk_decoder_done(&filter_segment->decoder);
    buffer_done(&filter_segment->kept);
    segment_writer_freep(&filter_segment->writer);
}

static uint64_t thread_key(const struct image *image, int32_t tid)
{
    return (uint64_t)image_number(image) << 32 | (uint32_t)tid;
}

/* Also notes what a wanted sample needs. */
static bool want_sample(struct filter_segment *filter_segment, const struct raw_record *record)
{
    const struct source *source = filter_segment->rewrite->source;
    struct parsed_sample sample;
    struct task task;

    if (parse_sample(source->events, record, &sample) < 0 ||
        !filter_allows_cpu(filter_segment->filter, sample.cpu))
        return false;
    task =
        task_of(source->history, filter_segment->rewrite->environment->pool, &sample, sample.time);
    if (!task_is_wanted(&task, &sample, filter_segment->filter))
        return false;
    map_add_key(&filter_segment->cgroups, sample.cgroup);
    if (task.image) {
        map_add_key(&filter_segment->images, image_number(task.image));
        map_add_key(&filter_segment->threads, thread_key(task.image, sample.pid));
        map_add_key(&filter_segment->threads, thread_key(task.image, sample.tid));
    }
    return true;
}

static bool want_context(const struct filter_segment *filter_segment,
                         const struct raw_record *record)
{
    const struct source *source = filter_segment->rewrite->source;
    struct validity validity = VALIDITY_ALWAYS;
    struct parsed_context context;
    const struct image *image;

    if (parse_context(source->events, record, &context) < 0)
        return false;
    if (record->type == PERF_RECORD_CGROUP)
        return map_get(&filter_segment->cgroups, context.cgroup);
    if (record->type == PERF_RECORD_KSYMBOL && context.ksymbol.type == NOTE_POD)
        return map_get(&filter_segment->cgroups, context.ksymbol.address);
    if (context.pid == TASK_UNKNOWN ||
        (record->type == PERF_RECORD_KSYMBOL && context.ksymbol.type != NOTE_JIT_SYMBOL &&
         context.ksymbol.type != NOTE_LATE))
        return true; /* the kernel's */
    image = process_history_image(source->history, context.pid, context.time, &validity);
    if (!image)
        return false;
    if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_COMM)
        return map_get(&filter_segment->threads, thread_key(image, context.tid));
    return map_get(&filter_segment->images, image_number(image));
}

static struct cursor apply_filter(struct filter_segment *filter_segment, struct cursor records)
{
    struct raw_record record;

    filter_segment->kept.size = 0;
    while (raw_record_next(&records, &record) > 0)
        if (record.type == PERF_RECORD_SAMPLE ? want_sample(filter_segment, &record)
                                              : want_context(filter_segment, &record))
            buffer_append(&filter_segment->kept, record.data, record.size);
    return cursor_over(filter_segment->kept.data, filter_segment->kept.size);
}

static void find_needs(struct filter_segment *filter_segment)
{
    const struct segment *segment = filter_segment->rewrite->source->segment;
    struct cursor records;

    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_SAMPLES &&
            segment_read_records(segment, chunk, &filter_segment->decoder, &records) >= 0)
            apply_filter(filter_segment, records);
}

static bool is_about_wanted_cpu(const struct filter_segment *filter_segment, uint32_t cpu)
{
    return !filter_segment->filter || cpu == CPU_ANY ||
           filter_allows_cpu(filter_segment->filter, cpu);
}

static int copy_gap(struct filter_segment *filter_segment, const struct chunk_info *info)
{
    filter_segment->kept.size = 0;
    chunk_encode_gap(info->cause, info->cpu, info->first_ns, info->last_ns, info->lost,
                     &filter_segment->kept);
    return segment_writer_append(filter_segment->writer, filter_segment->kept.data,
                                 filter_segment->kept.size);
}

static int copy_chunk(struct filter_segment *filter_segment, const struct segment_chunk *chunk)
{
    const struct rewrite *rewrite = filter_segment->rewrite;
    struct cursor records;
    int r;

    if (chunk->info.kind == CHUNK_GAP)
        return is_about_wanted_cpu(filter_segment, chunk->info.cpu)
                   ? copy_gap(filter_segment, &chunk->info)
                   : 0;
    r = segment_read_records(rewrite->source->segment, chunk, &filter_segment->decoder, &records);
    if (r < 0) {
        struct gap gap = source_damage_gap(rewrite->source, chunk);

        problems_add_damage(rewrite->environment->problems, rewrite->source->name, error_text(r));
        segment_writer_add_gap(filter_segment->writer, &gap);
        return 0;
    }
    rewrite->result->samples_read += chunk->info.samples;
    if (filter_segment->filter)
        records = apply_filter(filter_segment, records);
    return segment_writer_add_records(filter_segment->writer, chunk->info.kind, chunk->info.cpu,
                                      records.at, records.left);
}

static int copy_chunks(struct filter_segment *filter_segment)
{
    const struct segment_index *index = &filter_segment->rewrite->source->segment->index;
    struct progress *progress = filter_segment->rewrite->environment->progress;

    array_for_each (chunk, &index->chunks) {
        int r = copy_chunk(filter_segment, chunk);

        if (r >= 0 && (chunk == array_last(&index->chunks) || chunk[1].round != chunk->round))
            r = segment_writer_end_round(filter_segment->writer);
        progress_advance(progress, chunk->size);
        if (r >= 0)
            r = progress_report(progress);
        if (r < 0)
            return r;
    }
    array_for_each (span, &index->spans)
        segment_writer_add_span(filter_segment->writer, span);
    array_for_each (gap, &index->gaps.list)
        if (is_about_wanted_cpu(filter_segment, gap->cpu))
            segment_writer_add_gap(filter_segment->writer, gap);
    return 0;
}

int rewrite_filter_segment(const struct rewrite *rewrite)
{
    const struct filter *filter = rewrite->options->filter;
    _cleanup_(filter_segment_done) struct filter_segment filter_segment = {.rewrite = rewrite};
    _cleanup_(description_done) struct description description = {0};
    int r;

    description_copy(&description, &rewrite->source->segment->description);
    if (filter && !filter_is_empty(filter)) {
        filter_segment.filter = filter;
        free(description.filter);
        description.filter = filter_describe(filter);
        find_needs(&filter_segment);
    }
    r = rewrite_open_writer(rewrite, &description, &filter_segment.writer);
    if (r >= 0)
        r = copy_chunks(&filter_segment);
    return r < 0 ? r : rewrite_finish(rewrite, filter_segment.writer);
}
