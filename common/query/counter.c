/*
 * Two direct-mapped caches stand in front of the history. An entry knows the times for which it is
 * right, so neither the order of samples nor a change of maps ever has to flush them.
 */
#include "query/counter.h"

#include "base/thread.h"
#include "perfdata/parse.h"
#include "query/request.h"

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

struct counter {
    const struct counting *counting;
    const struct counted_file *file;
    ARRAY(uint64_t) event_samples;
    struct partial_profile partial;
    struct tracer tracer;
    struct cached_scale scale;
    struct cached_task task_cache[TASK_CACHE_SIZE];
    struct cached_place place_cache[PLACE_CACHE_SIZE];
};

void duplicates_init(struct duplicates *duplicates)
{
    *duplicates = (struct duplicates){0};
    for (size_t i = 0; i < DUPLICATES_SHARDS; i++)
        pthread_mutex_init(&duplicates->shards[i].lock, NULL);
}

void duplicates_done(struct duplicates *duplicates)
{
    for (size_t i = 0; i < DUPLICATES_SHARDS; i++)
        map_done(&duplicates->shards[i].owners);
}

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

struct counter *counter_new(const struct counting *counting)
{
    struct counter *counter = xnew(struct counter);

    counter->counting = counting;
    counter->tracer.unwind_tables = counting->unwind_tables;
    return counter;
}

void counter_free(struct counter *counter)
{
    if (!counter)
        return;
    array_free(&counter->event_samples);
    partial_profile_done(&counter->partial);
    tracer_done(&counter->tracer);
    free(counter);
}

static void clear_caches(struct counter *counter)
{
    memset(counter->task_cache, 0, sizeof(counter->task_cache));
    memset(counter->place_cache, 0, sizeof(counter->place_cache));
}

struct partial_profile *counter_partial_profile(struct counter *counter)
{
    return &counter->partial;
}

void counter_clear_partial_profile(struct counter *counter)
{
    partial_profile_done(&counter->partial);
    clear_caches(counter);
}

void counter_enter(struct counter *counter, const struct counted_file *file)
{
    counter->file = file;
    counter->scale.is_valid = false;
    counter->event_samples.count = 0;
    for (size_t i = 0; i < file->source->events->list.count; i++)
        array_push(&counter->event_samples, 0);
    clear_caches(counter);
}

void counter_leave(struct counter *counter)
{
    for (size_t i = 0; i < counter->event_samples.count; i++)
        event_set_count(counter->counting->event_set, counter->file->events[i].number,
                        counter->event_samples.items[i]);
    counter->file = NULL;
}

static uint32_t number_context(struct counter *counter, const struct cached_task *key,
                               const struct task *task)
{
    unsigned wanted = counter->counting->dimensions;
    struct sample_context context = {
        .pid = wanted & PROFILE_BY_PID ? key->pid : TASK_UNKNOWN,
        .tid = wanted & PROFILE_BY_TID ? key->tid : TASK_UNKNOWN,
        .cpu = key->cpu,
        .process = wanted & PROFILE_BY_PROCESS_NAME ? task->process : NULL,
        .thread = wanted & PROFILE_BY_THREAD_NAME ? task->thread : NULL,
        .cgroup = wanted & PROFILE_BY_CGROUP ? task->cgroup.path : NULL,
        .pod = wanted & PROFILE_BY_CGROUP ? task->cgroup.pod : NULL,
        .session = wanted & PROFILE_BY_SESSION ? counter->file->session : NULL,
        .host = wanted & PROFILE_BY_HOST ? counter->file->host : NULL,
    };

    return intern_add(&counter->partial.contexts, &context, sizeof(context));
}

static const struct cached_task *find_task(struct counter *counter,
                                           const struct parsed_sample *sample, uint64_t time)
{
    const struct counting *counting = counter->counting;
    uint32_t cpu = counting->dimensions & PROFILE_BY_CPU ? sample->cpu : CPU_UNKNOWN;
    struct cached_task *cached =
        &counter
             ->task_cache[hash_u64((uint64_t)cpu << 32 | (uint32_t)sample->tid) % TASK_CACHE_SIZE];
    struct task task;

    if (cached->tid == sample->tid && cached->pid == sample->pid && cached->cpu == cpu &&
        cached->cgroup == sample->cgroup && validity_has(cached->validity, time))
        return cached;
    task = process_history_task(counter->file->source->history, sample, time);
    *cached = (struct cached_task){
        .pid = sample->pid,
        .tid = sample->tid,
        .cpu = cpu,
        .cgroup = sample->cgroup,
        .image = task.image,
        .validity = task.validity,
        .is_wanted = filter_allows_sample(&task, sample, counting->filter),
    };
    if (cached->is_wanted)
        cached->context = number_context(counter, cached, &task);
    return cached;
}

static void look_up_place(struct counter *counter, const struct image *image, uint64_t time,
                          struct cached_place *cached)
{
    const struct process_history *history = counter->file->source->history;
    struct place place =
        cached->space == SPACE_KERNEL
            ? process_history_find_kernel(history, cached->address, time, &cached->validity)
            : process_history_find_user(history, image, cached->address, time, &cached->validity);

    /* Bad frame pointers lead to any number of addresses, and all of them are "[unknown]". */
    if (place.code->kind == CODE_UNKNOWN && !(counter->counting->dimensions & PROFILE_ADDRESSES))
        place.offset = 0;
    cached->place = partial_profile_number_place(&counter->partial, place);
}

static inline uint32_t find_place(struct counter *counter, const struct image *image,
                                  uint32_t space, uint64_t address, uint64_t time)
{
    struct cached_place *cached =
        &counter->place_cache[hash_u64(address ^ (uint64_t)space << 44) % PLACE_CACHE_SIZE];

    if (cached->address != address || cached->space != space ||
        !validity_has(cached->validity, time)) {
        *cached =
            (struct cached_place){.address = address, .validity = VALIDITY_ALWAYS, .space = space};
        look_up_place(counter, image, time, cached);
    }
    return cached->place;
}

static void defer_with_stack(struct counter *counter, const struct parsed_sample *sample,
                             const struct image *image, uint64_t time,
                             struct waiting_sample *waiting)
{
    const struct chain *chain =
        tracer_trace(&counter->tracer, counter->file->source, sample, image, time);
    uint32_t space = image ? SPACE_KERNEL + 1 + image_number(image) : SPACE_NONE;
    uint32_t *places;

    waiting->depth = (uint32_t)chain->count;
    waiting->truncated = chain->truncated;
    places = partial_profile_defer(&counter->partial, waiting);
    for (size_t i = 0; i < chain->count; i++)
        places[i] = find_place(counter, image, i < chain->kernel_count ? SPACE_KERNEL : space,
                               chain->addresses[i], time);
    /* A guest's or a hypervisor's address means nothing in the host's maps. */
    if (sample->mode > PERF_RECORD_MISC_USER)
        places[0] = find_place(counter, NULL, SPACE_NONE, sample->ip, time);
}

static const struct stretch *find_stretch(const struct planned_file *file, uint64_t time_ns)
{
    array_for_each (stretch, &file->stretches)
        if (validity_has(stretch->accepts, time_ns))
            return stretch;
    return NULL;
}

static uint32_t find_bucket(const struct counting *counting, const struct span *span,
                            uint64_t time_ns)
{
    int64_t wall_ns;

    if (counting->step_ns == 0)
        return 0;
    wall_ns = span_wall_ns(span, CLAMP(time_ns, span->start_ns, span->end_ns));
    return (uint32_t)MIN(((uint64_t)wall_ns - (uint64_t)counting->bucket_origin_ns) /
                             counting->step_ns,
                         counting->bucket_count - 1);
}

static bool is_duplicate(const struct counter *counter, const struct parsed_sample *sample,
                         uint32_t event)
{
    const struct planned_file *planned = counter->file->planned;

    return validity_has(planned->shared, sample->time) &&
           !duplicates_claim(counter->counting->duplicates, sample, planned->origin + event,
                             planned);
}

/* Also counts the sample among those that were kept. */
static const struct scale *find_scale(struct counter *counter, uint32_t cpu, uint32_t bucket)
{
    struct cached_scale *cached = &counter->scale;

    if (!cached->is_valid || cached->cpu != cpu || cached->bucket != bucket)
        *cached = (struct cached_scale){
            exposure_scale(counter->counting->exposure, counter->file->planned, cpu, bucket), cpu,
            bucket, true};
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

static void count_sample(struct counter *counter, const struct parsed_sample *sample, uint64_t time)
{
    const struct counting *counting = counter->counting;
    const struct event_use *event = &counter->file->events[sample->event->index];
    const struct stretch *stretch =
        find_stretch(counter->file->planned, MIN(sample->time, UINT64_MAX - 1));
    uint64_t amount = event->ns_per_sample ?: sample->period;
    struct waiting_sample waiting = {0};
    const struct cached_task *task;
    const struct scale *scale;
    uint32_t bucket;

    if (!stretch || is_duplicate(counter, sample, event->number))
        return;
    counter->event_samples.items[sample->event->index]++;
    bucket = find_bucket(counting, &stretch->span, sample->time);
    scale = find_scale(counter, sample->cpu, bucket);
    if (!event->is_wanted || !filter_allows_cpu(counting->filter, sample->cpu))
        return;
    task = find_task(counter, sample, time);
    if (!task->is_wanted)
        return;
    waiting.row = (struct counted_row){
        .key = {.context = task->context, .event = event->number, .bucket = bucket},
        .sums = {1, sample->period, scaled(amount, scale->in_window, time),
                 scaled(amount, scale->in_bucket, time)},
    };
    if (counting->dimensions & PROFILE_NO_FRAMES) {
        waiting.truncated = chain_is_marked_truncated(sample);
        partial_profile_defer(&counter->partial, &waiting);
    } else {
        defer_with_stack(counter, sample, task->image, time, &waiting);
    }
}

int counter_count(struct counter *counter, struct cursor records, uint64_t samples_before)
{
    const struct source *source = counter->file->source;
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
            count_sample(counter, &sample, source->is_timed ? sample.time : samples_before);
    }
    return r < 0 ? r : result;
}
