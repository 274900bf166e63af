#include "query/scan.h"

#include "base/text.h"
#include "perfdata/stream.h"
#include "query/request.h"

#include <inttypes.h>
#include <sched.h>

#define SCAN_THREADS_MAX 256

/*
 * Counting: the inner loop of a query. It parses samples, filters them, finds their frames and adds
 * them to a partial profile. Two direct-mapped caches stand in front of the history. An entry knows
 * the times for which it is right, so neither the order of samples nor a change of maps ever has to
 * flush them.
 */
#define TASK_CACHE_SIZE 1024
#define PLACE_CACHE_SIZE (16 * 1024)

/* In the place cache, for the kernel's addresses and for a process of which nothing is known. */
#define SPACE_KERNEL 1
#define SPACE_NONE 0

struct cached_task {
    int32_t pid, tid;
    uint32_t cpu, context;
    uint64_t cgroup;
    const struct image *image;
    struct validity validity; /* empty in an unused entry */
    bool is_wanted;
};

struct cached_place {
    uint64_t address;
    struct validity validity;
    uint32_t space, place;
};

struct cached_scale {
    struct scale scale;
    uint32_t cpu, bucket;
    bool is_valid;
};

#define DUPLICATES_SHARDS 64

/*
 * Makes a sample that is in several files count once. Only samples from times at which files
 * overlap are shown to it, and each takes about 32 bytes. Any thread.
 */
struct duplicates {
    struct {
        pthread_mutex_t lock;
        struct map owners;
    } shards[DUPLICATES_SHARDS];
};

/* One file, from when the first worker comes to it until the last has left. */
struct scanned_file {
    pthread_mutex_t lock;
    unsigned workers;
    bool is_finished;
    struct source *opened; /* NULL if the plan owns the source */
    const struct planned_file *planned;
    const struct source *source;
    struct event_use *events;
    const struct host_labels *host;
    const char *session; /* pooled; "" for a file of perf's */

    /* How far its samples have been handed out. */
    size_t next_chunk;
    struct stream *stream;
    uint64_t samples, reported_bytes;
};

struct scan {
    const struct scan_task *task;
    struct scanned_file *files;
    atomic_size_t next_file;
    struct duplicates duplicates;
    struct progress progress;
    size_t partial_max_bytes;

    pthread_mutex_t lock; /* for the profile's gaps, and the message */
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

struct worker {
    struct scan *scan;
    const struct scan_task *task;
    pthread_t thread;
    bool is_first;
    struct scanned_file *file; /* that it is reading */
    struct batch batch;
    ARRAY(uint64_t) event_samples;
    struct partial_profile partial;
    struct chain_reader chain_reader;
    struct cached_scale scale;
    struct cached_task task_cache[TASK_CACHE_SIZE];
    struct cached_place place_cache[PLACE_CACHE_SIZE];
};

/* True unless another FILE has claimed the same sample. KIND tells origins and events apart. */
static bool duplicates_claim(struct duplicates *duplicates, const struct parsed_sample *sample,
                             uint64_t kind, const void *file)
{
    uint64_t where = hash_pair(sample->ip, (uint64_t)sample->cpu << 32 | (uint32_t)sample->tid);
    uint64_t key = hash_pair(hash_pair(kind, sample->time), where);
    size_t shard = key % DUPLICATES_SHARDS;
    SCOPED_LOCK(&duplicates->shards[shard].lock);
    const void *owner = map_get(&duplicates->shards[shard].owners, key);

    if (!owner)
        map_put(&duplicates->shards[shard].owners, key, (void *)file);
    return !owner || owner == file;
}

static void clear_caches(struct worker *worker)
{
    memset(worker->task_cache, 0, sizeof(worker->task_cache));
    memset(worker->place_cache, 0, sizeof(worker->place_cache));
}

static uint32_t number_context(struct worker *worker, const struct cached_task *key,
                               const struct sample_task *task)
{
    unsigned wanted = worker->task->dimensions;
    struct sample_context context = {
        .pid = wanted & PROFILE_BY_PID ? key->pid : TASK_UNKNOWN,
        .tid = wanted & PROFILE_BY_TID ? key->tid : TASK_UNKNOWN,
        .cpu = key->cpu,
        .process = wanted & PROFILE_BY_PROCESS_NAME ? task->process : NULL,
        .thread = wanted & PROFILE_BY_THREAD_NAME ? task->thread : NULL,
        .cgroup = wanted & PROFILE_BY_CGROUP ? task->cgroup.path : NULL,
        .pod = wanted & PROFILE_BY_CGROUP ? task->cgroup.pod : NULL,
        .session = wanted & PROFILE_BY_SESSION ? worker->file->session : NULL,
        .host = wanted & PROFILE_BY_HOST ? worker->file->host : NULL,
    };

    return intern_add(&worker->partial.contexts, &context, sizeof(context));
}

static const struct cached_task *find_task(struct worker *worker,
                                           const struct parsed_sample *sample, uint64_t time)
{
    uint32_t cpu = worker->task->dimensions & PROFILE_BY_CPU ? sample->cpu : CPU_UNKNOWN;
    struct cached_task *cached =
        &worker
             ->task_cache[hash_u64((uint64_t)cpu << 32 | (uint32_t)sample->tid) % TASK_CACHE_SIZE];
    struct sample_task task;

    if (cached->tid == sample->tid && cached->pid == sample->pid && cached->cpu == cpu &&
        cached->cgroup == sample->cgroup && validity_has(cached->validity, time))
        return cached;
    task = process_history_task(worker->file->source->history, sample, time);
    *cached = (struct cached_task){
        .pid = sample->pid,
        .tid = sample->tid,
        .cpu = cpu,
        .cgroup = sample->cgroup,
        .image = task.image,
        .validity = task.validity,
        .is_wanted = filter_allows_sample(&task, sample, &worker->task->selection->filter),
    };
    if (cached->is_wanted)
        cached->context = number_context(worker, cached, &task);
    return cached;
}

static void look_up_place(struct worker *worker, const struct image *image, uint64_t time,
                          struct cached_place *cached)
{
    const struct process_history *history = worker->file->source->history;
    struct place place =
        cached->space == SPACE_KERNEL
            ? process_history_find_kernel(history, cached->address, time, &cached->validity)
            : process_history_find_user(history, image, cached->address, time, &cached->validity);

    /* Bad frame pointers lead to any number of addresses, and all of them are "[unknown]". */
    if (place.code->kind == CODE_UNKNOWN && !(worker->task->dimensions & PROFILE_ADDRESSES))
        place.offset = 0;
    cached->place = partial_profile_number_place(&worker->partial, place);
}

static inline uint32_t find_place(struct worker *worker, const struct image *image, uint32_t space,
                                  uint64_t address, uint64_t time)
{
    struct cached_place *cached =
        &worker->place_cache[hash_u64(address ^ (uint64_t)space << 44) % PLACE_CACHE_SIZE];

    if (cached->address != address || cached->space != space ||
        !validity_has(cached->validity, time)) {
        *cached =
            (struct cached_place){.address = address, .validity = VALIDITY_ALWAYS, .space = space};
        look_up_place(worker, image, time, cached);
    }
    return cached->place;
}

static void defer_with_stack(struct worker *worker, const struct parsed_sample *sample,
                             const struct image *image, uint64_t time,
                             struct waiting_sample *waiting)
{
    const struct chain *chain =
        chain_read(&worker->chain_reader, worker->file->source, sample, image, time);
    uint32_t space = image ? SPACE_KERNEL + 1 + image_number(image) : SPACE_NONE;
    uint32_t *places;

    waiting->depth = (uint32_t)chain->count;
    waiting->truncated = chain->truncated;
    places = partial_profile_defer(&worker->partial, waiting);
    for (size_t i = 0; i < chain->count; i++)
        places[i] = find_place(worker, image, i < chain->kernel_count ? SPACE_KERNEL : space,
                               chain->addresses[i], time);
    /* A guest's or a hypervisor's address means nothing in the host's maps. */
    if (sample->mode > PERF_RECORD_MISC_USER)
        places[0] = find_place(worker, NULL, SPACE_NONE, sample->ip, time);
}

static const struct stretch *find_stretch(const struct planned_file *file, uint64_t time_ns)
{
    array_for_each (stretch, &file->stretches)
        if (validity_has(stretch->accepts, time_ns))
            return stretch;
    return NULL;
}

static uint32_t find_bucket(const struct profile *profile, const struct span *span,
                            uint64_t time_ns)
{
    int64_t wall_ns;

    if (profile->step_ns == 0)
        return 0;
    wall_ns = span_wall_ns(span, CLAMP(time_ns, span->start_ns, span->end_ns));
    return (uint32_t)MIN(((uint64_t)wall_ns - (uint64_t)profile->bucket_origin_ns) /
                             profile->step_ns,
                         profile->bucket_count - 1);
}

static bool is_duplicate(const struct worker *worker, const struct parsed_sample *sample,
                         uint32_t event)
{
    const struct planned_file *planned = worker->file->planned;

    return validity_has(planned->shared, sample->time) &&
           !duplicates_claim(&worker->scan->duplicates, sample, planned->origin + event, planned);
}

/* Also counts the sample among those that were kept. */
static const struct scale *find_scale(struct worker *worker, uint32_t cpu, uint32_t bucket)
{
    struct cached_scale *cached = &worker->scale;

    if (!cached->is_valid || cached->cpu != cpu || cached->bucket != bucket)
        *cached = (struct cached_scale){
            exposure_scale(worker->task->exposure, worker->file->planned, cpu, bucket), cpu, bucket,
            true};
    for (size_t i = 0; i < ARRAY_SIZE(cached->scale.kept); i++)
        if (cached->scale.kept[i])
            atomic_fetch_add_explicit(cached->scale.kept[i], 1, memory_order_relaxed);
    return &cached->scale;
}

/* The sample's time decides which way it is rounded, so that periods of 1 are right on average. */
static uint64_t scaled(uint64_t amount, double scale, uint64_t time)
{
    double result;

    if (scale <= 1)
        return amount;
    result = (double)amount * scale + (double)(hash_pair(time, 0) >> 32) * 0x1p-32;
    return result < 0x1p63 ? (uint64_t)result : amount;
}

static void count_sample(struct worker *worker, const struct parsed_sample *sample, uint64_t time)
{
    const struct event_use *event = &worker->file->events[sample->event->index];
    const struct stretch *stretch =
        find_stretch(worker->file->planned, MIN(sample->time, UINT64_MAX - 1));
    uint64_t amount = event->ns_per_sample ?: sample->period;
    struct waiting_sample waiting = {0};
    const struct cached_task *task;
    const struct scale *scale;
    uint32_t bucket;

    if (!stretch || is_duplicate(worker, sample, event->number))
        return;
    worker->event_samples.items[sample->event->index]++;
    bucket = find_bucket(worker->task->profile, &stretch->span, sample->time);
    scale = find_scale(worker, sample->cpu, bucket);
    if (!event->is_wanted || !filter_allows_cpu(&worker->task->selection->filter, sample->cpu))
        return;
    task = find_task(worker, sample, time);
    if (!task->is_wanted)
        return;
    waiting.row = (struct counted_row){
        .key = {.context = task->context, .event = event->number, .bucket = bucket},
        .sums = {1, sample->period, scaled(amount, scale->in_window, time),
                 scaled(amount, scale->in_bucket, time)},
    };
    if (worker->task->dimensions & PROFILE_NO_FRAMES) {
        waiting.truncated = chain_is_marked_truncated(sample);
        partial_profile_defer(&worker->partial, &waiting);
    } else {
        defer_with_stack(worker, sample, task->image, time, &waiting);
    }
}

/* A malformed sample is left out, and gives a failure after the others have been counted. */
static int count_samples(struct worker *worker)
{
    struct cursor records = worker->batch.records;
    uint64_t samples_before = worker->batch.samples_before;
    const struct source *source = worker->file->source;
    struct parsed_sample sample;
    struct raw_record record;
    int r, result = 0;

    while ((r = raw_record_next(&records, &record)) > 0) {
        if (record.type != PERF_RECORD_SAMPLE)
            continue;
        samples_before++;
        r = parse_sample(source->events, &record, &sample);
        if (r < 0)
            result = r;
        else
            count_sample(worker, &sample, source->is_timed ? sample.time : samples_before);
    }
    return r < 0 ? r : result;
}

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
    array_for_each (stretch, &planned->stretches)
        if (info->first_ns < stretch->accepts.until && info->last_ns >= stretch->accepts.from)
            return true;
    return false;
}

static const struct segment_chunk *take_chunk(struct worker *worker)
{
    struct scanned_file *file = worker->file;
    const struct segment_index *index = &file->source->segment->index;
    SCOPED_LOCK(&file->lock);

    while (file->next_chunk < index->chunks.count) {
        const struct segment_chunk *chunk = &index->chunks.items[file->next_chunk++];

        if (is_wanted(file->planned, &chunk->info)) {
            report_position(worker, chunk->offset);
            return chunk;
        }
    }
    report_position(worker, file->planned->bytes);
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
        file->stream = stream_new(file->source->recording);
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
    if (!file->source->is_indexed)
        return copy_samples(worker);
    batch->chunk = take_chunk(worker);
    if (!batch->chunk)
        return 0;
    r = segment_read_records(file->source->segment, batch->chunk, &batch->decoder, &batch->records);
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
            problems_add_limit(
                task->problems, source->name,
                "unwinding is supported only for x86-64, so its user stacks are truncated");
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
    scanned->events = event_set_add(task->event_set, source, (uint32_t)index);
    scanned->planned = planned;
    scanned->source = source;
    scanned->host = host_labels_pool(task->pool, &source->labels);
    scanned->session =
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
    free(take_ptr(&scanned->events));
    source_free(take_ptr(&scanned->opened));
}

static void merge_partial_profile(struct worker *worker)
{
    struct builder *builder = worker->task->builder;
    struct partial_profile *partial = &worker->partial;
    int r;

    builder_name_places(builder, partial, true);
    partial_profile_count_waiting(partial);
    r = builder_absorb(builder, partial);
    if (r < 0)
        note_failure(worker->scan, r);
    partial_profile_done(partial);
    clear_caches(worker);
}

static void count_batch(struct worker *worker, const struct source *source)
{
    const struct scan_task *task = worker->task;
    const struct batch *batch = &worker->batch;
    struct partial_profile *partial = &worker->partial;
    int r = count_samples(worker);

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
        merge_partial_profile(worker);
}

static void visit_file(struct worker *worker, size_t index)
{
    struct scan *scan = worker->scan;
    struct scanned_file *scanned = &scan->files[index];
    const struct source *source;
    int r;

    if (scan->failure || !enter_file(scan, index))
        return;
    source = scanned->source;
    worker->file = scanned;
    worker->scale.is_valid = false;
    worker->event_samples.count = 0;
    for (size_t i = 0; i < source->events->list.count; i++)
        array_push(&worker->event_samples, 0);
    clear_caches(worker);
    while (!scan->failure && (r = next_batch(worker)) != 0) {
        if (r > 0) {
            count_batch(worker, source);
        } else {
            struct gap gap = source_damage_gap(source, worker->batch.chunk);

            problems_add_damage(scan->task->problems, source->name, error_text(r));
            note_gap(scan, gap);
            note_damage(scan, scanned->planned, &gap);
        }
        if (worker->is_first)
            report_progress(scan);
    }
    for (size_t i = 0; i < worker->event_samples.count; i++)
        event_set_count(scan->task->event_set, scanned->events[i].number,
                        worker->event_samples.items[i]);
    leave_file(scanned);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct scan *scan = worker->scan;
    size_t count = scan->task->plan->files.count, index;
    SCOPED_LOG_REDIRECT(&scan->task->selection->observer.warnings);

    worker->chain_reader.unwind_tables = scan->task->unwind_tables;
    while ((index = scan->next_file++) < count)
        visit_file(worker, index);
    for (index = 0; index < count; index++)
        visit_file(worker, index);
    if (!scan->failure)
        merge_partial_profile(worker);
    array_free(&worker->event_samples);
    partial_profile_done(&worker->partial);
    chain_reader_done(&worker->chain_reader);
    chunk_decoder_done(&worker->batch.decoder);
    buffer_done(&worker->batch.copied);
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
    size_t started = 1;

    scan->partial_max_bytes = MAX(PARTIAL_PROFILES_BYTES / count, PARTIAL_PROFILE_MIN_BYTES);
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

int scan_run(const struct scan_task *task)
{
    size_t count = task->plan->files.count;
    _cleanup_free_ struct scanned_file *files = xcalloc(count, sizeof(*files));
    struct scan scan = {.task = task, .files = files, .lock = PTHREAD_MUTEX_INITIALIZER};

    for (size_t i = 0; i < count; i++)
        pthread_mutex_init(&files[i].lock, NULL);
    for (size_t i = 0; i < DUPLICATES_SHARDS; i++)
        pthread_mutex_init(&scan.duplicates.shards[i].lock, NULL);
    progress_start(&scan.progress, &task->selection->observer, "reading samples",
                   task->plan->bytes);
    report_progress(&scan);
    run_workers(&scan, choose_threads(task));
    progress_done(&scan.progress);
    for (size_t i = 0; i < DUPLICATES_SHARDS; i++)
        map_done(&scan.duplicates.shards[i].owners);
    if (scan.failure)
        return fail(scan.failure, "%s", scan.message);
    for (size_t i = 0; i < count; i++)
        if (files[i].host)
            builder_add_host(task->builder, files[i].host);
    return 0;
}
