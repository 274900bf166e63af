#include "input/source.h"

#include "base/text.h"
#include "perfdata/stream.h"
#include "store/catalog.h"
#include "store/late_names.h"

#include <inttypes.h>

/* Losses closer than this are shown as one gap, and so are all after the last that is kept. */
#define GAP_JOIN_NS (100 * NS_PER_MS)
#define GAPS_MAX 1000

/* About 73 years, so that sums of sample times and clock offsets cannot overflow. */
#define SAMPLE_TIME_MAX (INT64_MAX / 4)

#define RINGS_TOLD_APART 1024

#define RECORDS_PER_PROGRESS 4096
/* In attr.sample_regs_user. */
#define AARCH64_SP_AND_PC (3ULL << 31)

#define AUXTRACE_LIMIT                                                                        \
    "its hardware trace (AUXTRACE) is not supported; `perf inject --itrace` turns that into " \
    "samples"

/* Reads the context of a source and, from a file of perf's, its times and losses. */
struct first_pass {
    struct source *source;
    const struct source_environment *environment;
    uint64_t samples, first_ns, last_ns;
    uint64_t first_context_ns, last_context_ns;
    /* perf may tell of one loss in both ways: as it happens, and as a total at the end. */
    uint64_t lost_as_it_happened, lost_in_total;
    struct gaps overflows, throttles;
    struct late_names late;
    uint64_t latest_ns[RINGS_TOLD_APART]; /* of the last sample in each ring */
};

bool event_is_clock(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

uint64_t clock_period_ns(const struct perf_event_attr *attr)
{
    if (!event_is_clock(attr))
        return 0;
    return attr->freq && attr->sample_freq ? NS_PER_SEC / attr->sample_freq : attr->sample_period;
}

static void first_pass_done(struct first_pass *pass)
{
    gaps_done(&pass->overflows);
    gaps_done(&pass->throttles);
    late_names_done(&pass->late);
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
static uint64_t *latest_in_ring(struct first_pass *pass, uint32_t cpu, int32_t tid)
{
    return &pass->latest_ns[(cpu != CPU_UNKNOWN ? cpu : (uint32_t)tid) % RINGS_TOLD_APART];
}

static int read_context(struct first_pass *pass, const struct raw_record *record)
{
    struct source *source = pass->source;
    struct parsed_context context;
    int r = parse_context(source->events, record, &context);

    if (r < 0)
        return r;
    if (record->type == PERF_RECORD_LOST) {
        pass->lost_as_it_happened += context.lost;
        note_gap(&pass->overflows, GAP_RING_OVERFLOW,
                 *latest_in_ring(pass, context.cpu, context.tid), context.time, context.lost);
    } else if (record->type == PERF_RECORD_LOST_SAMPLES) {
        pass->lost_in_total += context.lost;
    } else if (record->type == PERF_RECORD_THROTTLE) {
        note_gap(&pass->throttles, GAP_THROTTLED, 0, context.time, 0);
    }
    if (context.time > 0 && context.time <= SAMPLE_TIME_MAX) {
        pass->first_context_ns = MIN(pass->first_context_ns ?: UINT64_MAX, context.time);
        pass->last_context_ns = MAX(pass->last_context_ns, context.time);
    }
    if (!source->is_timed)
        context.time = pass->samples + 1;
    return process_history_add(source->history, record, &context);
}

static int read_sample(struct first_pass *pass, const struct raw_record *record)
{
    struct parsed_sample sample;
    int r = parse_sample(pass->source->events, record, &sample);

    pass->samples++;
    if (r < 0)
        return r;
    /* Samples that `perf inject` made up may have no time among others that do. */
    if (sample.time > 0 && sample.time <= SAMPLE_TIME_MAX) {
        pass->first_ns = MIN(pass->first_ns, sample.time);
        pass->last_ns = MAX(pass->last_ns, sample.time);
        *latest_in_ring(pass, sample.cpu, sample.tid) = sample.time + 1;
    }
    return 0;
}

static void note_limit(const struct first_pass *pass, const char *what)
{
    problems_add_limit(pass->environment->problems, pass->source->name, what);
}

static int read_record(struct first_pass *pass, const struct raw_record *record)
{
    if (record->type == PERF_RECORD_SAMPLE)
        return read_sample(pass, record);
    if (record->type < RECORD_USER_FIRST)
        return read_context(pass, record);
    if (record->type == RECORD_AUXTRACE)
        note_limit(pass, AUXTRACE_LIMIT);
    else if (record->type == RECORD_STAT_CONFIG)
        note_limit(pass, "its counts from `perf stat record` are not supported");
    else if (record->type > RECORD_KNOWN_LAST)
        note_limit(pass, "it has records of a type from a later perf, which are not supported");
    return 0;
}

/* Only a bomb ends the reading. */
static int note_failure(const struct first_pass *pass, int code)
{
    if (code == -EFBIG)
        return code;
    problems_add_damage(pass->environment->problems, pass->source->name, error_text(code));
    return 0;
}

static int read_stream(struct first_pass *pass)
{
    _cleanup_(stream_freep) struct stream *stream = stream_new(pass->source->recording);
    struct progress *progress = pass->environment->progress;
    uint64_t count = 0, reported = 0;
    struct raw_record record;
    int r;

    while ((r = stream_next(stream, &record)) != 0) {
        if (r > 0 && (r = read_record(pass, &record)) < 0)
            r = stream_locate_failure(stream, r);
        if (r < 0 && note_failure(pass, r) < 0)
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

static int read_records(struct first_pass *pass, struct cursor records)
{
    struct raw_record record;
    int r;

    while ((r = raw_record_next(&records, &record)) > 0) {
        r = read_record(pass, &record);
        if (r < 0)
            break;
    }
    return r;
}

static int read_chunk(struct first_pass *pass, const struct segment_chunk *chunk,
                      struct chunk_decoder *decoder)
{
    struct source *source = pass->source;
    struct cursor records;
    int r = segment_read_records(source->segment, chunk, decoder, &records);

    if (r >= 0 && !source->recording)
        late_names_note_context(&pass->late, records);
    if (r >= 0 && (r = read_records(pass, records)) < 0)
        r = fail_context(r, "at offset %" PRIu64, chunk->offset);
    if (r >= 0)
        return 0;
    process_history_note_loss(source->history, chunk->info.first_ns, chunk->info.last_ns);
    return note_failure(pass, r);
}

static int read_late_names(struct first_pass *pass)
{
    const struct segment *segment = pass->source->segment;
    _cleanup_(buffer_done) struct buffer records = {0};
    int r;

    late_names_fetch(&pass->late, segment, segment->index.chunks.count,
                     segment->summary.span.end_ns, &records);
    r = read_records(pass, cursor_over(records.data, records.size));
    /* They may be more than a small segment is allowed, which is no fault of its own. */
    return r == -EFBIG ? 0 : r;
}

static int read_index(struct first_pass *pass)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    const struct segment *segment = pass->source->segment;
    const struct buffer *preamble = &segment->description.preamble;
    int r = read_records(pass, cursor_over(preamble->data, preamble->size));

    if (r < 0)
        return fail_context(r, "in its preamble");
    array_for_each (chunk, &segment->index.chunks) {
        r = chunk->info.kind == CHUNK_CONTEXT ? read_chunk(pass, chunk, &decoder) : 0;
        if (chunk->info.kind == CHUNK_OPAQUE)
            note_limit(pass, AUXTRACE_LIMIT);
        if (r < 0)
            return r;
    }
    if (segment->summary.span.start_ns < segment->summary.span.end_ns) {
        pass->first_ns = MIN(segment->summary.span.start_ns, SAMPLE_TIME_MAX);
        pass->last_ns = MIN(segment->summary.span.end_ns - 1, SAMPLE_TIME_MAX);
    }
    return read_late_names(pass);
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
static void derive_times(struct first_pass *pass)
{
    struct source *source = pass->source;
    const struct recording *recording = source->recording;

    source->span.start_ns = MIN(pass->first_ns, pass->last_ns);
    source->span.start_ns -= MIN(source->span.start_ns, time_before_first_sample(source));
    source->span.end_ns = pass->last_ns + 1;
    source->clock_estimated = !recording->has_wall_clock || pass->last_ns == 0;
    source->span.anchor.wall_offset_ns = source->clock_estimated
                                             ? recording->modified_ns - (int64_t)source->span.end_ns
                                             : recording->wall_offset_ns;
    /* A file that was cut short has lost its features, but not its description. */
    if (source->clock_estimated && source->segment &&
        source->segment->description.anchor.wall_offset_ns != 0) {
        source->span.anchor = source->segment->description.anchor;
        source->clock_estimated = false;
    }
    source->life = source->span;
    if (pass->first_context_ns) {
        source->life.start_ns =
            MIN(pass->last_ns ? source->span.start_ns : UINT64_MAX, pass->first_context_ns);
        source->life.end_ns = MAX(source->span.end_ns, pass->last_context_ns + 1);
        if (source->clock_estimated)
            source->life.anchor.wall_offset_ns =
                recording->modified_ns - (int64_t)source->life.end_ns;
    }
    keep_gaps(source, &pass->overflows);
    keep_gaps(source, &pass->throttles);
    if (pass->lost_in_total > pass->lost_as_it_happened)
        array_push(&source->gaps.list,
                   (struct gap){.span = source->span,
                                .cause = GAP_DISCARDED,
                                .cpu = CPU_ANY,
                                .lost = pass->lost_in_total - pass->lost_as_it_happened});
}

static int run_first_pass(struct source *source, const struct source_environment *environment)
{
    _cleanup_(first_pass_done) struct first_pass pass = {
        .source = source, .environment = environment, .first_ns = UINT64_MAX};
    int r = source->is_indexed ? read_index(&pass) : read_stream(&pass);

    if (r < 0)
        return r;
    process_history_seal(source->history);
    if (source->recording)
        derive_times(&pass);
    return 0;
}

void source_free(struct source *source)
{
    if (!source)
        return;
    process_history_free(source->history);
    segment_free(source->segment);
    recording_free(source->recording);
    events_done(&source->stored_events);
    labels_done(&source->labels);
    gaps_done(&source->gaps);
    free(source->name);
    free(source);
}

static void set_label(struct source *source, const char *name, const char *value)
{
    if (value && *value)
        labels_set(&source->labels, name, value);
}

static int describe_segment(struct source *source)
{
    const struct description *description = &source->segment->description;
    const struct described_event *described = description->events.items;
    struct build_id boot = build_id_from(description->boot.bytes, sizeof(description->boot.bytes));
    struct event *event;
    int r = events_add(&source->stored_events, &described->attr, &event);

    if (r < 0)
        return r;
    event_set_name(event, described->name ? described->name : "");
    source->events = &source->stored_events;
    source->size = segment_unpacked_size(source->segment);
    source->span = source->segment->summary.span;
    set_label(source, "host", description->hostname);
    set_label(source, "machine_id", description->machine_id);
    set_label(source, "boot_id", build_id_hex(&boot).text);
    set_label(source, "kernel", description->kernel_release);
    labels_set_all(&source->labels, &description->labels);
    return 0;
}

static int describe_recording(struct source *source, int fd, struct problems *problems)
{
    int r = recording_open(fd, &source->recording);

    if (r < 0)
        return r;
    source->events = &source->recording->events;
    source->size = source->recording->size;
    set_label(source, "host", source->recording->hostname);
    set_label(source, "kernel", source->recording->kernel_release);
    if (source->recording->damage)
        problems_add_damage(problems, source->name, source->recording->damage);
    return 0;
}

static bool has_lost_its_footer(const struct segment *segment)
{
    return !segment->has_footer && !text_has_suffix(segment->path, OPEN_SUFFIX);
}

bool source_is_stored(const struct segment *segment)
{
    return segment->summary.session[0] && description_has_stored_form(&segment->description) &&
           !(has_lost_its_footer(segment) && segment->summary.samples == 0);
}

/* Only a segment that is still open, or was when the daemon died, may lack one. */
static void check_footer(const struct source *source, struct problems *problems)
{
    const struct segment *segment = source->segment;
    char why[128];

    if (!has_lost_its_footer(segment))
        return;
    text_format(why, sizeof(why),
                "at offset %" PRIu64 ": the file is cut short, or its index is damaged",
                source->recording ? segment->file_size : segment->data_end);
    problems_add_damage(problems, source->name, why);
}

static int load(struct source *source, int fd, const struct source_environment *environment)
{
    const struct segment *segment = source->segment;
    int r;

    if (segment && source_is_stored(segment))
        r = describe_segment(source);
    else
        r = describe_recording(source, fd, environment->problems);
    if (r < 0)
        return r;
    source->is_timed = events_are_timed(source->events);
    source->is_indexed = segment && source->is_timed && (segment->has_footer || !source->recording);
    if (segment && !(source->recording && source->recording->damage))
        check_footer(source, environment->problems);
    source->history = process_history_new(environment->pool, source->recording, source->size);
    return run_first_pass(source, environment);
}

static int source_new(struct segment *segment, int fd, const char *name,
                      const struct source_environment *environment, struct source **ret)
{
    _cleanup_(source_freep) struct source *source = xnew(struct source);
    int r;

    source->segment = segment;
    source->name = xstrdup(name);
    r = load(source, fd, environment);
    if (r < 0)
        return fail_context(r, "cannot read %s", name);
    *ret = take_ptr(&source);
    return 0;
}

int source_from_segment(struct segment *segment, const char *name,
                        const struct source_environment *environment, struct source **ret)
{
    return source_new(segment, segment->fd, name, environment, ret);
}

int source_open(int fd, const char *name, const struct source_environment *environment,
                struct source **ret)
{
    struct segment *segment = NULL;

    /* Whatever else keeps it from being a segment, it may still be perf.data. */
    if (!recording_is_folder(fd) && segment_open_fd(fd, name, &segment) == -ENEWERFORMAT)
        return -ENEWERFORMAT;
    return source_new(segment, fd, name, environment, ret);
}

struct gap source_damage_gap(const struct source *source, const struct segment_chunk *chunk)
{
    struct gap gap = segment_damage_gap(source->segment, chunk);

    if (source->recording)
        gap.span.anchor = source->span.anchor;
    return gap;
}

enum unwind_arch source_arch(const struct source *source, const struct perf_event_attr *attr)
{
    const char *arch = source->recording ? source->recording->arch : "";

    /* A file that was cut short has lost its ARCH. Its registers and binaries then tell. */
    if (!*arch)
        return (attr->sample_regs_user & AARCH64_SP_AND_PC) == AARCH64_SP_AND_PC
                   ? UNWIND_ARCH_AARCH64
                   : UNWIND_ARCH_X86_64;
    if (streq(arch, "aarch64") || streq(arch, "arm64"))
        return UNWIND_ARCH_AARCH64;
    return streq(arch, "x86_64") ? UNWIND_ARCH_X86_64 : UNWIND_ARCH_OTHER;
}

bool source_can_be_unwound(const struct source *source)
{
    return source_arch(source, &(struct perf_event_attr){0}) != UNWIND_ARCH_OTHER;
}
