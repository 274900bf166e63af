#include "query/scan.h"

#include "base/text.h"
#include "perfdata/stream.h"
#include "query/plan.h"

#include <inttypes.h>
#include <sched.h>

/*
 * Hands out the samples of one file in batches, to any number of workers. The chunks of an indexed
 * file are unpacked by whoever takes them; a stream is unpacked by one worker at a time.
 */
struct batch_reader {
    const struct planned_file *planned;
    const struct source *source;
    struct progress *progress;
    pthread_mutex_t lock;

    size_t next_chunk;
    struct stream *stream;
    uint64_t samples, reported_bytes;
};

/* One worker's. All zeros is ready for use. */
struct batch {
    struct cursor records;
    uint64_t samples_before;           /* only from a stream */
    const struct segment_chunk *chunk; /* NULL from a stream */
    struct chunk_decoder decoder;
    struct buffer copied;
};

/* Large enough to make the lock cheap, and small enough for the CPU's cache. */
#define BATCH_BYTES (256 * KiB)

static void batch_reader_done(struct batch_reader *reader)
{
    stream_free(take_ptr(&reader->stream));
}

static void batch_done(struct batch *batch)
{
    chunk_decoder_done(&batch->decoder);
    buffer_done(&batch->copied);
}

static void report_position(struct batch_reader *reader, uint64_t bytes)
{
    if (bytes <= reader->reported_bytes)
        return;
    progress_advance(reader->progress, bytes - reader->reported_bytes);
    reader->reported_bytes = bytes;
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

static const struct segment_chunk *take_chunk(struct batch_reader *reader)
{
    const struct segment_index *index = &reader->source->segment->index;
    SCOPED_LOCK(&reader->lock);

    while (reader->next_chunk < index->chunks.count) {
        const struct segment_chunk *chunk = &index->chunks.items[reader->next_chunk++];

        if (is_wanted(reader->planned, &chunk->info)) {
            report_position(reader, chunk->offset);
            return chunk;
        }
    }
    report_position(reader, reader->planned->bytes);
    return NULL;
}

static int copy_samples(struct batch_reader *reader, struct batch *batch)
{
    struct raw_record record;
    SCOPED_LOCK(&reader->lock);
    int r;

    if (!reader->stream)
        reader->stream = stream_new(reader->source->recording);
    batch->samples_before = reader->samples;
    batch->copied.size = 0;
    /* The first pass has met the same damage, and told of it. */
    while (batch->copied.size < BATCH_BYTES && (r = stream_next(reader->stream, &record)) != 0) {
        if (r > 0 && record.type == PERF_RECORD_SAMPLE) {
            buffer_append(&batch->copied, record.data, record.size);
            reader->samples++;
        }
    }
    report_position(reader, stream_progress(reader->stream));
    batch->records = cursor_over(batch->copied.data, batch->copied.size);
    return batch->copied.size > 0;
}

/* 1, or 0 at the end. A failure is about one damaged chunk, `batch->chunk`. */
static int batch_reader_next(struct batch_reader *reader, struct batch *batch)
{
    int r;

    batch->chunk = NULL;
    if (!reader->source->is_indexed)
        return copy_samples(reader, batch);
    batch->chunk = take_chunk(reader);
    if (!batch->chunk)
        return 0;
    r = segment_read_records(reader->source->segment, batch->chunk, &batch->decoder,
                             &batch->records);
    return r < 0 ? r : 1;
}

/*
 * The workers share this much memory for their partial profiles, and each hands its own over when
 * its part is full. That takes the builder's lock, so the part is never very small.
 */
#define PARTIAL_PROFILES_BYTES (128 * MiB)
#define PARTIAL_PROFILE_MIN_BYTES (4 * MiB)

/* A thread with less input than this costs more than it saves, unless the user asked for it. */
#define INPUT_BYTES_PER_THREAD (128 * KiB)

/* One file, from when the first worker comes to it until the last has left. */
struct scanned_file {
    pthread_mutex_t lock;
    unsigned workers;
    bool is_finished;
    struct source *opened; /* NULL if the plan owns the source */
    struct event_use *events;
    struct counted_file file;
    struct batch_reader reader;
};

struct scan {
    const struct scan_task *task;
    struct scanned_file *files;
    atomic_size_t next_file;
    struct progress progress;
    size_t partial_max_bytes;

    pthread_mutex_t lock; /* for the task's gaps, and the message */
    atomic_int failure;
    char message[ERROR_TEXT_MAX];
};

struct worker {
    struct scan *scan;
    pthread_t thread;
    bool is_first;
    struct counter *counter;
    struct batch batch;
};

static void note_failure(struct scan *scan, int code)
{
    SCOPED_LOCK(&scan->lock);

    if (scan->failure == 0) {
        text_copy(scan->message, sizeof(scan->message), error_text(code));
        scan->failure = code;
    }
}

static void report_progress(struct scan *scan)
{
    int r = progress_report(&scan->progress);

    if (r < 0)
        note_failure(scan, r);
}

static void note_gap(struct scan *scan, struct gap gap)
{
    SCOPED_LOCK(&scan->lock);
    gaps_add(scan->task->gaps, &gap, &scan->task->plan->window);
}

static void note_damage(struct scan *scan, const struct planned_file *planned,
                        const struct gap *gap)
{
    SCOPED_LOCK(&scan->lock);
    exposure_note_damage(scan->task->counting->exposure, planned, gap);
}

/* CODE is 0 for a file that has expired. */
static void note_lost_file(struct scan *scan, const struct planned_file *planned, int code)
{
    if (code < 0 && scan->task->plan->files.count == 1) {
        note_failure(scan, code);
        return;
    }
    if (code < 0)
        problems_add_damage(scan->task->problems, "a file is left out", error_text(code));
    note_damage(scan, planned, NULL);
    array_for_each (stretch, &planned->stretches)
        note_gap(scan, (struct gap){.span = stretch->span,
                                    .cause = code < 0 ? GAP_DAMAGED : GAP_DELETED,
                                    .cpu = CPU_ANY});
}

static void note_limits(const struct scan_task *task, const struct source *source)
{
    array_for_each (event, &source->events->list)
        if (event_copies_stacks(*event) && !source_can_be_unwound(source))
            problems_add_limit(
                task->problems, source->name,
                "unwinding is supported only for x86-64, so its user stacks are truncated");
}

static bool open_file(struct scan *scan, size_t index)
{
    const struct scan_task *task = scan->task;
    const struct planned_file *planned = &task->plan->files.items[index];
    struct scanned_file *scanned = &scan->files[index];
    struct source_environment environment = {task->counting->pool, task->problems, NULL};
    int r = planned->source ? 1 : plan_open_file(planned, &environment, &scanned->opened);
    const struct source *source = planned->source ? planned->source : scanned->opened;

    if (r <= 0) {
        note_lost_file(scan, planned, r);
        return false;
    }
    note_limits(task, source);
    scanned->events = event_set_add(task->counting->event_set, source, (uint32_t)index);
    scanned->file = (struct counted_file){
        planned, source, scanned->events, host_labels_pool(environment.pool, &source->labels),
        pool_text(environment.pool, source->segment ? source->segment->summary.session : "")};
    scanned->reader = (struct batch_reader){.planned = planned,
                                            .source = source,
                                            .progress = &scan->progress,
                                            .lock = PTHREAD_MUTEX_INITIALIZER};
    return true;
}

static bool enter_file(struct scan *scan, size_t index)
{
    struct scanned_file *scanned = &scan->files[index];
    SCOPED_LOCK(&scanned->lock);

    if (!scanned->is_finished && scanned->workers == 0 && !open_file(scan, index))
        scanned->is_finished = true;
    scanned->workers += !scanned->is_finished;
    return !scanned->is_finished;
}

/* A worker leaves only when nothing is left to take. */
static void leave_file(struct scanned_file *scanned)
{
    SCOPED_LOCK(&scanned->lock);

    scanned->is_finished = true;
    if (--scanned->workers > 0)
        return;
    batch_reader_done(&scanned->reader);
    free(take_ptr(&scanned->events));
    source_free(take_ptr(&scanned->opened));
}

static void hand_over(struct worker *worker)
{
    struct builder *builder = worker->scan->task->builder;
    struct partial_profile *partial = counter_partial_profile(worker->counter);
    int r;

    builder_name_places(builder, partial, true);
    partial_profile_count_waiting(partial);
    r = builder_absorb(builder, partial);
    if (r < 0)
        note_failure(worker->scan, r);
    counter_clear_partial_profile(worker->counter);
}

static void count_batch(struct worker *worker, const struct source *source)
{
    const struct scan_task *task = worker->scan->task;
    const struct batch *batch = &worker->batch;
    struct partial_profile *partial = counter_partial_profile(worker->counter);
    int r = counter_count(worker->counter, batch->records, batch->samples_before);

    /* In a stream, the first pass has told of it. */
    if (r < 0 && batch->chunk) {
        r = fail_context(r, "at offset %" PRIu64, batch->chunk->offset);
        problems_add_damage(task->problems, source->name, error_text(r));
    }
    if (builder_name_places(task->builder, partial,
                            partial_profile_waiting_bytes(partial) >=
                                worker->scan->partial_max_bytes / 2))
        partial_profile_count_waiting(partial);
    if (partial_profile_counted_bytes(partial) >= worker->scan->partial_max_bytes)
        hand_over(worker);
}

static void visit_file(struct worker *worker, size_t index)
{
    struct scan *scan = worker->scan;
    struct scanned_file *scanned = &scan->files[index];
    const struct source *source;
    int r;

    if (scan->failure || !enter_file(scan, index))
        return;
    source = scanned->file.source;
    counter_enter(worker->counter, &scanned->file);
    while (!scan->failure && (r = batch_reader_next(&scanned->reader, &worker->batch)) != 0) {
        if (r > 0) {
            count_batch(worker, source);
        } else {
            struct gap gap = source_damage_gap(source, worker->batch.chunk);

            problems_add_damage(scan->task->problems, source->name, error_text(r));
            note_gap(scan, gap);
            note_damage(scan, scanned->file.planned, &gap);
        }
        if (worker->is_first)
            report_progress(scan);
    }
    counter_leave(worker->counter);
    leave_file(scanned);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct scan *scan = worker->scan;
    size_t count = scan->task->plan->files.count, index;
    SCOPED_LOG_REDIRECT(&scan->task->observer->warnings);

    worker->counter = counter_new(scan->task->counting);
    while ((index = scan->next_file++) < count)
        visit_file(worker, index);
    for (index = 0; index < count; index++)
        visit_file(worker, index);
    if (!scan->failure)
        hand_over(worker);
    counter_free(worker->counter);
    batch_done(&worker->batch);
    return NULL;
}

static size_t choose_threads(const struct scan_task *task, uint64_t input_bytes)
{
    uint64_t threads = task->threads;
    cpu_set_t allowed;

    if (threads == 0) {
        threads = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                      ? (uint64_t)CPU_COUNT(&allowed)
                      : SCAN_THREADS_MAX;
        threads = MIN(threads, input_bytes / INPUT_BYTES_PER_THREAD);
    }
    return (size_t)CLAMP(threads, 1, SCAN_THREADS_MAX);
}

/* The caller is the first worker. Where threads are refused, fewer do the same work. */
static void run_workers(struct scan *scan, size_t count)
{
    _cleanup_free_ struct worker *workers = xcalloc(count, sizeof(*workers));
    size_t started = 1;

    scan->partial_max_bytes = MAX(PARTIAL_PROFILES_BYTES / count, PARTIAL_PROFILE_MIN_BYTES);
    for (size_t i = 0; i < count; i++)
        workers[i] = (struct worker){.scan = scan, .is_first = i == 0};
    while (started < count &&
           thread_start(&workers[started].thread, "query", work, &workers[started]) >= 0)
        started++;
    work(&workers[0]);
    for (size_t i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);
}

int scan_run(const struct scan_task *task)
{
    size_t count = task->plan->files.count;
    _cleanup_free_ struct scanned_file *files = xcalloc(count, sizeof(*files));
    struct scan scan = {.task = task, .files = files, .lock = PTHREAD_MUTEX_INITIALIZER};

    for (size_t i = 0; i < count; i++)
        pthread_mutex_init(&files[i].lock, NULL);
    progress_start(&scan.progress, task->observer, "reading samples", task->plan->bytes);
    report_progress(&scan);
    run_workers(&scan, choose_threads(task, task->plan->bytes));
    progress_done(&scan.progress);
    if (scan.failure)
        return fail(scan.failure, "%s", scan.message);
    for (size_t i = 0; i < count; i++)
        if (files[i].file.host)
            builder_add_host(task->builder, files[i].file.host);
    return 0;
}
