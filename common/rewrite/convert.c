/*
 * Rewrites a recording of perf's as a segment, so that perf delivers the same records in the same
 * order. Rounds stay as they are. Inside one, context goes into chunks ahead of the samples. perf
 * sorts by time, so that changes nothing unless a time is missing or equal: then the samples so far
 * are written first.
 */
#include "rewrite/rewrite_private.h"

#include "base/file.h"
#include "perfdata/stream.h"
#include "perfdata/swap.h"
#include "rewrite/unwind_samples.h"

/* A hardware trace is copied in pieces of this size. */
#define PAYLOAD_PIECE_BYTES MiB

struct transcode {
    const struct rewrite *rewrite;
    const struct source *source;
    struct segment_writer *writer;
    struct stream *stream;
    struct tracer *tracer; /* NULL unless stacks are unwound */

    struct buffer context, samples; /* that wait */
    struct map sample_times;        /* of those */
    uint64_t sample_count, reported_bytes;
};

static void transcode_done(struct transcode *transcode)
{
    segment_writer_freep(&transcode->writer);
    stream_free(transcode->stream);
    if (transcode->tracer) {
        binaries_free(transcode->tracer->binaries);
        tracer_done(transcode->tracer);
        free(transcode->tracer);
    }
    buffer_done(&transcode->context);
    buffer_done(&transcode->samples);
    map_done(&transcode->sample_times);
}

static uint64_t time_of(const struct record_view *view, void *events)
{
    const struct raw_record record = {view->header.type, view->header.misc, view->header.size,
                                      view->bytes};
    struct parsed_context context;
    struct parsed_sample sample;

    if (record.type == PERF_RECORD_SAMPLE)
        return parse_sample_front(events, &record, &sample) < 0 ? 0 : sample.time;
    return record.type >= RECORD_USER_FIRST || parse_context(events, &record, &context) < 0
               ? 0
               : context.time;
}

static int write_waiting(struct transcode *transcode, enum chunk_kind kind, struct buffer *records)
{
    int r =
        segment_writer_add_records(transcode->writer, kind, CPU_ANY, records->data, records->size);

    records->size = 0;
    return r;
}

static int flush(struct transcode *transcode)
{
    struct progress *progress = transcode->rewrite->environment->progress;
    int r = write_waiting(transcode, CHUNK_CONTEXT, &transcode->context);

    map_done(&transcode->sample_times);
    progress_advance(progress, stream_progress(transcode->stream) - transcode->reported_bytes);
    transcode->reported_bytes = stream_progress(transcode->stream);
    progress_show(progress);
    return r < 0 ? r : write_waiting(transcode, CHUNK_SAMPLES, &transcode->samples);
}

static void append_unwound(struct transcode *transcode, const struct raw_record *record,
                           const struct parsed_sample *sample)
{
    const struct source *source = transcode->source;
    struct rewrite_result *result = transcode->rewrite->result;
    uint64_t time = source->is_timed ? sample->time : transcode->sample_count;
    struct validity validity = VALIDITY_ALWAYS;
    const struct image *image = history_image(source->history, sample->pid, time, &validity);
    const struct chain *chain = tracer_trace(transcode->tracer, source, sample, image, time);

    result->truncated += restack_sample(&transcode->samples, record, sample, chain);
    result->unwound += chain->unwound;
}

/* A malformed record is left out: the survey has told of it, and perf would stop at it. */
static int add_sample(struct transcode *transcode, const struct raw_record *record)
{
    struct parsed_sample sample;
    int r = 0;

    transcode->sample_count++;
    if (parse_sample(transcode->source->events, record, &sample) < 0)
        return 0;
    if (transcode->samples.size + record->size > CHUNK_RAW_MAX)
        r = flush(transcode);
    if (transcode->tracer && event_copies_stacks(sample.event))
        append_unwound(transcode, record, &sample);
    else
        buffer_append(&transcode->samples, record->data, record->size);
    map_add_key(&transcode->sample_times, sample.time);
    transcode->rewrite->result->samples_read++;
    return r;
}

static bool may_go_ahead(const struct transcode *transcode, uint64_t time)
{
    return transcode->samples.size == 0 ||
           (transcode->source->is_timed && time != 0 && !map_get(&transcode->sample_times, time) &&
            !map_get(&transcode->sample_times, 0));
}

static int add_context(struct transcode *transcode, const struct raw_record *record)
{
    struct parsed_context context;
    int r = 0;

    if (parse_context(transcode->source->events, record, &context) < 0)
        return 0;
    if (!may_go_ahead(transcode, context.time) ||
        transcode->context.size + record->size > CHUNK_RAW_MAX)
        r = flush(transcode);
    buffer_append(&transcode->context, record->data, record->size);
    if (transcode->tracer && record->type == PERF_RECORD_COMM && context.pid == context.tid)
        restack_append_mark_map(&transcode->context, record, &context);
    return r;
}

static int copy_trace(struct transcode *transcode, const struct raw_record *record)
{
    struct stream_payload payload = stream_payload(transcode->stream);
    _cleanup_free_ uint8_t *piece = xmalloc(PAYLOAD_PIECE_BYTES);
    int r = segment_writer_add_opaque(transcode->writer, record->data, record->size);

    for (uint64_t done = 0, size; r >= 0 && done < payload.size; done += size) {
        size = MIN(payload.size - done, PAYLOAD_PIECE_BYTES);
        r = pread_all(payload.fd, piece, (size_t)size, payload.offset + done);
        if (r >= 0)
            r = segment_writer_add_opaque(transcode->writer, piece, (size_t)size);
    }
    return r;
}

static int add_record(struct transcode *transcode, const struct raw_record *record)
{
    int r;

    if (record->type == PERF_RECORD_SAMPLE)
        return add_sample(transcode, record);
    if (record->type < RECORD_USER_FIRST)
        return add_context(transcode, record);
    /* It says nothing, and an older perf would refuse the file for it. */
    if (record->type == RECORD_FINISHED_INIT)
        return 0;
    r = flush(transcode);
    if (r < 0)
        return r;
    if (record->type == RECORD_FINISHED_ROUND)
        return segment_writer_end_round(transcode->writer);
    if (record->type == RECORD_AUXTRACE)
        return copy_trace(transcode, record);
    return segment_writer_add_records(transcode->writer, CHUNK_CONTEXT, CPU_ANY, record->data,
                                      record->size);
}

static int copy_records(struct transcode *transcode)
{
    struct raw_record record;
    int r;

    while ((r = stream_next(transcode->stream, &record)) != 0) {
        if (r < 0 && r != -EFBIG) {
            /* The survey of an indexed file has not looked at its samples. */
            if (transcode->source->is_indexed)
                problems_add_damage(transcode->rewrite->environment->problems,
                                    transcode->source->name, error_text(r));
            continue;
        }
        if (r < 0 || (r = add_record(transcode, &record)) < 0)
            return r;
    }
    return flush(transcode);
}

static void copy_features(struct transcode *transcode)
{
    const struct recording *recording = transcode->source->recording;
    _cleanup_(buffer_done) struct buffer body = {0};

    for (unsigned bit = 0; bit < FEATURE_WRITABLE_END; bit++) {
        if (recording->features[bit].size == 0 || bit == FEATURE_AUXTRACE ||
            bit == FEATURE_EVENT_DESC || bit == FEATURE_COMPRESSED)
            continue;
        body.size = 0;
        buffer_append(&body, recording->features[bit].data, recording->features[bit].size);
        if (!recording->swapped || swap_feature(bit, body.data, body.size))
            segment_writer_set_feature(transcode->writer, bit, body.data, body.size);
    }
}

static int describe(struct transcode *transcode, struct description *description)
{
    const struct rewrite_options *options = transcode->rewrite->options;
    const struct source *source = transcode->source;
    bool unwinds = false;

    if (source->events->list.count > DESCRIPTION_EVENTS_MAX)
        return fail(-E2BIG, "%s has more than %d events", source->name, DESCRIPTION_EVENTS_MAX);
    array_for_each (item, &source->events->list) {
        const struct event *event = *item;
        struct perf_event_attr attr = event->attr;

        if (options->unwind && event_copies_stacks(event)) {
            restack_attr(&attr);
            unwinds = true;
        }
        description_add_event(description, event->name, &attr, event->ids.items, event->ids.count);
    }
    description->start_ns = source->span.start_ns;
    if (!source->clock_estimated)
        description->anchor = source->span.anchor;
    if (!unwinds)
        return 0;
    if (!source_can_be_unwound(source))
        return fail(
            -EOPNOTSUPP,
            "cannot unwind %s: it is from %s, and only x86-64 is supported; leave out --unwind",
            source->name, source->recording->arch);
    transcode->tracer = xnew(struct tracer);
    transcode->tracer->binaries = binaries_new(options->symbol_dirs);
    return 0;
}

int rewrite_transcode(const struct rewrite *rewrite)
{
    const struct source *source = rewrite->source;
    _cleanup_(transcode_done) struct transcode transcode = {
        .rewrite = rewrite, .source = source, .stream = stream_new(source->recording)};
    _cleanup_(description_done) struct description description = {0};
    struct span span = source->span;
    int r = describe(&transcode, &description);

    if (r >= 0)
        r = rewrite_open_writer(rewrite, &description, &transcode.writer);
    if (r < 0)
        return r;
    span.anchor = description.anchor;
    segment_writer_set_clock(transcode.writer, time_of, (void *)source->events);
    segment_writer_add_span(transcode.writer, &span);
    copy_features(&transcode);
    r = copy_records(&transcode);
    return r < 0 ? r : rewrite_finish(rewrite, transcode.writer);
}
