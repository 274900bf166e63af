/*
 * There are two ways. A recording of perf's is converted record by record, and with --unwind a call
 * chain takes the place of each stack copy. What the daemon recorded is copied chunk by chunk,
 * perhaps through a filter.
 */
#include "rewrite/rewrite.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/file.h"
#include "input/chain.h"
#include "input/source.h"
#include "perfdata/runtime_note.h"
#include "perfdata/stream.h"
#include "perfdata/swap.h"
#include "segment/pipe.h"
#include "segment/segment_writer.h"
#include "store/join.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* All is borrowed. */
struct rewrite {
    const struct source *source;
    const struct rewrite_options *options;
    const struct source_environment *environment;
    int output_fd;
    struct rewrite_result *result;
};

static int open_writer(const struct rewrite *rewrite, struct description *description,
                       struct segment_writer **ret)
{
    description->level = rewrite->options->uncompressed ? 0 : rewrite->options->level;
    description->sequence = 0;
    return segment_writer_open(rewrite->output_fd, description, rewrite->options->uncompressed,
                               ret);
}

static int finish_writer(const struct rewrite *rewrite, struct segment_writer *writer)
{
    int r = segment_writer_finish(writer, SEGMENT_EXPORTED);

    rewrite->result->samples = segment_writer_summary(writer).samples;
    rewrite->result->bytes = segment_writer_size(writer);
    return r;
}

#define RECORD_SIZE_MAX (UINT16_MAX / 8 * 8)

/* The count, two markers and the mark. */
#define CHAIN_EXTRA_WORDS 4

/* Of an event that copies stacks. */
static void set_unwound_attr(struct perf_event_attr *attr)
{
    attr->sample_type &= ~(uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
    attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
    attr->sample_regs_user = 0;
    attr->sample_stack_user = 0;
}

static void set_size(struct buffer *out, size_t start)
{
    uint16_t size = (uint16_t)(out->size - start);

    memcpy(out->data + start + offsetof(struct perf_event_header, size), &size, sizeof(size));
}

static bool append_chain(struct buffer *out, const struct chain *chain, size_t room)
{
    size_t count = MIN(chain->count, room), kernel = MIN(chain->kernel_count, count);
    bool truncated = chain->truncated || count < chain->count;
    bool has_user_part = count > kernel || truncated;

    buffer_u64(out, count + (kernel > 0) + has_user_part + truncated);
    if (kernel > 0)
        buffer_u64(out, (uint64_t)PERF_CONTEXT_KERNEL);
    buffer_append(out, chain->addresses, kernel * sizeof(uint64_t));
    if (has_user_part)
        buffer_u64(out, (uint64_t)PERF_CONTEXT_USER);
    buffer_append(out, chain->addresses + kernel, (count - kernel) * sizeof(uint64_t));
    if (truncated)
        buffer_u64(out, TRUNCATED_FRAME);
    return truncated;
}

/* Appends SAMPLE, from RECORD, with CHAIN. True if the stored chain is marked as truncated. */
static bool append_sample_with_chain(struct buffer *out, const struct raw_record *record,
                                     const struct parsed_sample *sample, const struct chain *chain)
{
    size_t between = (size_t)(sample->user_at - sample->chain_end);
    size_t after = (size_t)(record->size - sample->user_end);
    size_t start = out->size, kept = sample->chain_at + between + after;
    size_t words = (RECORD_SIZE_MAX - MIN(kept, RECORD_SIZE_MAX)) / sizeof(uint64_t);
    bool truncated = false;

    buffer_append(out, record->data, sample->chain_at);
    /* The two fields that are gone always leave room for an empty chain. */
    if (words > CHAIN_EXTRA_WORDS)
        truncated = append_chain(out, chain, words - CHAIN_EXTRA_WORDS);
    else
        buffer_u64(out, 0);
    buffer_append(out, record->data + sample->chain_end, between);
    buffer_append(out, record->data + sample->user_end, after);
    set_size(out, start);
    return truncated;
}

/* Appends the map that names the mark for perf, in the process and at the time of a COMM record. */
static void append_truncation_map(struct buffer *out, const struct raw_record *comm,
                                  const struct parsed_context *context)
{
    static const char name[ALIGN_UP(sizeof(TRUNCATED_MAP_NAME), 8)] = TRUNCATED_MAP_NAME;
    const struct perf_event_header header = {.type = PERF_RECORD_MMAP,
                                             .misc = PERF_RECORD_MISC_USER};
    size_t start = out->size, trailer_size = parse_trailer_size(context->event);

    if (trailer_size > comm->size - RECORD_HEAD_SIZE)
        return;
    buffer_append(out, &header, sizeof(header));
    buffer_u32(out, (uint32_t)context->pid);
    buffer_u32(out, (uint32_t)context->tid);
    buffer_u64(out, TRUNCATED_MAP_START);
    buffer_u64(out, TRUNCATED_MAP_LENGTH);
    buffer_u64(out, 0);
    buffer_append(out, name, sizeof(name));
    buffer_append(out, comm->data + comm->size - trailer_size, trailer_size);
    set_size(out, start);
}

/* A hardware trace is copied in pieces of this size. */
#define PAYLOAD_PIECE_BYTES MiB

/*
 * Rewrites a recording of perf's as a segment, so that perf delivers the same records in the same
 * order. Rounds stay as they are. Inside one, context goes into chunks ahead of the samples. perf
 * sorts by time, so that changes nothing unless a time is missing or equal: then the samples so far
 * are written first.
 */
struct convert {
    const struct rewrite *rewrite;
    const struct source *source;
    struct segment_writer *writer;
    struct stream *stream;
    struct chain_reader *chain_reader; /* NULL unless stacks are unwound */

    struct buffer context, samples; /* that wait */
    struct map sample_times;        /* of those */
    uint64_t sample_count, reported_bytes;
};

static void convert_done(struct convert *convert)
{
    segment_writer_freep(&convert->writer);
    stream_free(convert->stream);
    if (convert->chain_reader) {
        unwind_tables_free(convert->chain_reader->unwind_tables);
        chain_reader_done(convert->chain_reader);
        free(convert->chain_reader);
    }
    buffer_done(&convert->context);
    buffer_done(&convert->samples);
    map_done(&convert->sample_times);
}

static uint64_t time_of(const struct raw_record *record, void *events)
{
    struct parsed_context context;
    struct parsed_sample sample;

    if (record->type == PERF_RECORD_SAMPLE)
        return parse_sample_front(events, record, &sample) < 0 ? 0 : sample.time;
    return record->type >= RECORD_USER_FIRST || parse_context(events, record, &context) < 0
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
    const struct chain *chain = chain_read(convert->chain_reader, source, sample, image, time);

    result->truncated += append_sample_with_chain(&convert->samples, record, sample, chain);
    result->unwound += chain->unwound;
}

/* A malformed record is left out: the first pass has told of it, and perf would stop at it. */
static int add_sample(struct convert *convert, const struct raw_record *record)
{
    struct parsed_sample sample;
    int r = 0;

    convert->sample_count++;
    if (parse_sample(convert->source->events, record, &sample) < 0)
        return 0;
    if (convert->samples.size + record->size > CHUNK_RAW_MAX)
        r = flush(convert);
    if (convert->chain_reader && event_copies_stacks(sample.event))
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
    if (convert->chain_reader && record->type == PERF_RECORD_COMM && context.pid == context.tid)
        append_truncation_map(&convert->context, record, &context);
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
            /* The first pass of an indexed file has not looked at its samples. */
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
            set_unwound_attr(&attr);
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
        return fail(-EOPNOTSUPP,
                    "cannot unwind %s: it is from %s, and only x86-64 and aarch64 are supported; "
                    "leave out --unwind",
                    source->name, source->recording->arch);
    convert->chain_reader = xnew(struct chain_reader);
    convert->chain_reader->unwind_tables = unwind_tables_new(options->symbol_dirs);
    return 0;
}

static int convert_recording(const struct rewrite *rewrite)
{
    const struct source *source = rewrite->source;
    _cleanup_(convert_done) struct convert convert = {
        .rewrite = rewrite, .source = source, .stream = stream_new(source->recording)};
    _cleanup_(description_done) struct description description = {0};
    struct span span = source->span;
    int r = describe(&convert, &description);

    if (r >= 0)
        r = open_writer(rewrite, &description, &convert.writer);
    if (r < 0)
        return r;
    span.anchor = description.anchor;
    segment_writer_set_clock(convert.writer, time_of, (void *)source->events);
    segment_writer_add_span(convert.writer, &span);
    copy_features(&convert);
    r = copy_records(&convert);
    return r < 0 ? r : finish_writer(rewrite, convert.writer);
}

/*
 * Rewrites a segment chunk by chunk. With a filter it reads the samples twice: context comes before
 * the samples that need it, and none may be kept that only other samples need.
 */
struct segment_copy {
    const struct rewrite *rewrite;
    const struct filter *filter;         /* or NULL */
    struct map images, threads, cgroups; /* that wanted samples need */
    struct map runtime_functions;        /* likewise */
    struct map pids;                     /* that pass the filter */
    struct chunk_decoder decoder;
    struct buffer kept;
    struct segment_writer *writer;
};

static void segment_copy_done(struct segment_copy *copy)
{
    map_done(&copy->images);
    map_done(&copy->threads);
    map_done(&copy->cgroups);
    map_done(&copy->runtime_functions);
    map_done(&copy->pids);
    chunk_decoder_done(&copy->decoder);
    buffer_done(&copy->kept);
    segment_writer_freep(&copy->writer);
}

static uint64_t thread_key(const struct image *image, int32_t tid)
{
    return (uint64_t)image_number(image) << 32 | (uint32_t)tid;
}

static void need_runtime_functions(struct segment_copy *copy, const struct parsed_sample *sample,
                                   const struct image *image)
{
    for (size_t i = 0; i < sample->chain.count; i++) {
        uint64_t frame = words_at(sample->chain, i);

        if (is_runtime_frame(frame))
            map_add_key(&copy->runtime_functions,
                        process_history_runtime_key(image, frame, sample->time));
    }
}

/* Also notes what a wanted sample needs. */
static bool want_sample(struct segment_copy *copy, const struct raw_record *record)
{
    const struct source *source = copy->rewrite->source;
    struct parsed_sample sample;
    const struct wait_choice *waits = copy->rewrite->options->waits;
    struct sample_task task;
    struct wait wait;

    if (parse_sample(source->events, record, &sample) < 0 ||
        !filter_allows_cpu(copy->filter, sample.cpu))
        return false;
    task = process_history_task(source->history, &sample, sample.time);
    if (!filter_allows_sample(&task, &sample, copy->filter))
        return false;
    map_add_key(&copy->pids, (uint32_t)sample.pid);
    if (waits && !(wait_decode(record, &wait) && wait_choice_allows(waits, &wait)))
        return false;
    map_add_key(&copy->cgroups, sample.cgroup);
    if (task.image) {
        map_add_key(&copy->images, image_number(task.image));
        map_add_key(&copy->threads, thread_key(task.image, sample.pid));
        map_add_key(&copy->threads, thread_key(task.image, sample.tid));
        need_runtime_functions(copy, &sample, task.image);
    }
    return true;
}

static bool want_context(const struct segment_copy *copy, const struct raw_record *record)
{
    const struct source *source = copy->rewrite->source;
    struct validity validity = VALIDITY_ALWAYS;
    struct parsed_context context;
    const struct image *image;

    if (parse_context(source->events, record, &context) < 0)
        return false;
    if (record->type == PERF_RECORD_CGROUP)
        return map_get(&copy->cgroups, context.cgroup);
    if (record->type == PERF_RECORD_KSYMBOL && context.ksymbol.type == NOTE_POD)
        return map_get(&copy->cgroups, context.ksymbol.address);
    if (record->type == PERF_RECORD_KSYMBOL && context.ksymbol.type == NOTE_RUNTIME_FUNCTION)
        return map_get(&copy->runtime_functions,
                       runtime_function_key(context.ksymbol.length, context.ksymbol.address));
    if (context.pid == TASK_UNKNOWN ||
        (record->type == PERF_RECORD_KSYMBOL && context.ksymbol.type != NOTE_JIT_SYMBOL &&
         context.ksymbol.type != NOTE_LATE && context.ksymbol.type != NOTE_WAIT_END &&
         context.ksymbol.type != NOTE_RUNTIME_REFUSAL))
        return true; /* the kernel's */
    image = process_history_image(source->history, context.pid, context.time, &validity);
    if (!image)
        return false;
    if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_COMM)
        return map_get(&copy->threads, thread_key(image, context.tid));
    return map_get(&copy->images, image_number(image));
}

/* A filtered file tells nothing of other processes, not even that they ended a wait. */
static void hide_other_waker(const struct segment_copy *copy, struct waker *waker)
{
    const struct filter *filter = copy->filter;
    int32_t pid = (int32_t)waker->pid;

    if (!waker->pid || map_get(&copy->pids, waker->pid) ||
        (!filter_needs_cgroups(filter) && filter_allows_task(filter, pid, pid, waker->comm)))
        return;
    *waker = (struct waker){PID_NONE, "[other]"};
}

static void keep_record(struct segment_copy *copy, const struct raw_record *record)
{
    bool has_waits = copy->rewrite->source->segment->summary.stream == STREAM_WAITS;
    struct wait_end end;
    struct wait wait;

    if (has_waits && wait_end_decode(record, &end)) {
        hide_other_waker(copy, &end.waker);
        wait_end_append(&copy->kept, &end, raw_record_time(record));
        return;
    }
    buffer_append(&copy->kept, record->data, record->size);
    if (has_waits && wait_decode(record, &wait)) {
        hide_other_waker(copy, &wait.waker);
        wait_encode(&wait, copy->kept.data + copy->kept.size - record->size);
    }
}

static struct cursor apply_filter(struct segment_copy *copy, struct cursor records)
{
    struct raw_record record;

    copy->kept.size = 0;
    while (raw_record_next(&records, &record) > 0)
        if (record.type == PERF_RECORD_SAMPLE ? want_sample(copy, &record)
                                              : want_context(copy, &record))
            keep_record(copy, &record);
    return cursor_over(copy->kept.data, copy->kept.size);
}

static void find_needs(struct segment_copy *copy)
{
    const struct segment *segment = copy->rewrite->source->segment;
    struct cursor records;

    array_for_each (chunk, &segment->index.chunks)
        if (chunk->info.kind == CHUNK_SAMPLES &&
            segment_read_records(segment, chunk, &copy->decoder, &records) >= 0)
            apply_filter(copy, records);
}

static bool is_about_wanted_cpu(const struct segment_copy *copy, uint32_t cpu)
{
    return !copy->filter || cpu == CPU_ANY || filter_allows_cpu(copy->filter, cpu);
}

static int copy_gap(struct segment_copy *copy, const struct chunk_info *info)
{
    copy->kept.size = 0;
    chunk_encode_gap(info->cause, info->cpu, info->first_ns, info->last_ns, info->lost,
                     &copy->kept);
    return segment_writer_append(copy->writer, copy->kept.data, copy->kept.size);
}

static int copy_chunk(struct segment_copy *copy, const struct segment_chunk *chunk)
{
    const struct rewrite *rewrite = copy->rewrite;
    struct cursor records;
    int r;

    if (chunk->info.kind == CHUNK_GAP)
        return is_about_wanted_cpu(copy, chunk->info.cpu) ? copy_gap(copy, &chunk->info) : 0;
    r = segment_read_records(rewrite->source->segment, chunk, &copy->decoder, &records);
    if (r < 0) {
        struct gap gap = source_damage_gap(rewrite->source, chunk);

        problems_add_damage(rewrite->environment->problems, rewrite->source->name, error_text(r));
        segment_writer_add_gap(copy->writer, &gap);
        return 0;
    }
    rewrite->result->samples_read += chunk->info.samples;
    if (copy->filter)
        records = apply_filter(copy, records);
    return segment_writer_add_records(copy->writer, chunk->info.kind, chunk->info.cpu, records.at,
                                      records.left);
}

static int copy_chunks(struct segment_copy *copy)
{
    const struct segment_index *index = &copy->rewrite->source->segment->index;
    struct progress *progress = copy->rewrite->environment->progress;

    array_for_each (chunk, &index->chunks) {
        int r = copy_chunk(copy, chunk);

        if (r >= 0 && (chunk == array_last(&index->chunks) || chunk[1].round != chunk->round))
            r = segment_writer_end_round(copy->writer);
        progress_advance(progress, chunk->size);
        if (r >= 0)
            r = progress_report(progress);
        if (r < 0)
            return r;
    }
    array_for_each (span, &index->spans)
        segment_writer_add_span(copy->writer, span);
    array_for_each (gap, &index->gaps.list)
        if (is_about_wanted_cpu(copy, gap->cpu))
            segment_writer_add_gap(copy->writer, gap);
    return 0;
}

static char *describe_filter(const struct filter *filter, const struct wait_choice *waits)
{
    _cleanup_free_ char *tasks = filter_describe(filter);
    _cleanup_free_ char *kinds = waits ? wait_choice_describe(waits) : NULL;

    return kinds ? xasprintf("%s%s%s", kinds, *tasks ? " " : "", tasks) : take_ptr(&tasks);
}

static int copy_segment(const struct rewrite *rewrite)
{
    static const struct filter no_filter;
    const struct filter *filter = rewrite->options->filter ?: &no_filter;
    _cleanup_(segment_copy_done) struct segment_copy copy = {.rewrite = rewrite};
    _cleanup_(description_done) struct description description = {0};
    int r;

    description_copy(&description, &rewrite->source->segment->description);
    if (!filter_is_empty(filter) || rewrite->options->waits) {
        copy.filter = filter;
        free(description.filter);
        description.filter = describe_filter(filter, rewrite->options->waits);
        find_needs(&copy);
        rewrite->result->has_match = copy.pids.count > 0;
    }
    r = open_writer(rewrite, &description, &copy.writer);
    if (r >= 0)
        r = copy_chunks(&copy);
    return r < 0 ? r : finish_writer(rewrite, copy.writer);
}

/*
 * Leaving a damaged context chunk out would give later samples the names of earlier programs. A
 * join mends that, so its result stands in for the source.
 */
static int repair_context(struct source **source, const struct source_environment *environment)
{
    const struct segment *segment = (*source)->segment;
    _cleanup_close_ int fd = memfd_create("repaired", MFD_CLOEXEC);
    _cleanup_(segment_writer_freep) struct segment_writer *writer = NULL;
    _cleanup_(join_done) struct join join = {0};
    struct window all = window_all();
    struct source *repaired;
    int r = fd < 0 ? fail_errno("cannot make a temporary file")
                   : segment_writer_open(fd, &segment->description, false, &writer);

    join.writer = writer;
    if (r >= 0)
        r = join_segment(&join, segment, &all);
    if (r >= 0)
        r = segment_writer_finish(writer, SEGMENT_EXPORTED);
    if (r >= 0)
        r = source_open(fd, (*source)->name, environment, &repaired);
    if (r < 0)
        return r;
    source_free(*source);
    *source = repaired;
    return 0;
}

/* Without a wall clock, the modification time is all that says when it was recorded. */
static void keep_time(const struct recording *recording, int fd)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     timespec_from_ns((uint64_t)recording->modified_ns)};

    (void)futimens(fd, times);
}

static int write_output(const struct rewrite *rewrite)
{
    const struct source *source = rewrite->source;
    const struct problems *problems = rewrite->environment->problems;
    const struct filter *filter = rewrite->options->filter;
    int r;

    if (source->recording && filter && !filter_is_empty(filter))
        return fail(-EOPNOTSUPP, "cannot filter %s: perfcomp did not record it", source->name);
    progress_done(rewrite->environment->progress);
    progress_start(rewrite->environment->progress, &rewrite->options->observer, "writing",
                   source->size);
    r = source->recording ? convert_recording(rewrite) : copy_segment(rewrite);
    if (r < 0)
        return r;
    if (source->clock_estimated)
        keep_time(source->recording, rewrite->output_fd);
    rewrite->result->damaged = problems->damaged;
    return rewrite->result->samples_read == 0 && problems->damaged > 0 ? problems_fail(problems)
                                                                       : 0;
}

int rewrite_recording(int input_fd, const char *name, int output_fd,
                      const struct rewrite_options *options, struct rewrite_result *ret)
{
    SCOPED_LOG_REDIRECT(&options->observer.warnings);
    _cleanup_(pool_done) struct pool pool = {.lock = PTHREAD_MUTEX_INITIALIZER};
    _cleanup_(problems_done) struct problems problems = {.lock = PTHREAD_MUTEX_INITIALIZER};
    _cleanup_(progress_done) struct progress progress = {0};
    const struct source_environment environment = {&pool, &problems, &progress};
    _cleanup_(source_freep) struct source *source = NULL;
    struct stat status;
    int r;

    *ret = (struct rewrite_result){0};
    progress_start(&progress, &options->observer, "reading processes",
                   fstat(input_fd, &status) == 0 ? (uint64_t)status.st_size : 0);
    r = source_open(input_fd, name, &environment, &source);
    if (r >= 0 && !source->recording && problems.damaged > 0)
        r = repair_context(&source, &(struct source_environment){&pool, &problems, NULL});
    if (r >= 0)
        r = write_output(&(struct rewrite){source, options, &environment, output_fd, ret});
    if (r >= 0)
        problems_warn(&problems);
    return r;
}

#define COPY_BLOCK_BYTES (256 * KiB)

static int copy_bytes(int fd, int to_fd)
{
    _cleanup_free_ uint8_t *block = xmalloc(COPY_BLOCK_BYTES);

    for (off_t offset = 0;;) {
        ssize_t size = pread(fd, block, COPY_BLOCK_BYTES, offset);
        int r;

        if (size <= 0)
            return size < 0 ? fail_errno("cannot read a scratch file") : 0;
        r = write_all(to_fd, block, (size_t)size);
        if (r < 0)
            return fail_context(r, "cannot write the output");
        offset += size;
    }
}

int rewrite_copy_out(int fd, int to_fd)
{
    return pipe_form_is_needed(to_fd) ? pipe_form_write(fd, to_fd) : copy_bytes(fd, to_fd);
}
