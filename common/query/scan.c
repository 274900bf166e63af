#include "query/scan.h"

#include "base/text.h"
#include "query/feed.h"

#include <inttypes.h>
#include <sched.h>

/*
 * The workers share this much memory for their partial profiles, and each hands its own over when
 * its part is full. That takes the builder's lock, so the part is never very small.
 */
#define PARTIAL_PROFILES_BYTES (128 * MiB)
#define PARTIAL_PROFILE_MIN_BYTES (4 * MiB)

/* A thread with less input than this costs more than it saves, unless the user asked for it. */
#define INPUT_BYTES_PER_THREAD (128 * KiB)

/* One file, from when the first worker comes to it until the last has left. */
struct open_file {
    pthread_mutex_t lock;
    unsigned workers;
    bool is_finished;
    struct source *opened; /* NULL if the plan owns the source */
    struct event_use *events;
    struct counted_file file;
    struct feed feed;
};

struct scan {
    const struct scan_task *task;
    struct open_file *open_files;
    atomic_size_t next_open_file;
    struct progress progress;
    size_t partial_profile_max_bytes;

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

static bool open_open_file(struct scan *scan, size_t index)
{
    const struct scan_task *task = scan->task;
    const struct planned_file *planned = &task->plan->files.items[index];
    struct open_file *open_file = &scan->open_files[index];
    struct source_environment environment = {task->counting->pool, task->problems, NULL};
    int r = planned->source ? 1 : plan_open_file(planned, &environment, &open_file->opened);
    const struct source *source = planned->source ? planned->source : open_file->opened;

    if (r <= 0) {
        note_lost_file(scan, planned, r);
        return false;
    }
    note_limits(task, source);
    open_file->events = event_set_add(task->counting->event_set, source, (uint32_t)index);
    open_file->file = (struct counted_file){
        planned, source, open_file->events, host_labels_pool(environment.pool, &source->labels),
        pool_text(environment.pool, source->segment ? source->segment->summary.session : "")};
    open_file->feed = (struct feed){.planned = planned,
                                    .source = source,
                                    .progress = &scan->progress,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    return true;
}

static bool enter_open_file(struct scan *scan, size_t index)
{
    struct open_file *open_file = &scan->open_files[index];
    SCOPED_LOCK(&open_file->lock);

    if (!open_file->is_finished && open_file->workers == 0 && !open_open_file(scan, index))
        open_file->is_finished = true;
    open_file->workers += !open_file->is_finished;
    return !open_file->is_finished;
}

/* A worker leaves only when nothing is left to take. */
static void leave_open_file(struct open_file *open_file)
{
    SCOPED_LOCK(&open_file->lock);

    open_file->is_finished = true;
    if (--open_file->workers > 0)
        return;
    feed_done(&open_file->feed);
    free(take_ptr(&open_file->events));
    source_free(take_ptr(&open_file->opened));
}

static void hand_over(struct worker *worker)
{
    struct builder *builder = worker->scan->task->builder;
    struct partial_profile *partial_profile = counter_partial_profile(worker->counter);
    int r;

    builder_name_places(builder, partial_profile, true);
    partial_profile_settle(partial_profile);
    r = builder_absorb(builder, partial_profile);
    if (r < 0)
        note_failure(worker->scan, r);
    counter_clear_partial_profile(worker->counter);
}

static void count_batch(struct worker *worker, const struct source *source)
{
    const struct scan_task *task = worker->scan->task;
    const struct batch *batch = &worker->batch;
    struct partial_profile *partial_profile = counter_partial_profile(worker->counter);
    int r = counter_count(worker->counter, batch->records, batch->samples_before);

    /* In a stream, the survey has told of it. */
    if (r < 0 && batch->chunk) {
        r = fail_context(r, "at offset %" PRIu64, batch->chunk->offset);
        problems_add_damage(task->problems, source->name, error_text(r));
    }
    if (builder_name_places(task->builder, partial_profile,
                            partial_profile_waiting_bytes(partial_profile) >=
                                worker->scan->partial_profile_max_bytes / 2))
        partial_profile_settle(partial_profile);
    if (partial_profile_counted_bytes(partial_profile) >= worker->scan->partial_profile_max_bytes)
        hand_over(worker);
}

static void visit_open_file(struct worker *worker, size_t index)
{
    struct scan *scan = worker->scan;
    struct open_file *open_file = &scan->open_files[index];
    const struct source *source;
    int r;

    if (scan->failure || !enter_open_file(scan, index))
        return;
    source = open_file->file.source;
    counter_enter(worker->counter, &open_file->file);
    while (!scan->failure && (r = feed_next(&open_file->feed, &worker->batch)) != 0) {
        if (r > 0) {
            count_batch(worker, source);
        } else {
            struct gap gap = source_damage_gap(source, worker->batch.chunk);

            problems_add_damage(scan->task->problems, source->name, error_text(r));
            note_gap(scan, gap);
            note_damage(scan, open_file->file.planned, &gap);
        }
        if (worker->is_first)
            report_progress(scan);
    }
    counter_leave(worker->counter);
    leave_open_file(open_file);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct scan *scan = worker->scan;
    size_t count = scan->task->plan->files.count, index;
    SCOPED_LOG_REDIRECT(&scan->task->observer->warnings);

    worker->counter = counter_new(scan->task->counting);
    while ((index = scan->next_open_file++) < count)
        visit_open_file(worker, index);
    for (index = 0; index < count; index++)
        visit_open_file(worker, index);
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

    scan->partial_profile_max_bytes =
        MAX(PARTIAL_PROFILES_BYTES / count, PARTIAL_PROFILE_MIN_BYTES);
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
    _cleanup_free_ struct open_file *open_files = xcalloc(count, sizeof(*open_files));
    struct scan scan = {.task = task, .open_files = open_files, .lock = PTHREAD_MUTEX_INITIALIZER};

    for (size_t i = 0; i < count; i++)
        pthread_mutex_init(&open_files[i].lock, NULL);
    progress_start(&scan.progress, task->observer, "reading samples", task->plan->bytes);
    report_progress(&scan);
    run_workers(&scan, choose_threads(task, task->plan->bytes));
    progress_done(&scan.progress);
    if (scan.failure)
        return fail(scan.failure, "%s", scan.message);
    for (size_t i = 0; i < count; i++)
        if (open_files[i].file.host)
            builder_add_host(task->builder, open_files[i].file.host);
    return 0;
}
