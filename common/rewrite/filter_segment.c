/*
 * Rewrites a segment chunk by chunk. With a filter it reads the samples twice: context comes before
 * the samples that need it, and none may be kept that only other samples need.
 */
#include "rewrite/rewrite_private.h"

#include "query/task.h"

struct recut {
    const struct rewrite *rewrite;
    const struct filter *filter;         /* or NULL */
    struct map images, threads, cgroups; /* that wanted samples touch */
    struct chunk_decoder decoder;
    struct buffer kept;
    struct segment_writer *writer;
};

static void recut_done(struct recut *recut)
{
    map_done(&recut->images);
    map_done(&recut->threads);
    map_done(&recut->cgroups);
    chunk_decoder_done(&recut->decoder);
    buffer_done(&recut->kept);
    segment_writer_freep(&recut->writer);
}

static uint64_t thread_key(const struct image *image, int32_t tid)
{
    return (uint64_t)image_number(image) << 32 | (uint32_t)tid;
}

/* Also notes what a wanted sample needs. */
static bool want_sample(struct recut *recut, const struct raw_record *record)
{
    const struct source *source = recut->rewrite->source;
    struct parsed_sample sample;
    struct task task;

    if (parse_sample(source->events, record, &sample) < 0 ||
        !filter_allows_cpu(recut->filter, sample.cpu))
        return false;
    task = task_of(source->history, recut->rewrite->environment->pool, &sample, sample.time);
    if (!task_is_wanted(&task, &sample, recut->filter))
        return false;
    map_add_key(&recut->cgroups, sample.cgroup);
    if (task.image) {
        map_add_key(&recut->images, image_number(task.image));
        map_add_key(&recut->threads, thread_key(task.image, sample.pid));
        map_add_key(&recut->threads, thread_key(task.image, sample.tid));
    }
    return true;
}

static bool want_context(const struct recut *recut, const struct raw_record *record)
{
    const struct source *source = recut->rewrite->source;
    struct validity validity = VALIDITY_ALWAYS;
    struct parsed_context context;
    const struct image *image;

    if (parse_context(source->events, record, &context) < 0)
        return false;
    if (record->type == PERF_RECORD_CGROUP)
        return map_get(&recut->cgroups, context.cgroup);
    if (record->type == PERF_RECORD_KSYMBOL && context.ksymbol.type == NOTE_POD)
        return map_get(&recut->cgroups, context.ksymbol.address);
    if (context.pid == TASK_UNKNOWN ||
        (record->type == PERF_RECORD_KSYMBOL && context.ksymbol.type != NOTE_JIT_SYMBOL &&
         context.ksymbol.type != NOTE_LATE))
        return true; /* the kernel's */
    image = history_image(source->history, context.pid, context.time, &validity);
    if (!image)
        return false;
    if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_COMM)
        return map_get(&recut->threads, thread_key(image, context.tid));
    return map_get(&recut->images, image_number(image));
}

static struct cursor apply_filter(struct recut *recut, struct cursor records)
{
    struct raw_record record;

    recut->kept.size = 0;
    while (raw_record_next(&records, &record) > 0)
        if (record.type == PERF_RECORD_SAMPLE ? want_sample(recut, &record)
                                              : want_context(recut, &record))
            buffer_append(&recut->kept, record.data, record.size);
    return cursor_over(recut->kept.data, recut->kept.size);
}

static void find_needs(struct recut *recut)
{
    const struct segment *segment = recut->rewrite->source->segment;
    struct cursor records;

    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_SAMPLES &&
            segment_read_records(segment, chunk, &recut->decoder, &records) >= 0)
            apply_filter(recut, records);
}

static bool is_about_wanted_cpu(const struct recut *recut, uint32_t cpu)
{
    return !recut->filter || cpu == CPU_ANY || filter_allows_cpu(recut->filter, cpu);
}

static int copy_gap(struct recut *recut, const struct chunk_info *info)
{
    recut->kept.size = 0;
    chunk_encode_gap(info->cause, info->cpu, info->first_ns, info->last_ns, info->lost,
                     &recut->kept);
    return segment_writer_append(recut->writer, recut->kept.data, recut->kept.size);
}

static int copy_chunk(struct recut *recut, const struct segment_chunk *chunk)
{
    const struct rewrite *rewrite = recut->rewrite;
    struct cursor records;
    int r;

    if (chunk->info.kind == CHUNK_GAP)
        return is_about_wanted_cpu(recut, chunk->info.cpu) ? copy_gap(recut, &chunk->info) : 0;
    r = segment_read_records(rewrite->source->segment, chunk, &recut->decoder, &records);
    if (r < 0) {
        struct gap gap = source_damage_gap(rewrite->source, chunk);

        problems_add_damage(rewrite->environment->problems, rewrite->source->name, error_text(r));
        segment_writer_add_gap(recut->writer, &gap);
        return 0;
    }
    rewrite->result->samples_read += chunk->info.samples;
    if (recut->filter)
        records = apply_filter(recut, records);
    return segment_writer_add_records(recut->writer, chunk->info.kind, chunk->info.cpu, records.at,
                                      records.left);
}

static int copy_chunks(struct recut *recut)
{
    const struct segment_index *index = &recut->rewrite->source->segment->index;
    struct progress *progress = recut->rewrite->environment->progress;

    array_for_each (chunk, &index->chunks) {
        int r = copy_chunk(recut, chunk);

        if (r >= 0 && (chunk == array_last(&index->chunks) || chunk[1].round != chunk->round))
            r = segment_writer_end_round(recut->writer);
        if (r < 0)
            return r;
        progress_advance(progress, chunk->size);
        progress_show(progress);
    }
    array_for_each (span, &index->spans)
        segment_writer_add_span(recut->writer, span);
    array_for_each (gap, &index->gaps.list)
        if (is_about_wanted_cpu(recut, gap->cpu))
            segment_writer_add_gap(recut->writer, gap);
    return 0;
}

int rewrite_recut(const struct rewrite *rewrite)
{
    const struct filter *filter = rewrite->options->filter;
    _cleanup_(recut_done) struct recut recut = {.rewrite = rewrite};
    _cleanup_(description_done) struct description description = {0};
    int r;

    description_copy(&description, &rewrite->source->segment->description);
    if (filter && !filter_is_empty(filter)) {
        recut.filter = filter;
        free(description.filter);
        description.filter = filter_describe(filter);
        find_needs(&recut);
    }
    r = rewrite_open_writer(rewrite, &description, &recut.writer);
    if (r >= 0)
        r = copy_chunks(&recut);
    return r < 0 ? r : rewrite_finish(rewrite, recut.writer);
}
