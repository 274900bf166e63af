/*
 * Two direct-mapped caches stand in front of the history. An entry knows the times for which it is
 * right, so neither the order of samples nor a change of maps ever has to flush them.
 */
#include "query/counter.h"

#include "query/packed_samples.h"
#include "query/packed_stacks.h"
#include "query/request.h"

#include <assert.h>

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

/* A packed sample that was counted. For a while, those that are like it count the same. */
struct precedent {
    struct validity times; /* empty in an unused entry */
    uint64_t kind;         /* see packed_stacks_add() */
    uint32_t sample, event_index;
};

/* The block of an archive that is being counted. */
struct packed_block {
    struct block block;
    struct packed_stacks *stacks; /* made at first use */
    bool is_counting;             /* the sample below, whose record then lacks its chain */
    uint32_t sample;
    uint64_t kind;                      /* that it was given */
    ARRAY(struct precedent) precedents; /* by thread and space */
    struct packed_samples samples;
    struct buffer whole_record;
};

struct counter {
    struct counting *counting;
    const struct scan_task *task;
    const struct counted_file *file;
    struct packed_block packed;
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

struct counter *counter_new(struct counting *counting)
{
    struct counter *counter = xnew(struct counter);

    counter->counting = counting;
    counter->task = counting->task;
    counter->chain_reader.unwind_tables = counting->task->unwind_tables;
    return counter;
}

void counter_free(struct counter *counter)
{
    if (!counter)
        return;
    array_free(&counter->unclaimed.list);
    array_free(&counter->event_samples);
    partial_profile_done(&counter->partial);
    chain_reader_done(&counter->chain_reader);
    block_done(&counter->packed.block);
    packed_stacks_free(counter->packed.stacks);
    array_free(&counter->packed.precedents);
    packed_samples_done(&counter->packed.samples);
    buffer_done(&counter->packed.whole_record);
    free(counter);
}

static void clear_caches(struct counter *counter)
{
    memset(counter->task_cache, 0, sizeof(counter->task_cache));
    memset(counter->place_cache, 0, sizeof(counter->place_cache));
}

static uint32_t number_context(struct counter *counter, const struct cached_task *key,
                               const struct sample_task *task)
{
    unsigned wanted = counter->task->dimensions;
    struct sample_context context = {
        .pid = wanted & PROFILE_BY_PID ? key->pid : TASK_UNKNOWN,
        .tid = wanted & PROFILE_BY_TID ? key->tid : TASK_UNKNOWN,
        .cpu = key->cpu,
        .waker_pid = TASK_UNKNOWN,
        .wait = wanted & PROFILE_BY_WAIT && counter->task->plan->time == TIME_WALL ? PROFILE_RUNNING
                                                                                   : NULL,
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
    uint32_t cpu = counter->task->dimensions & PROFILE_BY_CPU ? sample->cpu : CPU_UNKNOWN;
    struct cached_task *cached =
        &counter
             ->task_cache[hash_u64((uint64_t)cpu << 32 | (uint32_t)sample->tid) % TASK_CACHE_SIZE];
    struct sample_task task;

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
        .is_wanted = filter_allows_sample(&task, sample, &counter->task->selection->filter),
    };
    if (!cached->is_wanted)
        return cached;
    cached->context = number_context(counter, cached, &task);
    if (task.image && image_refusal(task.image))
        builder_add_refusal(counter->task->builder, image_refusal(task.image));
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
    if (place.code->kind == CODE_UNKNOWN && !(counter->task->dimensions & PROFILE_ADDRESSES))
        place.offset = 0;
    if (cached->space & SPACE_OF_RETURNS && place.code->kind == CODE_FILE && !place.code->is_kernel)
        place.offset |= OFFSET_AFTER_CALL;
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

static void defer_with_stack(struct counter *counter, const struct parsed_sample *sample,
                             const struct image *image, uint64_t time,
                             struct waiting_sample *waiting)
{
    const struct chain *chain =
        chain_read(&counter->chain_reader, counter->file->source, sample, image, time);
    uint32_t space = image ? SPACE_KERNEL + 1 + image_number(image) : SPACE_NONE;
    uint32_t callers_space =
        space | (has_return_addresses(counter->file->source, sample, chain) ? SPACE_OF_RETURNS : 0);
    uint32_t *places;

    if (process_history_has_runtimes(counter->file->source->history))
        chain_keep_shown(&counter->chain_reader.chain, counter->task->selection->frames);
    if (counter->task->selection->no_inline &&
        process_history_has_runtimes(counter->file->source->history))
        drop_inlined(&counter->chain_reader.chain);
    waiting->depth = (uint32_t)chain->count;
    waiting->truncated = chain->truncated;
    places = partial_profile_defer(&counter->partial, waiting);
    for (size_t i = 0; i < chain->count; i++)
        places[i] = find_place(counter, image,
                               i < chain->kernel_count    ? SPACE_KERNEL
                               : i == chain->kernel_count ? space
                                                          : callers_space,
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

static bool is_duplicate(const struct counter *counter, const struct parsed_sample *sample,
                         uint32_t event)
{
    const struct planned_file *planned = counter->file->planned;

    return validity_has(planned->shared, sample->time) &&
           !duplicates_claim(&counter->counting->duplicates, sample, planned->origin + event,
                             planned);
}

static const struct scale *find_scale(struct counter *counter, uint32_t cpu, uint32_t bucket)
{
    struct cached_scale *cached = &counter->scale;

    if (!cached->is_valid || cached->cpu != cpu || cached->bucket != bucket)
        *cached = (struct cached_scale){
            exposure_scale(counter->task->exposure, counter->file->planned, cpu, bucket), cpu,
            bucket, true};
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

static void defer_sample(struct counter *counter, const struct parsed_sample *sample,
                         const struct image *image, uint64_t time, struct waiting_sample *waiting)
{
    if (counter->task->dimensions & PROFILE_NO_FRAMES) {
        waiting->truncated = chain_shows_truncated(sample, counter->task->selection->frames);
        partial_profile_defer(&counter->partial, waiting);
    } else {
        defer_with_stack(counter, sample, image, time, waiting);
    }
}

/* About what a sample stands for. A wait that is twice as long is twice as likely to be kept. */
#define THINNED_WAIT_NS (10 * NS_PER_MS)

/*
 * False for a row that thinning leaves out; the others make up for those. The sample itself
 * decides, so every run keeps the same ones, and a greater thinning keeps some of them.
 */
static bool survives_thinning(const struct counter *counter, const struct parsed_sample *sample,
                              uint64_t time, struct counted_row *row)
{
    uint64_t factor = counter->task->profile->coverage.thinning;
    struct row_sums *sums = &row->sums;

    if (factor > 1 && counter->file->events[sample->event->index].wait_form != WAIT_FORM_NONE)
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

static void defer_row(struct counter *counter, const struct parsed_sample *sample,
                      const struct image *image, uint64_t time, struct counted_row *row)
{
    struct packed_block *packed = &counter->packed;

    if (!survives_thinning(counter, sample, time, row))
        return;
    if (packed->is_counting)
        packed->kind = packed_stacks_add(packed->stacks, packed->sample, sample->mode, image, row);
    else
        defer_sample(counter, sample, image, time, &(struct waiting_sample){.row = *row});
}

/* Whether samples have the same fate and weight, whatever their exact times and addresses. */
static bool counts_evenly(const struct counter *counter, const struct scale *scale)
{
    struct validity shared = counter->file->planned->shared;

    for (size_t i = 0; i < ARRAY_SIZE(scale->kept); i++)
        if (scale->kept[i])
            return false;
    return scale->in_window <= 1 && scale->in_bucket <= 1 && shared.from >= shared.until &&
           counter->task->profile->coverage.thinning <= 1;
}

/* Returns the time until which a sample that is like it would be given the same row, or 0. */
static uint64_t count_sample(struct counter *counter, const struct parsed_sample *sample,
                             uint64_t time)
{
    const struct event_use *event = &counter->file->events[sample->event->index];
    const struct stretch *stretch =
        find_stretch(counter->file->planned, MIN(sample->time, UINT64_MAX - 1));
    uint64_t amount = event->ns_per_sample ?: sample->period;
    uint64_t period = counter->task->plan->time == TIME_WALL ? amount : sample->period;
    const struct cached_task *task;
    const struct scale *scale;
    uint32_t bucket;

    if (!stretch || is_duplicate(counter, sample, event->number))
        return 0;
    counter->event_samples.items[sample->event->index]++;
    bucket = find_bucket(counter->task->profile, &stretch->span, sample->time);
    scale = find_scale(counter, sample->cpu, bucket);
    count_as_kept(scale);
    if (!event->is_wanted || !filter_allows_cpu(&counter->task->selection->filter, sample->cpu))
        return 0;
    task = find_task(counter, sample, time);
    if (!task->is_wanted)
        return 0;
    defer_row(counter, sample, task->image, time,
              &(struct counted_row){
                  .key = {.context = task->context, .event = event->number, .bucket = bucket},
                  .sums = {1, period, scaled(amount, scale->in_window, time),
                           scaled(amount, scale->in_bucket, time)},
              });
    if (!counter->packed.is_counting || !counts_evenly(counter, scale))
        return 0;
    return MIN(MIN(stretch->span.end_ns, task->validity.until),
               bucket_end(counter->task->profile, &stretch->span, bucket));
}

/* A wait takes time, so unlike a sample it is cut to the window, and shared out among buckets. */

struct wait_sample {
    const struct parsed_sample *sample;
    uint64_t time; /* in the history */
    struct wait wait;
};

static const struct waker *find_waker(const struct counter *counter, const struct wait_sample *wait)
{
    uint32_t tid = (uint32_t)wait->sample->tid;
    const struct waker *waker = NULL;

    if (wait->wait.flags & WAIT_ONGOING)
        waker = wait_ends_find(&counter->file->wait_ends, tid, wait->wait.began_ns)
                    ?: wait_ends_find(&counter->counting->late_ends, tid, wait->wait.began_ns);
    return waker ?: &wait->wait.waker;
}

static uint32_t number_wait_context(struct counter *counter, const struct cached_task *task,
                                    const struct wait_sample *wait)
{
    unsigned wanted = counter->task->dimensions;
    const struct waker *waker = find_waker(counter, wait);
    struct sample_context context;

    memcpy(&context, intern_data(&counter->partial.contexts, task->context), sizeof(context));
    context.is_wait = true;
    if (wanted & PROFILE_BY_WAIT) {
        context.wait = wait_kind_name(wait->wait.kind);
        context.is_idle = (wait->wait.flags & WAIT_IDLE) != 0;
    }
    if (wanted & PROFILE_BY_ESTIMATE)
        context.is_estimate = wait->wait.period_ns > wait->wait.end_ns - wait->wait.start_ns;
    if (wanted & PROFILE_BY_WAKER)
        context.waker = pool_text(counter->task->pool, waker->comm);
    if (wanted & PROFILE_BY_WAKER_PID && waker->pid)
        context.waker_pid = (int32_t)waker->pid;
    return intern_add(&counter->partial.contexts, &context, sizeof(context));
}

/* One long wait may cover any number of buckets, so their rows cannot wait for the batch to end. */
static void count_waiting_if_full(struct counter *counter)
{
    if (partial_profile_waiting_bytes(&counter->partial) < counter->counting->partial_max_bytes)
        return;
    builder_name_places(counter->task->builder, &counter->partial, true);
    partial_profile_count_waiting(&counter->partial);
}

static void count_in_buckets(struct counter *counter, const struct cached_task *task,
                             const struct wait_sample *wait, const struct span *span,
                             struct validity times)
{
    const struct profile *profile = counter->task->profile;
    const struct parsed_sample *sample = wait->sample;
    struct row_key key = {.context = number_wait_context(counter, task, wait),
                          .event = counter->file->events[sample->event->index].number};

    for (uint32_t mark = 0; times.from < times.until; mark = BUCKET_CONTINUED) {
        struct wait part = wait->wait;
        const struct scale *scale;
        uint64_t end_ns;

        key.bucket = find_bucket(profile, span, times.from);
        end_ns = CLAMP(bucket_end(profile, span, key.bucket), times.from + 1, times.until);
        scale = find_scale(counter, sample->cpu, key.bucket);
        wait_clip(&part, times.from, end_ns);
        key.bucket |= mark;
        defer_row(counter, sample, task->image, wait->time,
                  &(struct counted_row){key,
                                        {1, part.period_ns,
                                         scaled(part.period_ns, scale->in_window, end_ns),
                                         scaled(part.period_ns, scale->in_bucket, end_ns)}});
        count_waiting_if_full(counter);
        times.from = end_ns;
    }
}

/* TIMES lie in the wait. */
static void count_wait_part(struct counter *counter, const struct wait_sample *wait,
                            const struct span *span, struct validity times)
{
    const struct selection *selection = counter->task->selection;
    const struct parsed_sample *sample = wait->sample;
    const struct cached_task *task;
    struct wait part = wait->wait;

    counter->event_samples.items[sample->event->index]++;
    if (!counter->file->events[sample->event->index].is_wanted ||
        !filter_allows_cpu(&selection->filter, sample->cpu))
        return;
    task = find_task(counter, sample, wait->time);
    if (!task->is_wanted)
        return;
    if (wait_choice_allows(&selection->waits, &wait->wait)) {
        count_in_buckets(counter, task, wait, span, times);
        return;
    }
    counter->waits_left_out++;
    if (!selection->waits.kinds && wait_clip(&part, times.from, times.until))
        counter->idle_weight +=
            scaled(part.period_ns, find_scale(counter, sample->cpu, 0)->in_window, times.until);
}

static void count_wait_in(struct counter *counter, const struct wait_sample *wait,
                          const struct stretch *stretch)
{
    const struct planned_file *planned = counter->file->planned;
    struct validity times = {MAX(wait->wait.start_ns, stretch->accepts.from),
                             MIN(wait->wait.end_ns, stretch->accepts.until)};
    uint64_t whose = (uint64_t)wait->sample->tid << 8 | wait->wait.kind;

    if (times.from >= times.until)
        return;
    if (times.until <= planned->shared.from || times.from >= planned->shared.until) {
        count_wait_part(counter, wait, &stretch->span, times);
        return;
    }
    wait_claims_take(&counter->counting->wait_claims,
                     hash_pair(hash_pair(planned->origin, wait->wait.began_ns), whose), times,
                     &counter->unclaimed);
    array_for_each (part, &counter->unclaimed.list)
        count_wait_part(counter, wait, &stretch->span, *part);
}

static int count_wait(struct counter *counter, const struct raw_record *record,
                      struct parsed_sample *sample, uint64_t time)
{
    const struct counted_file *file = counter->file;
    struct wait_sample wait = {.sample = sample, .time = time};
    int r = wait_sample_read(file->events[sample->event->index].wait_form, record,
                             &file->planned->span, sample, &wait.wait);

    if (r <= 0)
        return r;
    counter->has_untimed_waits |= wait.wait.end_ns - 1 != sample->time;
    array_for_each (stretch, &file->planned->stretches)
        count_wait_in(counter, &wait, stretch);
    return 0;
}

int counter_add_records(struct counter *counter, struct cursor records, uint64_t samples_before)
{
    const struct source *source = counter->file->source;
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
        if (counter->file->events[sample.event->index].wait_form == WAIT_FORM_NONE)
            count_sample(counter, &sample, time);
        else if ((r = count_wait(counter, &record, &sample, time)) < 0)
            result = r;
    }
    return r < 0 ? r : result;
}

/* For packed_stacks.h. Only a forged sample is too long to parse, and keeps just its address. */
static void defer_packed(void *context, uint32_t number, const struct image *image, uint64_t time,
                         struct waiting_sample *waiting)
{
    struct counter *counter = context;
    struct buffer *bytes = &counter->packed.whole_record;
    struct parsed_sample sample;
    struct raw_record record;
    struct cursor records;

    for (bool with_chain = true;; with_chain = false) {
        bool fits;

        bytes->size = 0;
        fits = block_append_sample(&counter->packed.block, number, with_chain, bytes);
        records = cursor_over(bytes->data, bytes->size);
        if (fits && raw_record_next(&records, &record) > 0 &&
            parse_sample(counter->file->source->events, &record, &sample) >= 0)
            break;
        assert(with_chain); /* it was parsed without */
    }
    defer_sample(counter, &sample, image, time, waiting);
}

static int count_packed_sample(struct counter *counter, struct precedent *precedent)
{
    struct packed_samples *samples = &counter->packed.samples;
    const struct parsed_sample *sample;
    struct cursor record;
    int r;

    /* A wait is read from its record. */
    if (!counter->file->planned->has_waits) {
        r = packed_samples_get(samples, counter->packed.sample, &sample);
        if (r < 0)
            return r;
        if (counter->file->events[sample->event->index].wait_form == WAIT_FORM_NONE) {
            uint64_t until = count_sample(counter, sample, sample->time);

            *precedent = (struct precedent){{sample->time, until},
                                            counter->packed.kind,
                                            counter->packed.sample,
                                            (uint32_t)sample->event->index};
            return 0;
        }
    }
    r = packed_samples_record(samples, counter->packed.sample, &record);
    return r < 0 ? r : counter_add_records(counter, record, 0);
}

static int count_by_precedent(struct counter *counter, uint32_t number)
{
    struct packed_block *packed = &counter->packed;
    struct precedent *precedent =
        &packed->precedents.items[packed->block.threads.items[number] * N_FRAME_SPACES +
                                  packed_samples_space(&packed->samples, number)];

    if (validity_has(precedent->times, packed->block.times.items[number]) &&
        packed_samples_are_alike(&packed->samples, number, precedent->sample) &&
        packed_stacks_add_again(packed->stacks, number, precedent->kind)) {
        counter->event_samples.items[precedent->event_index]++;
        return 0;
    }
    packed->sample = number;
    return count_packed_sample(counter, precedent);
}

int counter_add_chunk(struct counter *counter, const struct segment_chunk *chunk)
{
    struct packed_block *packed = &counter->packed;
    const struct block *block = &packed->block;
    int result = 0;

    for (size_t i = block_first_run(block, chunk->number_in_block);
         i < block->chunk_ends.items[chunk->number_in_block]; i++) {
        const struct block_run *run = &block->runs.items[i];
        uint32_t end = run->first_sample + run->n_samples;

        packed->is_counting = true;
        for (uint32_t number = run->first_sample; number < end; number++)
            result = count_by_precedent(counter, number) ?: result;
        packed->is_counting = false;
        if (run->n_bytes)
            result =
                counter_add_records(
                    counter, cursor_over(block->others.data + run->first_byte, run->n_bytes), 0)
                    ?: result;
    }
    return result;
}

int counter_begin_block(struct counter *counter, const struct segment_chunk *chunk)
{
    const struct source *source = counter->file->source;
    struct validity shared = counter->file->planned->shared;
    struct packed_block *packed = &counter->packed;
    int r = segment_read_block(source->segment, chunk, &packed->block);

    if (r < 0)
        return r;
    if (!packed->stacks)
        packed->stacks = packed_stacks_new(
            &(struct packed_stacks_setup){counter->task->builder, &counter->partial,
                                          counter->task->dimensions, defer_packed, counter});
    /* Only is_duplicate() looks at addresses. */
    packed_samples_begin(&packed->samples, &packed->block, source->events,
                         shared.from < shared.until);
    packed_stacks_begin(packed->stacks, &packed->block, source->history);
    packed->precedents.count = 0;
    while (packed->precedents.count < packed->block.tasks.count * N_FRAME_SPACES)
        array_push(&packed->precedents, (struct precedent){0});
    return 0;
}

void counter_flush_block(struct counter *counter)
{
    if (counter->packed.stacks)
        packed_stacks_flush(counter->packed.stacks);
}

void counter_begin_file(struct counter *counter, const struct counted_file *file)
{
    counter->file = file;
    counter->scale.is_valid = false;
    counter->event_samples.count = 0;
    for (size_t i = 0; i < file->source->events->list.count; i++)
        array_push(&counter->event_samples, 0);
    clear_caches(counter);
}

void counter_end_file(struct counter *counter)
{
    for (size_t i = 0; i < counter->event_samples.count; i++)
        event_set_count(counter->task->event_set, counter->file->events[i].number,
                        counter->event_samples.items[i]);
}

int counter_hand_over(struct counter *counter)
{
    struct builder *builder = counter->task->builder;
    struct partial_profile *partial = &counter->partial;
    int r;

    counter_flush_block(counter);
    builder_name_places(builder, partial, true);
    partial_profile_count_waiting(partial);
    r = builder_absorb(builder, partial);
    partial_profile_done(partial);
    clear_caches(counter);
    if (counter->packed.stacks)
        packed_stacks_forget(counter->packed.stacks);
    return r;
}

int counter_catch_up(struct counter *counter)
{
    struct partial_profile *partial = &counter->partial;
    size_t max_bytes = counter->counting->partial_max_bytes;

    if (builder_name_places(counter->task->builder, partial,
                            partial_profile_waiting_bytes(partial) >= max_bytes / 2))
        partial_profile_count_waiting(partial);
    return partial_profile_counted_bytes(partial) >= max_bytes ? counter_hand_over(counter) : 0;
}

void counter_add_to_coverage(const struct counter *counter, struct coverage *coverage)
{
    coverage->idle_weight += counter->idle_weight;
    coverage->waits_left_out += counter->waits_left_out;
    coverage->has_untimed_waits |= counter->has_untimed_waits;
}
