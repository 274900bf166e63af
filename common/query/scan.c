#include "query/scan.h"

#include "base/text.h"
#include "perfdata/stream.h"
#include "query/packed_samples.h"
#include "query/packed_stacks.h"
#include "query/request.h"
#include "query/wait_claims.h"
#include "store/wait_ends.h"

#include <assert.h>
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
#define SPACE_OF_RETURNS (1U << 31) /* added to a process's, for its return addresses */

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
    struct wait_ends wait_ends;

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
    struct wait_claims wait_claims;
    struct wait_ends late_ends; /* of the waits that went on past a segment */
    struct progress progress;
    size_t partial_max_bytes;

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

/* A packed sample that was counted. For a while, those that are like it count the same. */
struct precedent {
    struct validity times; /* empty in an unused entry */
    uint64_t kind;         /* see packed_stacks_add() */
    uint32_t sample, event_index;
};

/* The block of an archive that a worker has taken, with all its chunks. */
struct taken_block {
    const struct segment_chunk *next, *end; /* those of them that are left, among others */
    int result;                             /* of reading it */
    char why[ERROR_TEXT_MAX];
    struct block block;
    struct packed_stacks *stacks; /* made at first use */
    bool is_counting;             /* the sample below, whose record then lacks its chain */
    uint32_t sample;
    uint64_t kind;                      /* that it was given */
    ARRAY(struct precedent) precedents; /* by thread and space */
    struct packed_samples samples;
    struct buffer whole_record;
};

struct worker {
    struct scan *scan;
    const struct scan_task *task;
    pthread_t thread;
    bool is_first;
    struct scanned_file *file; /* that it is reading */
    struct batch batch;
    struct taken_block taken;
    ARRAY(uint64_t) event_samples;
    struct partial_profile partial;
    struct chain_reader chain_reader;
    struct time_ranges unclaimed;
    uint64_t idle_weight, waits_left_out;
    bool has_untimed_waits;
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
        .waker_pid = TASK_UNKNOWN,
        .wait = wanted & PROFILE_BY_WAIT && worker->task->plan->time == TIME_WALL ? PROFILE_RUNNING
                                                                                  : NULL,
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
    if (!cached->is_wanted)
        return cached;
    cached->context = number_context(worker, cached, &task);
    if (task.image && image_refusal(task.image))
        builder_add_refusal(worker->task->builder, image_refusal(task.image));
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
    if (cached->space & SPACE_OF_RETURNS && place.code->kind == CODE_FILE && !place.code->is_kernel)
        place.offset |= OFFSET_AFTER_CALL;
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

/* The kernel's walk gives return addresses. All other callers lie inside their calls. */
static bool has_return_addresses(const struct source *source, const struct parsed_sample *sample,
                                 const struct chain *chain)
{
    return source->recording && !chain->unwound &&
           !(sample->event->attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK);
}

/* The resolver adds those of native code, but a runtime's are in the chain. */
static void drop_inlined(struct chain *chain)
{
    size_t kept = chain->kernel_count;

    for (size_t i = kept; i < chain->count; i++)
        if (!is_runtime_frame(chain->addresses[i]) ||
            !(chain->addresses[i] & RUNTIME_FRAME_INLINED) || i + 1 == chain->count)
            chain->addresses[kept++] = chain->addresses[i];
    chain->count = kept;
}

static void defer_with_stack(struct worker *worker, const struct parsed_sample *sample,
                             const struct image *image, uint64_t time,
                             struct waiting_sample *waiting)
{
    const struct chain *chain =
        chain_read(&worker->chain_reader, worker->file->source, sample, image, time);
    uint32_t space = image ? SPACE_KERNEL + 1 + image_number(image) : SPACE_NONE;
    uint32_t callers_space =
        space | (has_return_addresses(worker->file->source, sample, chain) ? SPACE_OF_RETURNS : 0);
    uint32_t *places;

    if (process_history_has_runtimes(worker->file->source->history))
        chain_keep_shown(&worker->chain_reader.chain, worker->task->selection->frames);
    if (worker->task->selection->no_inline &&
        process_history_has_runtimes(worker->file->source->history))
        drop_inlined(&worker->chain_reader.chain);
    waiting->depth = (uint32_t)chain->count;
    waiting->truncated = chain->truncated;
    places = partial_profile_defer(&worker->partial, waiting);
    for (size_t i = 0; i < chain->count; i++)
        places[i] = find_place(worker, image,
                               i < chain->kernel_count    ? SPACE_KERNEL
                               : i == chain->kernel_count ? space
                                                          : callers_space,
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

/* In sample time. The last bucket of a span has no end. */
static uint64_t bucket_end(const struct profile *profile, const struct span *span, uint32_t bucket)
{
    int64_t wall_ns =
        bucket + 1 < profile->bucket_count ? bucket_range(profile, bucket).end_ns : INT64_MAX;

    if (wall_ns >= span_wall_end(span) || wall_ns <= span_wall_start(span))
        return UINT64_MAX;
    return span->start_ns + ((uint64_t)wall_ns - (uint64_t)span_wall_start(span));
}

static bool is_duplicate(const struct worker *worker, const struct parsed_sample *sample,
                         uint32_t event)
{
    const struct planned_file *planned = worker->file->planned;

    return validity_has(planned->shared, sample->time) &&
           !duplicates_claim(&worker->scan->duplicates, sample, planned->origin + event, planned);
}

static const struct scale *find_scale(struct worker *worker, uint32_t cpu, uint32_t bucket)
{
    struct cached_scale *cached = &worker->scale;

    if (!cached->is_valid || cached->cpu != cpu || cached->bucket != bucket)
        *cached = (struct cached_scale){
            exposure_scale(worker->task->exposure, worker->file->planned, cpu, bucket), cpu, bucket,
            true};
    return &cached->scale;
}

static void count_as_kept(const struct scale *scale)
{
    for (size_t i = 0; i < ARRAY_SIZE(scale->kept); i++)
        if (scale->kept[i])
            atomic_fetch_add_explicit(scale->kept[i], 1, memory_order_relaxed);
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

static void defer_sample(struct worker *worker, const struct parsed_sample *sample,
                         const struct image *image, uint64_t time, struct waiting_sample *waiting)
{
    if (worker->task->dimensions & PROFILE_NO_FRAMES) {
        waiting->truncated = chain_shows_truncated(sample, worker->task->selection->frames);
        partial_profile_defer(&worker->partial, waiting);
    } else {
        defer_with_stack(worker, sample, image, time, waiting);
    }
}

/* About what a sample stands for. A wait that is twice as long is twice as likely to be kept. */
#define THINNED_WAIT_NS (10 * NS_PER_MS)

/*
 * False for a row that thinning leaves out; the others make up for those. The sample itself
 * decides, so every run keeps the same ones, and a greater thinning keeps some of them.
 */
static bool survives_thinning(const struct worker *worker, const struct parsed_sample *sample,
                              uint64_t time, struct counted_row *row)
{
    uint64_t factor = worker->task->profile->coverage.thinning;
    struct row_sums *sums = &row->sums;

    if (factor > 1 && worker->file->events[sample->event->index].wait_form != WAIT_FORM_NONE)
        for (uint64_t ns = sums->period; factor > 1 && ns > THINNED_WAIT_NS; ns /= 2)
            factor /= 2;
    if (factor <= 1)
        return true;
    if (hash_pair(hash_pair(time, (uint32_t)sample->tid), row->key.bucket) >> 32 & (factor - 1))
        return false;
    *sums = (struct row_sums){factor * sums->samples, factor * sums->period, factor * sums->weight,
                              factor * sums->bucket_weight};
    return true;
}

static void defer_row(struct worker *worker, const struct parsed_sample *sample,
                      const struct image *image, uint64_t time, struct counted_row *row)
{
    struct taken_block *taken = &worker->taken;

    if (!survives_thinning(worker, sample, time, row))
        return;
    if (taken->is_counting)
        taken->kind = packed_stacks_add(taken->stacks, taken->sample, sample->mode, image, row);
    else
        defer_sample(worker, sample, image, time, &(struct waiting_sample){.row = *row});
}

/* Whether samples have the same fate and weight, whatever their exact times and addresses. */
static bool counts_evenly(const struct worker *worker, const struct scale *scale)
{
    struct validity shared = worker->file->planned->shared;

    for (size_t i = 0; i < ARRAY_SIZE(scale->kept); i++)
        if (scale->kept[i])
            return false;
    return scale->in_window <= 1 && scale->in_bucket <= 1 && shared.from >= shared.until &&
           worker->task->profile->coverage.thinning <= 1;
}

/* Returns the time until which a sample that is like it would be given the same row, or 0. */
static uint64_t count_sample(struct worker *worker, const struct parsed_sample *sample,
                             uint64_t time)
{
    const struct event_use *event = &worker->file->events[sample->event->index];
    const struct stretch *stretch =
        find_stretch(worker->file->planned, MIN(sample->time, UINT64_MAX - 1));
    uint64_t amount = event->ns_per_sample ?: sample->period;
    uint64_t period = worker->task->plan->time == TIME_WALL ? amount : sample->period;
    const struct cached_task *task;
    const struct scale *scale;
    uint32_t bucket;

    if (!stretch || is_duplicate(worker, sample, event->number))
        return 0;
    worker->event_samples.items[sample->event->index]++;
    bucket = find_bucket(worker->task->profile, &stretch->span, sample->time);
    scale = find_scale(worker, sample->cpu, bucket);
    count_as_kept(scale);
    if (!event->is_wanted || !filter_allows_cpu(&worker->task->selection->filter, sample->cpu))
        return 0;
    task = find_task(worker, sample, time);
    if (!task->is_wanted)
        return 0;
    defer_row(worker, sample, task->image, time,
              &(struct counted_row){
                  .key = {.context = task->context, .event = event->number, .bucket = bucket},
                  .sums = {1, period, scaled(amount, scale->in_window, time),
                           scaled(amount, scale->in_bucket, time)},
              });
    if (!worker->taken.is_counting || !counts_evenly(worker, scale))
        return 0;
    return MIN(MIN(stretch->span.end_ns, task->validity.until),
               bucket_end(worker->task->profile, &stretch->span, bucket));
}

/* A wait takes time, so unlike a sample it is cut to the window, and shared out among buckets. */

#define WAKER_DIMENSIONS (PROFILE_BY_WAKER | PROFILE_BY_WAKER_PID)

struct wait_sample {
    const struct parsed_sample *sample;
    uint64_t time; /* in the history */
    struct wait wait;
};

static const struct waker *find_waker(const struct worker *worker, const struct wait_sample *wait)
{
    uint32_t tid = (uint32_t)wait->sample->tid;
    const struct waker *waker = NULL;

    if (wait->wait.flags & WAIT_ONGOING)
        waker = wait_ends_find(&worker->file->wait_ends, tid, wait->wait.began_ns)
                    ?: wait_ends_find(&worker->scan->late_ends, tid, wait->wait.began_ns);
    return waker ?: &wait->wait.waker;
}

static uint32_t number_wait_context(struct worker *worker, const struct cached_task *task,
                                    const struct wait_sample *wait)
{
    unsigned wanted = worker->task->dimensions;
    const struct waker *waker = find_waker(worker, wait);
    struct sample_context context;

    memcpy(&context, intern_data(&worker->partial.contexts, task->context), sizeof(context));
    context.is_wait = true;
    if (wanted & PROFILE_BY_WAIT) {
        context.wait = wait_kind_name(wait->wait.kind);
        context.is_idle = (wait->wait.flags & WAIT_IDLE) != 0;
    }
    if (wanted & PROFILE_BY_ESTIMATE)
        context.is_estimate = wait->wait.period_ns > wait->wait.end_ns - wait->wait.start_ns;
    if (wanted & PROFILE_BY_WAKER)
        context.waker = pool_text(worker->task->pool, waker->comm);
    if (wanted & PROFILE_BY_WAKER_PID && waker->pid)
        context.waker_pid = (int32_t)waker->pid;
    return intern_add(&worker->partial.contexts, &context, sizeof(context));
}

/* One long wait may cover any number of buckets, so their rows cannot wait for the batch to end. */
static void count_waiting_if_full(struct worker *worker)
{
    if (partial_profile_waiting_bytes(&worker->partial) < worker->scan->partial_max_bytes)
        return;
    builder_name_places(worker->task->builder, &worker->partial, true);
    partial_profile_count_waiting(&worker->partial);
}

static void count_in_buckets(struct worker *worker, const struct cached_task *task,
                             const struct wait_sample *wait, const struct span *span,
                             struct validity times)
{
    const struct profile *profile = worker->task->profile;
    const struct parsed_sample *sample = wait->sample;
    struct row_key key = {.context = number_wait_context(worker, task, wait),
                          .event = worker->file->events[sample->event->index].number};

    for (uint32_t mark = 0; times.from < times.until; mark = BUCKET_CONTINUED) {
        struct wait part = wait->wait;
        const struct scale *scale;
        uint64_t end_ns;

        key.bucket = find_bucket(profile, span, times.from);
        end_ns = CLAMP(bucket_end(profile, span, key.bucket), times.from + 1, times.until);
        scale = find_scale(worker, sample->cpu, key.bucket);
        wait_clip(&part, times.from, end_ns);
        key.bucket |= mark;
        defer_row(worker, sample, task->image, wait->time,
                  &(struct counted_row){key,
                                        {1, part.period_ns,
                                         scaled(part.period_ns, scale->in_window, end_ns),
                                         scaled(part.period_ns, scale->in_bucket, end_ns)}});
        count_waiting_if_full(worker);
        times.from = end_ns;
    }
}

/* TIMES lie in the wait. */
static void count_wait_part(struct worker *worker, const struct wait_sample *wait,
                            const struct span *span, struct validity times)
{
    const struct selection *selection = worker->task->selection;
    const struct parsed_sample *sample = wait->sample;
    const struct cached_task *task;
    struct wait part = wait->wait;

    worker->event_samples.items[sample->event->index]++;
    if (!worker->file->events[sample->event->index].is_wanted ||
        !filter_allows_cpu(&selection->filter, sample->cpu))
        return;
    task = find_task(worker, sample, wait->time);
    if (!task->is_wanted)
        return;
    if (wait_choice_allows(&selection->waits, &wait->wait)) {
        count_in_buckets(worker, task, wait, span, times);
        return;
    }
    worker->waits_left_out++;
    if (!selection->waits.kinds && wait_clip(&part, times.from, times.until))
        worker->idle_weight +=
            scaled(part.period_ns, find_scale(worker, sample->cpu, 0)->in_window, times.until);
}

static void count_wait_in(struct worker *worker, const struct wait_sample *wait,
                          const struct stretch *stretch)
{
    const struct planned_file *planned = worker->file->planned;
    struct validity times = {MAX(wait->wait.start_ns, stretch->accepts.from),
                             MIN(wait->wait.end_ns, stretch->accepts.until)};
    uint64_t whose = (uint64_t)wait->sample->tid << 8 | wait->wait.kind;

    if (times.from >= times.until)
        return;
    if (times.until <= planned->shared.from || times.from >= planned->shared.until) {
        count_wait_part(worker, wait, &stretch->span, times);
        return;
    }
    wait_claims_take(&worker->scan->wait_claims,
                     hash_pair(hash_pair(planned->origin, wait->wait.began_ns), whose), times,
                     &worker->unclaimed);
    array_for_each (part, &worker->unclaimed.list)
        count_wait_part(worker, wait, &stretch->span, *part);
}

static int count_wait(struct worker *worker, const struct raw_record *record,
                      struct parsed_sample *sample, uint64_t time)
{
    const struct scanned_file *file = worker->file;
    struct wait_sample wait = {.sample = sample, .time = time};
    int r = wait_sample_read(file->events[sample->event->index].wait_form, record,
                             &file->planned->span, sample, &wait.wait);

    if (r <= 0)
        return r;
    worker->has_untimed_waits |= wait.wait.end_ns - 1 != sample->time;
    array_for_each (stretch, &file->planned->stretches)
        count_wait_in(worker, &wait, stretch);
    return 0;
}

/* A malformed sample is left out, and gives a failure after the others have been counted. */
static int count_samples(struct worker *worker, struct cursor records)
{
    uint64_t samples_before = worker->batch.samples_before;
    const struct source *source = worker->file->source;
    struct parsed_sample sample;
    struct raw_record record;
    int r, result = 0;

    while ((r = raw_record_next(&records, &record)) > 0) {
        uint64_t time;

        if (record.type != PERF_RECORD_SAMPLE)
            continue;
        samples_before++;
        r = parse_sample(source->events, &record, &sample);
        if (r < 0) {
            result = r;
            continue;
        }
        time = source->is_timed ? sample.time : samples_before;
        if (worker->file->events[sample.event->index].wait_form == WAIT_FORM_NONE)
            count_sample(worker, &sample, time);
        else if ((r = count_wait(worker, &record, &sample, time)) < 0)
            result = r;
    }
    return r < 0 ? r : result;
}

/* For packed_stacks.h. Only a forged sample is too long to parse; it keeps its own address alone.
 */
static void defer_packed(void *context, uint32_t number, const struct image *image, uint64_t time,
                         struct waiting_sample *waiting)
{
    struct worker *worker = context;
    struct buffer *bytes = &worker->taken.whole_record;
    struct parsed_sample sample;
    struct raw_record record;
    struct cursor records;

    for (bool with_chain = true;; with_chain = false) {
        bool fits;

        bytes->size = 0;
        fits = block_append_sample(&worker->taken.block, number, with_chain, bytes);
        records = cursor_over(bytes->data, bytes->size);
        if (fits && raw_record_next(&records, &record) > 0 &&
            parse_sample(worker->file->source->events, &record, &sample) >= 0)
            break;
        assert(with_chain); /* it was parsed without */
    }
    defer_sample(worker, &sample, image, time, waiting);
}

static int count_packed_sample(struct worker *worker, struct precedent *precedent)
{
    struct packed_samples *samples = &worker->taken.samples;
    const struct parsed_sample *sample;
    struct cursor record;
    int r;

    /* A wait is read from its record. */
    if (!worker->file->planned->has_waits) {
        r = packed_samples_get(samples, worker->taken.sample, &sample);
        if (r < 0)
            return r;
        if (worker->file->events[sample->event->index].wait_form == WAIT_FORM_NONE) {
            uint64_t until = count_sample(worker, sample, sample->time);

            *precedent = (struct precedent){{sample->time, until},
                                            worker->taken.kind,
                                            worker->taken.sample,
                                            (uint32_t)sample->event->index};
            return 0;
        }
    }
    r = packed_samples_record(samples, worker->taken.sample, &record);
    return r < 0 ? r : count_samples(worker, record);
}

static int count_by_precedent(struct worker *worker, uint32_t number)
{
    struct taken_block *taken = &worker->taken;
    struct precedent *precedent =
        &taken->precedents.items[taken->block.threads.items[number] * N_FRAME_SPACES +
                                 packed_samples_space(&taken->samples, number)];

    if (validity_has(precedent->times, taken->block.times.items[number]) &&
        packed_samples_are_alike(&taken->samples, number, precedent->sample) &&
        packed_stacks_add_again(taken->stacks, number, precedent->kind)) {
        worker->event_samples.items[precedent->event_index]++;
        return 0;
    }
    taken->sample = number;
    return count_packed_sample(worker, precedent);
}

/* The same for a chunk of the block that was taken. */
static int count_packed_samples(struct worker *worker, const struct segment_chunk *chunk)
{
    struct taken_block *taken = &worker->taken;
    const struct block *block = &taken->block;
    int result = 0;

    for (size_t i = block_first_run(block, chunk->number_in_block);
         i < block->chunk_ends.items[chunk->number_in_block]; i++) {
        const struct block_run *run = &block->runs.items[i];
        uint32_t end = run->first_sample + run->n_samples;

        taken->is_counting = true;
        for (uint32_t number = run->first_sample; number < end; number++)
            result = count_by_precedent(worker, number) ?: result;
        taken->is_counting = false;
        if (run->n_bytes)
            result = count_samples(worker,
                                   cursor_over(block->others.data + run->first_byte, run->n_bytes))
                         ?: result;
    }
    return result;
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
    const struct segment_index *index = &file->source->segment->index;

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
    const struct segment_index *index = &file->source->segment->index;
    SCOPED_LOCK(&file->lock);

    while (file->next_chunk < index->chunks.count) {
        const struct segment_chunk *chunk = &index->chunks.items[file->next_chunk++];

        if (is_wanted(file->planned, &chunk->info)) {
            report_position(worker, chunk->offset);
            if (file->source->segment->archive)
                take_rest_of_block(worker, chunk);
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

static void read_block(struct worker *worker, const struct segment_chunk *chunk)
{
    const struct source *source = worker->file->source;
    struct validity shared = worker->file->planned->shared;
    struct taken_block *taken = &worker->taken;

    if (!taken->stacks)
        taken->stacks = packed_stacks_new(
            &(struct packed_stacks_setup){worker->task->builder, &worker->partial,
                                          worker->task->dimensions, defer_packed, worker});
    taken->result = segment_read_block(source->segment, chunk, &taken->block);
    if (taken->result < 0) {
        text_copy(taken->why, sizeof(taken->why), error_text(taken->result));
        return;
    }
    /* Only is_duplicate() looks at addresses. */
    packed_samples_begin(&taken->samples, &taken->block, source->events,
                         shared.from < shared.until);
    packed_stacks_begin(taken->stacks, &taken->block, source->history);
    taken->precedents.count = 0;
    while (taken->precedents.count < taken->block.tasks.count * N_FRAME_SPACES)
        array_push(&taken->precedents, (struct precedent){0});
}

static int next_packed_chunk(struct worker *worker)
{
    struct taken_block *taken = &worker->taken;

    while (taken->next != taken->end && !is_wanted(worker->file->planned, &taken->next->info))
        taken->next++;
    if (taken->next != taken->end) {
        worker->batch.chunk = taken->next++;
    } else {
        if (taken->stacks)
            packed_stacks_flush(taken->stacks);
        worker->batch.chunk = take_chunk(worker);
        if (!worker->batch.chunk)
            return 0;
        read_block(worker, worker->batch.chunk);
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
    if (!file->source->is_indexed)
        return copy_samples(worker);
    if (is_packed(file->source))
        return next_packed_chunk(worker);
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
    scanned->events = event_set_add(task->event_set, source, (uint32_t)index);
    if (task->dimensions & WAKER_DIMENSIONS && planned->has_waits && source->segment)
        wait_ends_read(&scanned->wait_ends, source->segment, UINT64_MAX);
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
    wait_ends_done(&scanned->wait_ends);
    source_free(take_ptr(&scanned->opened));
}

static void merge_partial_profile(struct worker *worker)
{
    struct builder *builder = worker->task->builder;
    struct partial_profile *partial = &worker->partial;
    int r;

    if (worker->taken.stacks)
        packed_stacks_flush(worker->taken.stacks);
    builder_name_places(builder, partial, true);
    partial_profile_count_waiting(partial);
    r = builder_absorb(builder, partial);
    if (r < 0)
        note_failure(worker->scan, r);
    partial_profile_done(partial);
    clear_caches(worker);
    if (worker->taken.stacks)
        packed_stacks_forget(worker->taken.stacks);
}

static void count_batch(struct worker *worker, const struct source *source)
{
    const struct scan_task *task = worker->task;
    const struct batch *batch = &worker->batch;
    struct partial_profile *partial = &worker->partial;
    int r = batch->chunk && is_packed(source) ? count_packed_samples(worker, batch->chunk)
                                              : count_samples(worker, batch->records);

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

static void add_to_coverage(const struct worker *worker)
{
    struct coverage *coverage = &worker->task->profile->coverage;
    SCOPED_LOCK(&worker->scan->lock);

    coverage->idle_weight += worker->idle_weight;
    coverage->waits_left_out += worker->waits_left_out;
    coverage->has_untimed_waits |= worker->has_untimed_waits;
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
    add_to_coverage(worker);
    array_free(&worker->unclaimed.list);
    array_free(&worker->event_samples);
    partial_profile_done(&worker->partial);
    chain_reader_done(&worker->chain_reader);
    chunk_decoder_done(&worker->batch.decoder);
    buffer_done(&worker->batch.copied);
    block_done(&worker->taken.block);
    packed_stacks_free(worker->taken.stacks);
    array_free(&worker->taken.precedents);
    packed_samples_done(&worker->taken.samples);
    buffer_done(&worker->taken.whole_record);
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

    scan->partial_max_bytes = MAX(shared / count, PARTIAL_PROFILE_MIN_BYTES);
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

/* From each segment that follows one in the window. What cannot be read costs only wakers. */
static void read_late_ends(struct scan *scan)
{
    const struct plan *plan = scan->task->plan;
    const struct catalog *waits = &plan->inputs.waits;

    for (size_t i = 1; i < waits->entries.count; i++) {
        const struct catalog_entry *entry = &waits->entries.items[i];
        _cleanup_(segment_freep) struct segment *segment = NULL;

        if (catalog_entry_overlaps(entry - 1, &plan->window) && catalog_open(entry, &segment) >= 0)
            wait_ends_read(&scan->late_ends, segment, entry->summary.span.start_ns);
    }
}

int scan_run(const struct scan_task *task)
{
    size_t count = task->plan->files.count;
    _cleanup_free_ struct scanned_file *files = xcalloc(count, sizeof(*files));
    struct scan scan = {.task = task,
                        .files = files,
                        .wait_claims.lock = PTHREAD_MUTEX_INITIALIZER,
                        .lock = PTHREAD_MUTEX_INITIALIZER};

    for (size_t i = 0; i < count; i++)
        pthread_mutex_init(&files[i].lock, NULL);
    for (size_t i = 0; i < DUPLICATES_SHARDS; i++)
        pthread_mutex_init(&scan.duplicates.shards[i].lock, NULL);
    progress_start(&scan.progress, &task->selection->observer, "reading samples",
                   task->plan->bytes);
    report_progress(&scan);
    if (task->dimensions & WAKER_DIMENSIONS && task->plan->time != TIME_CPU)
        read_late_ends(&scan);
    run_workers(&scan, choose_threads(task));
    wait_ends_done(&scan.late_ends);
    wait_claims_done(&scan.wait_claims);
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
