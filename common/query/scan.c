#include "query/scan.h"

#include "base/text.h"
#include "perfdata/stream.h"
#include "query/request.h"

#include <inttypes.h>
#include <sched.h>

#define SCAN_THREADS_MAX 256

#define WAKER_DIMENSIONS (PROFILE_BY_WAKER | PROFILE_BY_WAKER_PID)

/* One file, from when the first worker comes to it until the last has left. */
struct scanned_file {
    pthread_mutex_t lock;
    unsigned workers;
    bool is_finished;
    struct source *opened; /* NULL if the plan owns the source */
    struct counted_file counted;

    /* How far its samples have been handed out. */
    size_t next_chunk;
    struct stream *stream;
    uint64_t samples, reported_bytes;
};

struct scan {
    const struct scan_task *task;
    struct scanned_file *files;
    atomic_size_t next_file;
    struct counting counting;
    struct progress progress;

    pthread_mutex_t lock; /* for the profile's coverage, and the message */
    atomic_int failure;
    char message[ERROR_TEXT_MAX];
};

/* Some records of one file. */
struct batch {
    struct cursor records;
    uint64_t samples_before;           /* only from a stream */
    const struct segment_chunk *chunk; /* NULL from a stream */
    struct chunk_decoder decoder;
    struct buffer copied;
};

/* The block of an archive that a worker has taken, with all its chunks. */
struct taken_block {
    const struct segment_chunk *next, *end; /* those of them that are left, among others */
    int result;                             /* of reading it */
    char why[ERROR_TEXT_MAX];
};

struct worker {
    struct scan *scan;
    const struct scan_task *task;
    pthread_t thread;
    bool is_first;
    struct scanned_file *file; /* that it is reading */
    struct batch batch;
    struct taken_block taken;
    struct counter *counter;
};

/* Large enough to make the lock cheap, and small enough for the CPU's cache. */
#define BATCH_BYTES (256 * KiB)

static void report_position(struct worker *worker, uint64_t bytes)
{
    if (bytes <= worker->file->reported_bytes)
        return;
    progress_advance(&worker->scan->progress, bytes - worker->file->reported_bytes);
    worker->file->reported_bytes = bytes;
}

static bool is_wanted(const struct planned_file *planned, const struct chunk_info *info)
{
    if (info->kind != CHUNK_SAMPLES)
        return false;
    /* A wait bears the time of its end, which may be after the window's. */
    array_for_each (stretch, &planned->stretches)
        if ((planned->has_waits || info->first_ns < stretch->accepts.until) &&
            info->last_ns >= stretch->accepts.from)
            return true;
    return false;
}

/* Of an archive, the worker also takes the chunks that follow in the same block. */
static void take_rest_of_block(struct worker *worker, const struct segment_chunk *first)
{
    struct scanned_file *file = worker->file;
    const struct segment_index *index = &file->counted.source->segment->index;

    for (; file->next_chunk < index->chunks.count; file->next_chunk++) {
        const struct segment_chunk *chunk = &index->chunks.items[file->next_chunk];

        if (chunk->info.kind == CHUNK_SAMPLES && chunk->offset != first->offset)
            break;
    }
    worker->taken.next = first + 1;
    worker->taken.end = index->chunks.items + file->next_chunk;
}

static const struct segment_chunk *take_chunk(struct worker *worker)
{
    struct scanned_file *file = worker->file;
    const struct segment_index *index = &file->counted.source->segment->index;
    SCOPED_LOCK(&file->lock);

    while (file->next_chunk < index->chunks.count) {
        const struct segment_chunk *chunk = &index->chunks.items[file->next_chunk++];

        if (is_wanted(file->counted.planned, &chunk->info)) {
            report_position(worker, chunk->offset);
            if (file->counted.source->segment->archive)
                take_rest_of_block(worker, chunk);
            return chunk;
        }
    }
    report_position(worker, file->counted.planned->bytes);
    return NULL;
}

static int copy_samples(struct worker *worker)
{
    struct scanned_file *file = worker->file;
    struct batch *batch = &worker->batch;
    struct raw_record record;
    SCOPED_LOCK(&file->lock);
    int r;

    if (!file->stream)
        file->stream = stream_new(file->counted.source->recording);
    batch->samples_before = file->samples;
    batch->copied.size = 0;
    /* The first pass has met the same damage, and told of it. */
    while (batch->copied.size < BATCH_BYTES && (r = stream_next(file->stream, &record)) != 0) {
        if (r > 0 && record.type == PERF_RECORD_SAMPLE) {
            buffer_append(&batch->copied, record.data, record.size);
            file->samples++;
        }
    }
    report_position(worker, stream_progress(file->stream));
    batch->records = cursor_over(batch->copied.data, batch->copied.size);
    return batch->copied.size > 0;
}

static int next_packed_chunk(struct worker *worker)
{
    struct taken_block *taken = &worker->taken;

    while (taken->next != taken->end &&
           !is_wanted(worker->file->counted.planned, &taken->next->info))
        taken->next++;
    if (taken->next != taken->end) {
        worker->batch.chunk = taken->next++;
    } else {
        counter_flush_block(worker->counter);
        worker->batch.chunk = take_chunk(worker);
        if (!worker->batch.chunk)
            return 0;
        taken->result = counter_begin_block(worker->counter, worker->batch.chunk);
        if (taken->result < 0)
            text_copy(taken->why, sizeof(taken->why), error_text(taken->result));
    }
    return taken->result < 0 ? fail(taken->result, "%s", taken->why) : 1;
}

static bool is_packed(const struct source *source)
{
    return source->segment && source->segment->archive;
}

/*
 * The chunks of an indexed file are unpacked by whoever takes them; a stream is unpacked by one
 * worker at a time. 1, or 0 at the end. A failure is about one damaged chunk, `batch->chunk`.
 */
static int next_batch(struct worker *worker)
{
    const struct scanned_file *file = worker->file;
    struct batch *batch = &worker->batch;
    int r;

    batch->chunk = NULL;
    if (!file->counted.source->is_indexed)
        return copy_samples(worker);
    if (is_packed(file->counted.source))
        return next_packed_chunk(worker);
    batch->chunk = take_chunk(worker);
    if (!batch->chunk)
        return 0;
    r = segment_read_records(file->counted.source->segment, batch->chunk, &batch->decoder,
                             &batch->records);
    return r < 0 ? r : 1;
}

/*
 * The workers share this much memory for their partial profiles, and each hands its own over when
 * its part is full. That takes the builder's lock, so the part is never very small.
 */
#define PARTIAL_PROFILES_BYTES (128 * MiB)
#define FRUGAL_PARTIAL_PROFILES_BYTES (24 * MiB)
#define PARTIAL_PROFILE_MIN_BYTES (4 * MiB)

/* A thread with less input than this costs more than it saves, unless the user asked for it. */
#define INPUT_BYTES_PER_THREAD (128 * KiB)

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
    gaps_add(&scan->task->profile->coverage.gaps, &gap, &scan->task->plan->window);
}

static void note_damage(struct scan *scan, const struct planned_file *planned,
                        const struct gap *gap)
{
    SCOPED_LOCK(&scan->lock);
    exposure_note_damage(scan->task->exposure, planned, gap);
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
            problems_add_limit(task->problems, source->name,
                               "unwinding is supported only for x86-64 and aarch64, so its user "
                               "stacks are truncated");
}

static bool open_file(struct scan *scan, size_t index)
{
    const struct scan_task *task = scan->task;
    const struct planned_file *planned = &task->plan->files.items[index];
    struct scanned_file *scanned = &scan->files[index];
    struct source_environment environment = {task->pool, task->problems, NULL};
    int r = planned->source ? 1 : plan_open_file(planned, &environment, &scanned->opened);
    const struct source *source = planned->source ? planned->source : scanned->opened;

    if (r <= 0) {
        note_lost_file(scan, planned, r);
        return false;
    }
    note_limits(task, source);
    scanned->counted.events = event_set_add(task->event_set, source, (uint32_t)index);
    if (task->dimensions & WAKER_DIMENSIONS && planned->has_waits && source->segment)
        wait_ends_read(&scanned->counted.wait_ends, source->segment, UINT64_MAX);
    scanned->counted.planned = planned;
    scanned->counted.source = source;
    scanned->counted.host = host_labels_pool(task->pool, &source->labels);
    scanned->counted.session =
        pool_text(task->pool, source->segment ? source->segment->summary.session : "");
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
    stream_free(take_ptr(&scanned->stream));
    free(take_ptr(&scanned->counted.events));
    wait_ends_done(&scanned->counted.wait_ends);
    source_free(take_ptr(&scanned->opened));
}

static void count_batch(struct worker *worker, const struct source *source)
{
    const struct batch *batch = &worker->batch;
    int r = batch->chunk && is_packed(source)
                ? counter_add_chunk(worker->counter, batch->chunk)
                : counter_add_records(worker->counter, batch->records, batch->samples_before);

    /* In a stream, the first pass has told of it. */
    if (r < 0 && batch->chunk) {
        r = fail_context(r, "at offset %" PRIu64, batch->chunk->offset);
        problems_add_damage(worker->task->problems, source->name, error_text(r));
    }
    r = counter_catch_up(worker->counter);
    if (r < 0)
        note_failure(worker->scan, r);
}

static void visit_file(struct worker *worker, size_t index)
{
    struct scan *scan = worker->scan;
    struct scanned_file *scanned = &scan->files[index];
    const struct source *source;
    int r;

    if (scan->failure || !enter_file(scan, index))
        return;
    source = scanned->counted.source;
    worker->file = scanned;
    counter_begin_file(worker->counter, &scanned->counted);
    while (!scan->failure && (r = next_batch(worker)) != 0) {
        if (r > 0) {
            count_batch(worker, source);
        } else {
            struct gap gap = source_damage_gap(source, worker->batch.chunk);

            problems_add_damage(scan->task->problems, source->name, error_text(r));
            note_gap(scan, gap);
            note_damage(scan, scanned->counted.planned, &gap);
        }
        if (worker->is_first)
            report_progress(scan);
    }
    counter_end_file(worker->counter);
    leave_file(scanned);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct scan *scan = worker->scan;
    size_t count = scan->task->plan->files.count, index;
    _cleanup_(counter_freep) struct counter *counter = counter_new(&scan->counting);
    SCOPED_LOG_REDIRECT(&scan->task->selection->observer.warnings);
    int r;

    worker->counter = counter;
    while ((index = scan->next_file++) < count)
        visit_file(worker, index);
    for (index = 0; index < count; index++)
        visit_file(worker, index);
    r = scan->failure ? 0 : counter_hand_over(counter);
    if (r < 0)
        note_failure(scan, r);
    chunk_decoder_done(&worker->batch.decoder);
    buffer_done(&worker->batch.copied);

    SCOPED_LOCK(&scan->lock);
    counter_add_to_coverage(counter, &scan->task->profile->coverage);
    return NULL;
}

static size_t choose_threads(const struct scan_task *task)
{
    uint64_t threads = task->selection->jobs;
    cpu_set_t allowed;

    if (threads == 0) {
        threads = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                      ? (uint64_t)CPU_COUNT(&allowed)
                      : SCAN_THREADS_MAX;
        threads = MIN(threads, task->plan->bytes / INPUT_BYTES_PER_THREAD);
    }
    return (size_t)CLAMP(threads, 1, SCAN_THREADS_MAX);
}

/* The caller is the first worker. Where threads are refused, fewer do the same work. */
static void run_workers(struct scan *scan, size_t count)
{
    _cleanup_free_ struct worker *workers = xcalloc(count, sizeof(*workers));
    size_t shared = scan->task->dimensions & PROFILE_MAY_THIN ? FRUGAL_PARTIAL_PROFILES_BYTES
                                                              : PARTIAL_PROFILES_BYTES;
    size_t started = 1;

    scan->counting.partial_max_bytes = MAX(shared / count, PARTIAL_PROFILE_MIN_BYTES);
    for (size_t i = 0; i < count; i++) {
        workers[i].scan = scan;
        workers[i].task = scan->task;
    }
    workers[0].is_first = true;
    while (started < count &&
           thread_start(&workers[started].thread, "query", work, &workers[started]) >= 0)
        started++;
    work(&workers[0]);
    for (size_t i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);
}

static void read_late_ends(struct scan *scan)
{
    const struct plan *plan = scan->task->plan;
    const struct catalog *waits = &plan->inputs.waits;

    for (size_t i = 0; i + 1 < waits->entries.count; i++) {
        const struct catalog_entry *entry = &waits->entries.items[i];

        if (catalog_entry_overlaps(entry, &plan->window))
            wait_ends_read_after(
                &scan->counting.late_ends, waits, i,
                catalog_entry_overlaps(entry + 1, &plan->window) ? 1 : CATALOG_LATER_WAITS);
    }
}

int scan_run(const struct scan_task *task)
{
    size_t count = task->plan->files.count;
    _cleanup_free_ struct scanned_file *files = xcalloc(count, sizeof(*files));
    struct scan scan = {.task = task,
                        .files = files,
                        .counting = {.task = task, .wait_claims.lock = PTHREAD_MUTEX_INITIALIZER},
                        .lock = PTHREAD_MUTEX_INITIALIZER};

    for (size_t i = 0; i < count; i++)
        pthread_mutex_init(&files[i].lock, NULL);
    duplicates_init(&scan.counting.duplicates);
    progress_start(&scan.progress, &task->selection->observer, "reading samples",
                   task->plan->bytes);
    report_progress(&scan);
    if (task->dimensions & WAKER_DIMENSIONS && task->plan->time != TIME_CPU)
        read_late_ends(&scan);
    run_workers(&scan, choose_threads(task));
    wait_ends_done(&scan.counting.late_ends);
    wait_claims_done(&scan.counting.wait_claims);
    progress_done(&scan.progress);
    duplicates_done(&scan.counting.duplicates);
    if (scan.failure)
        return fail(scan.failure, "%s", scan.message);
    for (size_t i = 0; i < count; i++)
        if (files[i].counted.host)
            builder_add_host(task->builder, files[i].counted.host);
    return 0;
}
