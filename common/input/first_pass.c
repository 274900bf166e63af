#include "input/first_pass.h"

#include "input/event_set.h"
#include "perfdata/stream.h"
#include "store/late_names.h"

#include <inttypes.h>

/* Losses closer than this are shown as one gap, and so are all after the last that is kept. */
#define GAP_JOIN_NS (100 * NS_PER_MS)
#define GAPS_MAX 1000

/* About 73 years, so that sums of sample times and clock offsets cannot overflow. */
#define SAMPLE_TIME_MAX (INT64_MAX / 4)

#define RINGS_TOLD_APART 1024

#define RECORDS_PER_PROGRESS 4096

#define AUXTRACE_LIMIT                                                                        \
    "its hardware trace (AUXTRACE) is not supported; `perf inject --itrace` turns that into " \
    "samples"

struct survey {
    struct source *source;
    const struct source_environment *environment;
    uint64_t samples, first_ns, last_ns;
    /* perf may tell of one loss in both ways: as it happens, and as a total at the end. */
    uint64_t lost_as_it_happened, lost_in_total;
    struct gaps overflows, throttles;
    struct late_names late;
    uint64_t latest_ns[RINGS_TOLD_APART]; /* of the last sample in each ring */
};

static void survey_done(struct survey *survey)
{
    gaps_done(&survey->overflows);
    gaps_done(&survey->throttles);
    late_names_done(&survey->late);
}

static void note_gap(struct gaps *gaps, enum gap_cause cause, uint64_t since_ns, uint64_t time_ns,
                     uint64_t lost)
{
    struct gap *last = gaps->list.count > 0 ? array_last(&gaps->list) : NULL;

    time_ns = MIN(time_ns, SAMPLE_TIME_MAX);
    since_ns = since_ns ? MIN(since_ns, time_ns) : time_ns;
    if (last && (since_ns < last->span.end_ns + GAP_JOIN_NS || gaps->list.count == GAPS_MAX)) {
        last->span.start_ns = MIN(last->span.start_ns, since_ns);
        last->span.end_ns = MAX(last->span.end_ns, time_ns + 1);
        last->lost += lost;
        return;
    }
    array_push(&gaps->list, (struct gap){.span = {.start_ns = since_ns, .end_ns = time_ns + 1},
                                         .cause = cause,
                                         .cpu = CPU_ANY,
                                         .lost = lost});
}

/* A ring is a CPU's; where samples do not say which, the thread is the best guess. */
static uint64_t *latest_in_ring(struct survey *survey, uint32_t cpu, int32_t tid)
{
    return &survey->latest_ns[(cpu != CPU_UNKNOWN ? cpu : (uint32_t)tid) % RINGS_TOLD_APART];
}

static int survey_context(struct survey *survey, const struct raw_record *record)
{
    struct source *source = survey->source;
    struct parsed_context context;
    int r = parse_context(source->events, record, &context);

    if (r < 0)
        return r;
    if (record->type == PERF_RECORD_LOST) {
        survey->lost_as_it_happened += context.lost;
        note_gap(&survey->overflows, GAP_RING_OVERFLOW,
                 *latest_in_ring(survey, context.cpu, context.tid), context.time, context.lost);
    } else if (record->type == PERF_RECORD_LOST_SAMPLES) {
        survey->lost_in_total += context.lost;
    } else if (record->type == PERF_RECORD_THROTTLE) {
        note_gap(&survey->throttles, GAP_THROTTLED, 0, context.time, 0);
    }
    if (!source->is_timed)
        context.time = survey->samples + 1;
    return process_history_add(source->history, record, &context);
}

static int survey_sample(struct survey *survey, const struct raw_record *record)
{
    struct parsed_sample sample;
    int r = parse_sample(survey->source->events, record, &sample);

    survey->samples++;
    if (r < 0)
        return r;
    /* Samples that `perf inject` made up may have no time among others that do. */
    if (sample.time > 0 && sample.time <= SAMPLE_TIME_MAX) {
        survey->first_ns = MIN(survey->first_ns, sample.time);
        survey->last_ns = MAX(survey->last_ns, sample.time);
        *latest_in_ring(survey, sample.cpu, sample.tid) = sample.time + 1;
    }
    return 0;
}

static void note_limit(const struct survey *survey, const char *what)
{
    problems_add_limit(survey->environment->problems, survey->source->name, what);
}

static int survey_record(struct survey *survey, const struct raw_record *record)
{
    if (record->type == PERF_RECORD_SAMPLE)
        return survey_sample(survey, record);
    if (record->type < RECORD_USER_FIRST)
        return survey_context(survey, record);
    if (record->type == RECORD_AUXTRACE)
        note_limit(survey, AUXTRACE_LIMIT);
    else if (record->type == RECORD_STAT_CONFIG)
        note_limit(survey, "its counts from `perf stat record` are not supported");
    else if (record->type > RECORD_KNOWN_LAST)
        note_limit(survey, "it has records of a type from a later perf, which are not supported");
    return 0;
}

/* Only a bomb ends the reading. */
static int note_failure(const struct survey *survey, int code)
{
    if (code == -EFBIG)
        return code;
    problems_add_damage(survey->environment->problems, survey->source->name, error_text(code));
    return 0;
}

static int survey_stream(struct survey *survey)
{
    _cleanup_(stream_freep) struct stream *stream = stream_new(survey->source->recording);
    struct progress *progress = survey->environment->progress;
    uint64_t count = 0, reported = 0;
    struct raw_record record;
    int r;

    while ((r = stream_next(stream, &record)) != 0) {
        if (r > 0 && (r = survey_record(survey, &record)) < 0)
            r = stream_locate_failure(stream, r);
        if (r < 0 && note_failure(survey, r) < 0)
            return r;
        if (progress && ++count % RECORDS_PER_PROGRESS == 0) {
            progress_advance(progress, stream_progress(stream) - reported);
            reported = stream_progress(stream);
            r = progress_report(progress);
            if (r < 0)
                return r;
        }
    }
    return 0;
}

static int survey_records(struct survey *survey, struct cursor records)
{
    struct raw_record record;
    int r;

    while ((r = raw_record_next(&records, &record)) > 0) {
        r = survey_record(survey, &record);
        if (r < 0)
            break;
    }
    return r;
}

static int survey_chunk(struct survey *survey, const struct segment_chunk *chunk,
                        struct chunk_decoder *decoder)
{
    struct source *source = survey->source;
    struct cursor records;
    int r = segment_read_records(source->segment, chunk, decoder, &records);

    if (r >= 0 && !source->recording)
        late_names_note_context(&survey->late, records);
    if (r >= 0 && (r = survey_records(survey, records)) < 0)
        r = fail_context(r, "at offset %" PRIu64, chunk->offset);
    if (r >= 0)
        return 0;
    process_history_note_loss(source->history, chunk->info.first_ns, chunk->info.last_ns);
    return note_failure(survey, r);
}

static int survey_late_names(struct survey *survey)
{
    const struct segment *segment = survey->source->segment;
    _cleanup_(buffer_done) struct buffer records = {0};
    int r;

    late_names_fetch(&survey->late, segment, segment->index.chunks.count,
                     segment->summary.span.end_ns, &records);
    r = survey_records(survey, cursor_over(records.data, records.size));
    /* They may be more than a small segment is allowed, which is no fault of its own. */
    return r == -EFBIG ? 0 : r;
}

static int survey_index(struct survey *survey)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    const struct segment *segment = survey->source->segment;
    const struct buffer *preamble = &segment->description.preamble;
    int r = survey_records(survey, cursor_over(preamble->data, preamble->size));

    if (r < 0)
        return fail_context(r, "in its preamble");
    array_for_each (chunk, &segment->index.chunks) {
        r = chunk->info.kind == CHUNK_CONTEXT ? survey_chunk(survey, chunk, &decoder) : 0;
        if (chunk->info.kind == CHUNK_OPAQUE)
            note_limit(survey, AUXTRACE_LIMIT);
        if (r < 0)
            return r;
    }
    if (segment->summary.span.start_ns < segment->summary.span.end_ns) {
        survey->first_ns = MIN(segment->summary.span.start_ns, SAMPLE_TIME_MAX);
        survey->last_ns = MIN(segment->summary.span.end_ns - 1, SAMPLE_TIME_MAX);
    }
    return survey_late_names(survey);
}

static void keep_gaps(struct source *source, const struct gaps *gaps)
{
    array_for_each (gap, &gaps->list) {
        struct gap kept = *gap;

        kept.span = source->span;
        kept.span.start_ns =
            CLAMP(gap->span.start_ns, source->span.start_ns, source->span.end_ns - 1);
        kept.span.end_ns = CLAMP(gap->span.end_ns, kept.span.start_ns + 1, source->span.end_ns);
        array_push(&source->gaps.list, kept);
    }
}

/* A clock's first sample stands for the period before it. An index has counted that in. */
static uint64_t time_before_first_sample(const struct source *source)
{
    const struct events *events = source->events;

    if (source->is_indexed || events->list.count == 0)
        return 0;
    return clock_period_ns(&events->list.items[0]->attr);
}

/* The span and the gaps of a file of perf's, which states neither. */
static void settle_times(struct survey *survey)
{
    struct source *source = survey->source;
    const struct recording *recording = source->recording;

    source->span.start_ns = MIN(survey->first_ns, survey->last_ns);
    source->span.start_ns -= MIN(source->span.start_ns, time_before_first_sample(source));
    source->span.end_ns = survey->last_ns + 1;
    source->clock_estimated = !recording->has_wall_clock || survey->last_ns == 0;
    source->span.anchor.wall_offset_ns = source->clock_estimated
                                             ? recording->modified_ns - (int64_t)source->span.end_ns
                                             : recording->wall_offset_ns;
    /* A cut takes the features, and spares the description. */
    if (source->clock_estimated && source->segment &&
        source->segment->description.anchor.wall_offset_ns != 0) {
        source->span.anchor = source->segment->description.anchor;
        source->clock_estimated = false;
    }
    keep_gaps(source, &survey->overflows);
    keep_gaps(source, &survey->throttles);
    if (survey->lost_in_total > survey->lost_as_it_happened)
        array_push(&source->gaps.list,
                   (struct gap){.span = source->span,
                                .cause = GAP_DISCARDED,
                                .cpu = CPU_ANY,
                                .lost = survey->lost_in_total - survey->lost_as_it_happened});
}

int survey_source(struct source *source, const struct source_environment *environment)
{
    _cleanup_(survey_done) struct survey survey = {
        .source = source, .environment = environment, .first_ns = UINT64_MAX};
    int r = source->is_indexed ? survey_index(&survey) : survey_stream(&survey);

    if (r < 0)
        return r;
    process_history_seal(source->history);
    if (source->recording)
        settle_times(&survey);
    return 0;
}
