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

struct convert {
    const struct rewrite *rewrite;
    const struct source *source;
    struct segment_writer *writer;
    struct stream *stream;
    struct tracer *tracer; /* NULL unless stacks are unwound */

    struct buffer context, samples; /* that wait */
    struct map sample_times;        /* of those */
    uint64_t sample_count, reported_bytes;
};

static void convert_done(struct convert *convert)
{
    segment_writer_freep(&convert->writer);
    stream_free(convert->stream);
    if (convert->tracer) {
        binaries_free(convert->tracer->binaries);
        tracer_done(convert->tracer);
        free(convert->tracer);
    }
    buffer_done(&convert->context);
    buffer_done(&convert->samples);
    map_done(&convert->sample_times);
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

static int write_waiting(struct convert *convert, enum chunk_kind kind, struct buffer *records)
{
    int r =
        segment_writer_add_records(convert->writer, kind, CPU_ANY, records->data, records->size);

    records->size = 0;
    return r;
}

static int flush(struct convert *convert)
{
    struct progress *progress = convert->rewrite->environment->progress;
    int r = write_waiting(convert, CHUNK_CONTEXT, &convert->context);

    map_done(&convert->sample_times);
    progress_advance(progress, stream_progress(convert->stream) - convert->reported_bytes);
    convert->reported_bytes = stream_progress(convert->stream);
    if (r >= 0)
        r = progress_report(progress);
    return r < 0 ? r : write_waiting(convert, CHUNK_SAMPLES, &convert->samples);
}

static void append_unwound(struct convert *convert, const struct raw_record *record,
                           const struct parsed_sample *sample)
{
    const struct source *source = convert->source;
    struct rewrite_result *result = convert->rewrite->result;
    uint64_t time = source->is_timed ? sample->time : convert->sample_count;
    struct validity validity = VALIDITY_ALWAYS;
    const struct image *image =
        process_history_image(source->history, sample->pid, time, &validity);
    const struct chain *chain = tracer_trace(convert->tracer, source, sample, image, time);

    result->truncated += unwind_samples_sample(&convert->samples, record, sample, chain);
    result->unwound += chain->unwound;
}

/* A malformed record is left out: the survey has told of it, and perf would stop at it. */
static int add_sample(struct convert *convert, const struct raw_record *record)
{
    struct parsed_sample sample;
    int r = 0;

    convert->sample_count++;
    if (parse_sample(convert->source->events, record, &sample) < 0)
        return 0;
    if (convert->samples.size + record->size > CHUNK_RAW_MAX)
        r = flush(convert);
    if (convert->tracer && event_copies_stacks(sample.event))
        append_unwound(convert, record, &sample);
    else
        buffer_append(&convert->samples, record->data, record->size);
    map_add_key(&convert->sample_times, sample.time);
    convert->rewrite->result->samples_read++;
    return r;
}

static bool may_go_ahead(const struct convert *convert, uint64_t time)
{
    return convert->samples.size == 0 ||
           (convert->source->is_timed && time != 0 && !map_get(&convert->sample_times, time) &&
            !map_get(&convert->sample_times, 0));
}

static int add_context(struct convert *convert, const struct raw_record *record)
{
    struct parsed_context context;
    int r = 0;

    if (parse_context(convert->source->events, record, &context) < 0)
        return 0;
    if (!may_go_ahead(convert, context.time) ||
        convert->context.size + record->size > CHUNK_RAW_MAX)
        r = flush(convert);
    buffer_append(&convert->context, record->data, record->size);
    if (convert->tracer && record->type == PERF_RECORD_COMM && context.pid == context.tid)
        unwind_samples_append_mark_map(&convert->context, record, &context);
    return r;
}

static int copy_trace(struct convert *convert, const struct raw_record *record)
{
    struct stream_payload payload = stream_payload(convert->stream);
    _cleanup_free_ uint8_t *piece = xmalloc(PAYLOAD_PIECE_BYTES);
    int r = segment_writer_add_opaque(convert->writer, record->data, record->size);

    for (uint64_t done = 0, size; r >= 0 && done < payload.size; done += size) {
        size = MIN(payload.size - done, PAYLOAD_PIECE_BYTES);
        r = pread_all(payload.fd, piece, (size_t)size, payload.offset + done);
        if (r >= 0)
            r = segment_writer_add_opaque(convert->writer, piece, (size_t)size);
    }
    return r;
}

static int add_record(struct convert *convert, const struct raw_record *record)
{
    int r;

    if (record->type == PERF_RECORD_SAMPLE)
        return add_sample(convert, record);
    if (record->type < RECORD_USER_FIRST)
        return add_context(convert, record);
    /* It says nothing, and an older perf would refuse the file for it. */
    if (record->type == RECORD_FINISHED_INIT)
        return 0;
    r = flush(convert);
    if (r < 0)
        return r;
    if (record->type == RECORD_FINISHED_ROUND)
        return segment_writer_end_round(convert->writer);
    if (record->type == RECORD_AUXTRACE)
        return copy_trace(convert, record);
    return segment_writer_add_records(convert->writer, CHUNK_CONTEXT, CPU_ANY, record->data,
                                      record->size);
}

static int copy_records(struct convert *convert)
{
    struct raw_record record;
    int r;

    while ((r = stream_next(convert->stream, &record)) != 0) {
        if (r < 0 && r != -EFBIG) {
            /* The survey of an indexed file has not looked at its samples. */
            if (convert->source->is_indexed)
                problems_add_damage(convert->rewrite->environment->problems, convert->source->name,
                                    error_text(r));
            continue;
        }
        if (r < 0 || (r = add_record(convert, &record)) < 0)
            return r;
    }
    return flush(convert);
}

static void copy_features(struct convert *convert)
{
    const struct recording *recording = convert->source->recording;
    _cleanup_(buffer_done) struct buffer body = {0};

    for (unsigned bit = 0; bit < FEATURE_WRITABLE_END; bit++) {
        if (recording->features[bit].size == 0 || bit == FEATURE_AUXTRACE ||
            bit == FEATURE_EVENT_DESC || bit == FEATURE_COMPRESSED)
            continue;
        body.size = 0;
        buffer_append(&body, recording->features[bit].data, recording->features[bit].size);
        if (!recording->swapped || swap_feature(bit, body.data, body.size))
            segment_writer_set_feature(convert->writer, bit, body.data, body.size);
    }
}

static int describe(struct convert *convert, struct description *description)
{
    const struct rewrite_options *options = convert->rewrite->options;
    const struct source *source = convert->source;
    bool unwinds = false;

    if (source->events->list.count > DESCRIPTION_EVENTS_MAX)
        return fail(-E2BIG, "%s has more than %d events", source->name, DESCRIPTION_EVENTS_MAX);
    array_for_each (item, &source->events->list) {
        const struct event *event = *item;
        struct perf_event_attr attr = event->attr;

        if (options->unwind && event_copies_stacks(event)) {
            unwind_samples_attr(&attr);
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
    convert->tracer = xnew(struct tracer);
    convert->tracer->binaries = binaries_new(options->symbol_dirs);
    return 0;
}

int rewrite_convert(const struct rewrite *rewrite)
{
    const struct source *source = rewrite->source;
    _cleanup_(convert_done) struct convert convert = {
        .rewrite = rewrite, .source = source, .stream = stream_new(source->recording)};
    _cleanup_(description_done) struct description description = {0};
    struct span span = source->span;
    int r = describe(&convert, &description);

    if (r >= 0)
        r = rewrite_open_writer(rewrite, &description, &convert.writer);
    if (r < 0)
        return r;
    span.anchor = description.anchor;
    segment_writer_set_clock(convert.writer, time_of, (void *)source->events);
    segment_writer_add_span(convert.writer, &span);
    copy_features(&convert);
    r = copy_records(&convert);
    return r < 0 ? r : rewrite_finish(rewrite, convert.writer);
}
