#include "sampling/workers.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "sampling/deferred_samples.h"
#include "sampling/losses.h"
#include "sampling/sample_encoder.h"

#include <poll.h>

/* Waiting samples are tried again after an eighth of the time that they have waited, within these.
 */
#define RETRY_MIN_NS (5 * NS_PER_MS)
#define RETRY_MAX_NS (500 * NS_PER_MS)

/* A sample waits for its binaries this long, or until its round is due. Then it is stored
 * truncated. */
#define SAMPLE_WAIT_MAX_NS (8 * NS_PER_SEC)

/*
 * Generated code may be gone by the time the ring fills. So for a while after some was sampled, the
 * ring is drained after so many samples' time, and sooner still once code was missed.
 */
#define HURRY_NS (2 * NS_PER_SEC)
#define HURRY_SAMPLES 32
#define HURRY_AFTER_MISS_SAMPLES 4

/* For fewer, as at a retry, fetching the whole cache of rules costs more than it saves. */
#define WARM_UP_SAMPLES_MIN 8

/* One worker */

struct worker {
    struct worker_setup setup;
    uint32_t cpu;
    pthread_t thread;
    bool started;
    struct tracker_reader reader;
    atomic_bool stopping;
    _Atomic uint64_t ring_size; /* 0 while the CPU is offline */
    _Atomic uint64_t bytes_transferred, halted_samples;

    /* The rest belongs to the thread. */
    struct cpu_event event;
    struct chain_tap *tap;
    struct buffer capture; /* that the last record held, for the sample that follows it */
    struct sample_layout layout;
    uint64_t cpu_changes, checked_ns;
    bool suspects_event, open_failed;
    struct queue_position position;
    struct round_limits limits;
    bool finished;
    struct losses losses;
    struct deferred_samples deferred;
    uint64_t retry_ns;
    uint64_t give_up_ns; /* samples from before then wait no longer */
    struct sample_encoder encoder;
};

static void close_event(struct worker *worker)
{
    chain_tap_free(take_ptr(&worker->tap));
    cpu_event_close(&worker->event);
    buffer_done(&worker->capture);
}

static void worker_free(struct worker *worker)
{
    if (worker->started) {
        worker->stopping = true;
        doorbell_ring(worker->reader.doorbell);
        pthread_join(worker->thread, NULL);
    }
    tracker_leave(worker->setup.tracker, &worker->reader);
    queue_remove_worker(worker->setup.queue);
    close_event(worker);
    sample_encoder_done(&worker->encoder);
    deferred_samples_done(&worker->deferred);
    close_fd(&worker->reader.doorbell);
    free(worker);
}
DEFINE_CLEANUP(struct worker *, worker_free)

static int open_event(struct worker *worker)
{
    const struct capture_plan *plan = worker->setup.plan;
    int r = cpu_event_open(&worker->event, &plan->event, worker->cpu);

    if (r < 0)
        return r;
    worker->layout = (struct sample_layout){plan->event.attr.sample_type, plan->period};
    if (!worker->event.has_cgroups)
        worker->layout.sample_type &= ~(uint64_t)PERF_SAMPLE_CGROUP;
    if (plan->probe)
        worker->tap = chain_tap_new(plan->probe, &plan->tap, worker->event.ring.fd, worker->cpu);
    worker->ring_size = worker->event.ring.size;
    losses_note_online(&worker->losses, worker->event.opened_ns);
    return 0;
}

/* Compressing takes long at high levels, so the table is let go meanwhile. */
static void push_batch(struct worker *worker)
{
    struct batch *batch;

    tracker_unlock(worker->setup.tracker);
    runtime_stack_start_jobs(&worker->encoder.runtime);
    batch = batch_builder_finish(worker->encoder.builder);
    if (batch)
        queue_push(worker->setup.queue, &worker->position, batch);
    tracker_lock(worker->setup.tracker);
}

static bool store(struct worker *worker, const struct ring_sample *sample, bool may_wait)
{
    if (batch_builder_is_full(worker->encoder.builder))
        push_batch(worker);
    return sample_encoder_store(&worker->encoder, sample, may_wait);
}

static bool retry_sample(void *context, const struct ring_sample *sample)
{
    struct worker *worker = context;

    return sample->time_ns < worker->limits.cut_ns &&
           store(worker, sample, sample->time_ns >= worker->give_up_ns);
}

static void retry_deferred(struct worker *worker, uint64_t give_up_ns)
{
    worker->give_up_ns = give_up_ns;
    deferred_samples_review(&worker->deferred, retry_sample, worker);
}

static bool is_overdue(const struct worker *worker)
{
    return worker->limits.limit_ns >= worker->limits.deadline_ns;
}

static void retry_deferred_if_due(struct worker *worker)
{
    uint64_t now_ns = worker->limits.limit_ns;

    if (now_ns < MIN(worker->retry_ns, worker->limits.deadline_ns))
        return;
    retry_deferred(worker, is_overdue(worker) ? worker->limits.cut_ns
                                              : now_ns - MIN(now_ns, SAMPLE_WAIT_MAX_NS));
    worker->retry_ns = now_ns + CLAMP((now_ns - MIN(now_ns, worker->deferred.oldest_ns)) / 8,
                                      RETRY_MIN_NS, RETRY_MAX_NS);
}

/* The ring holds nothing from before the cut. False while samples from before it still wait. */
static bool try_finish_round(struct worker *worker)
{
    if (worker->deferred.oldest_ns < worker->limits.cut_ns)
        return false;
    push_batch(worker);
    losses_end_round(&worker->losses, worker->limits.cut_ns);
    queue_finish_round(worker->setup.queue, &worker->position);
    worker->encoder.round_start_ns = worker->position.start_ns;
    worker->finished = worker->limits.is_last;
    worker->limits.cut_ns = worker->limits.deadline_ns = TIME_NEVER;
    return true;
}

/* When no more samples can be deferred, the older half is stored as it is: those wait for something
 * slow, while a new one may need only a moment. */
static bool defer(struct worker *worker, const struct ring_sample *sample)
{
    if (deferred_samples_add(&worker->deferred, sample))
        return true;
    retry_deferred(worker, worker->deferred.oldest_ns / 2 + sample->time_ns / 2 + 2);
    return deferred_samples_add(&worker->deferred, sample);
}

/* False if the sample must stay in the ring, because the last round has ended. */
static bool take_sample(struct worker *worker, const struct ring_sample *sample)
{
    /* The builder holds one round at a time, so the next one's samples wait for this one's. */
    if (sample->time_ns >= worker->limits.cut_ns && !try_finish_round(worker)) {
        if (worker->limits.is_last || deferred_samples_add(&worker->deferred, sample))
            return true;
        retry_deferred(worker, worker->limits.cut_ns);
        try_finish_round(worker);
    }
    if (worker->finished)
        return false;
    if (!store(worker, sample, !is_overdue(worker)) && !defer(worker, sample))
        store(worker, sample, false);
    return true;
}

/* The kernel counts the captures that found no room among the lost samples. */
static void note_record(struct worker *worker, const struct perf_event_header *record)
{
    struct {
        struct perf_event_header header;
        uint64_t id, count;
    } lost;

    if (worker->tap && record->type == PERF_RECORD_LOST && record->size >= sizeof(lost)) {
        memcpy(&lost, record, sizeof(lost));
        lost.count -= chain_tap_take_lost(worker->tap, lost.count);
        lost.header.size = sizeof(lost);
        losses_note_record(&worker->losses, &lost.header, ring_record_time(record));
    } else {
        losses_note_record(&worker->losses, record, ring_record_time(record));
    }
}

/* False if the record must stay in the ring. */
static bool take_record(struct worker *worker, const struct perf_event_header *record,
                        uint64_t *halted_samples)
{
    struct ring_sample sample;
    enum sample_kind kind;

    if (record->type != PERF_RECORD_SAMPLE) {
        if (ring_record_time(record) >= worker->limits.limit_ns)
            return false;
        note_record(worker, record);
        return true;
    }
    if (!ring_sample_parse(&worker->layout, record, &sample)) {
        losses_note_corruption(&worker->losses, worker->losses.last_sample_ns);
        return true;
    }
    if (sample.time_ns >= worker->limits.limit_ns)
        return false;
    if (worker->capture.size)
        sample.capture = (const struct chain_capture *)worker->capture.data;
    kind = sample_encoder_classify(&worker->encoder, &sample);
    if (kind == SAMPLE_WANTED && sample_encoder_rejects_cgroup(&worker->encoder, sample.cgroup)) {
        kind = SAMPLE_OF_ANOTHER;
        if (worker->tap && sample.pid)
            chain_tap_drop_cgroup(worker->tap, sample.cgroup);
    }
    worker->losses.last_sample_ns = sample.time_ns;
    worker->losses.last_was_halted = kind == SAMPLE_HALTED;
    worker->losses.samples += kind == SAMPLE_WANTED;
    *halted_samples += kind == SAMPLE_HALTED;
    return kind != SAMPLE_WANTED || take_sample(worker, &sample);
}

static void drain_ring(struct worker *worker)
{
    struct ring_batch batch = ring_begin(&worker->event.ring);
    uint64_t first = batch.tail, halted_samples = 0;
    const struct perf_event_header *record;

    if (batch.head - batch.tail >
        WARM_UP_SAMPLES_MIN * (uint64_t)worker->setup.plan->event.attr.sample_stack_user)
        user_stack_warm_up(&worker->encoder.stack);
    while ((record = ring_peek(&batch))) {
        const struct chain_capture *capture = worker->tap ? chain_capture_in(record) : NULL;

        if (!capture && !take_record(worker, record, &halted_samples))
            break;
        worker->capture.size = 0;
        if (capture)
            buffer_append(&worker->capture, capture, chain_capture_size(capture));
        ring_advance(&batch);
    }
    if (batch.corrupt)
        losses_note_corruption(&worker->losses, worker->limits.limit_ns);
    if (ring_is_open(batch.ring) && ring_room(batch.ring) < batch.tail - first + UINT16_MAX)
        worker->losses.full_ns = worker->limits.limit_ns;
    worker->bytes_transferred += batch.tail - first;
    worker->halted_samples += halted_samples;
}

static void reopen_event(struct worker *worker)
{
    int r = open_event(worker);

    if (r < 0 && r != -ENODEV && !worker->open_failed)
        log_warning("cannot sample CPU %u again: %s", worker->cpu, error_text(r));
    worker->open_failed = r < 0 && r != -ENODEV;
}

/* Whether the event should be read: once a round, and when CPUs may have come or gone. */
static bool event_check_is_due(struct worker *worker)
{
    uint64_t cpu_changes = tracker_cpu_changes(worker->setup.tracker);
    bool is_due =
        worker->suspects_event || cpu_changes != worker->cpu_changes ||
        (worker->limits.cut_ns != TIME_NEVER && worker->checked_ns < worker->limits.cut_ns);

    worker->cpu_changes = cpu_changes;
    worker->suspects_event = false;
    if (is_due)
        worker->checked_ns = worker->limits.limit_ns;
    return is_due;
}

static void replace_dead_event(struct worker *worker, uint64_t died_ns)
{
    if (ring_is_open(&worker->event.ring)) {
        close_event(worker);
        worker->ring_size = 0;
        losses_note_offline(&worker->losses, MIN(died_ns, worker->limits.limit_ns));
        tracker_check_cpus(worker->setup.tracker);
    }
    reopen_event(worker);
}

static void work(struct worker *worker)
{
    struct tracker *tracker = worker->setup.tracker;
    struct cpu_event_reading reading = {0};
    bool checks_event;

    worker->limits = queue_round_limits(worker->setup.queue, &worker->position);
    tracker_catch_up(tracker, worker->limits.limit_ns);
    checks_event = event_check_is_due(worker);
    if (checks_event)
        reading = cpu_event_read(&worker->event);
    worker->encoder.state = tracker_lock(tracker);
    retry_deferred_if_due(worker);
    drain_ring(worker);
    if (checks_event) {
        losses_note_total(&worker->losses, reading.lost, worker->limits.limit_ns);
        losses_note_times(&worker->losses, &reading, worker->limits.limit_ns);
    }
    if (reading.dead) {
        tracker_unlock(tracker);
        replace_dead_event(worker, reading.died_ns);
        tracker_lock(tracker);
    }
    if (worker->limits.cut_ns != TIME_NEVER)
        try_finish_round(worker);
    tracker_unlock(tracker);
    runtime_stack_start_jobs(&worker->encoder.runtime);
    worker->reader.passed_ns = MIN(worker->limits.limit_ns, worker->deferred.oldest_ns);
}

static int sleep_ms(const struct worker *worker)
{
    const struct runtime_stack *runtime = &worker->encoder.runtime;
    uint64_t now_ns = monotonic_ns(), interval_ns = worker->setup.plan->sample_interval_ns;
    uint64_t due_ns = TIME_NEVER;

    if (worker->deferred.used)
        due_ns = MIN(worker->retry_ns, worker->limits.deadline_ns);
    if (runtime->missed_ns && now_ns < runtime->missed_ns + HURRY_NS)
        due_ns = MIN(due_ns, now_ns + HURRY_AFTER_MISS_SAMPLES * interval_ns);
    if (runtime->generated_ns && now_ns < runtime->generated_ns + HURRY_NS)
        due_ns = MIN(due_ns, now_ns + HURRY_SAMPLES * interval_ns);
    return due_ns == TIME_NEVER ? -1 : (int)((due_ns - MIN(due_ns, now_ns)) / NS_PER_MS + 1);
}

static void await_work(struct worker *worker)
{
    struct pollfd sources[] = {
        {.fd = worker->reader.doorbell, .events = POLLIN},
        {.fd = ring_is_open(&worker->event.ring) ? worker->event.ring.fd : -1, .events = POLLIN},
    };

    (void)poll(sources, ARRAY_SIZE(sources), sleep_ms(worker));
    if (sources[0].revents)
        doorbell_clear(worker->reader.doorbell);
    worker->suspects_event = sources[1].revents & (POLLHUP | POLLERR);
}

static void *run(void *argument)
{
    struct worker *worker = argument;

    while (!worker->finished && !worker->stopping) {
        await_work(worker);
        work(worker);
    }
    close_event(worker);
    worker->reader.passed_ns = TIME_NEVER;
    return NULL;
}

static struct worker *worker_new(const struct worker_setup *setup, uint32_t cpu)
{
    struct worker *worker = xnew(struct worker);
    const struct capture_plan *plan = setup->plan;

    worker->setup = *setup;
    worker->cpu = cpu;
    worker->reader.doorbell = -1;
    worker->cpu_changes = tracker_cpu_changes(setup->tracker);
    worker->position = queue_add_worker(setup->queue);
    worker->reader.passed_ns = worker->position.start_ns;
    worker->losses = (struct losses){
        .plan = plan, .queue = setup->queue, .position = &worker->position, .cpu = cpu};
    deferred_samples_init(&worker->deferred, plan->deferred_samples_size);
    sample_encoder_init(&worker->encoder, plan, setup->tracker, cpu, worker->position.start_ns);
    return worker;
}

/* The event runs on return; -ENODEV if the CPU is offline. For a CPU that has come online since the
 * round began, IS_LATE records the time until now as a gap. */
static int worker_start(const struct workers *workers, uint32_t cpu, bool is_late,
                        struct worker **ret)
{
    const struct worker_setup *setup = &workers->setup;
    size_t compressor = workers->list.count % setup->plan->compressors;
    _cleanup_(worker_freep) struct worker *worker = worker_new(setup, cpu);
    char name[16];
    int r = doorbell_open(&worker->reader.doorbell);

    if (r < 0)
        return r;
    if (compressor < workers->list.count)
        batch_builder_share_compressor(worker->encoder.builder,
                                       workers->list.items[compressor]->encoder.builder);
    tracker_join(setup->tracker, &worker->reader);
    if (is_late)
        losses_note_offline(&worker->losses, worker->position.start_ns);
    r = open_event(worker);
    if (r >= 0)
        r = thread_start(&worker->thread, text_format(name, sizeof(name), "ring/%u", cpu), run,
                         worker);
    if (r < 0)
        return r;
    worker->started = true;
    *ret = take_ptr(&worker);
    return 0;
}

/* All workers of a session */

static int add_worker(struct workers *workers, uint32_t cpu, bool is_late)
{
    struct worker *worker;
    int r = worker_start(workers, cpu, is_late, &worker);

    if (r < 0)
        return r;
    cpuset_add(&workers->cpus, cpu);

    SCOPED_LOCK(&workers->lock);
    array_push(&workers->list, worker);
    return 0;
}

static int add_missing_workers(struct workers *workers, bool is_late)
{
    struct cpuset online;
    int r;

    workers->cpu_changes = tracker_cpu_changes(workers->setup.tracker);
    r = capture_plan_cpus(workers->setup.plan, &online);
    if (r < 0)
        return r;
    cpuset_for_each (cpu, &online) {
        r = cpuset_has(&workers->cpus, cpu) ? 0 : add_worker(workers, cpu, is_late);
        /* The CPU may have gone offline just now. */
        if (r < 0 && r != -ENODEV)
            return r;
    }
    return workers->list.count ? 0 : r;
}

int workers_start(struct workers *workers, const struct worker_setup *setup)
{
    *workers = (struct workers){.setup = *setup, .lock = PTHREAD_MUTEX_INITIALIZER};
    return add_missing_workers(workers, false);
}

void workers_done(struct workers *workers)
{
    array_for_each (worker, &workers->list)
        worker_free(*worker);
    array_free(&workers->list);
}

void workers_follow_cpus(struct workers *workers)
{
    int r;

    if (!workers->lacks_worker &&
        workers->cpu_changes == tracker_cpu_changes(workers->setup.tracker))
        return;
    r = add_missing_workers(workers, true);
    if (r < 0 && !workers->lacks_worker)
        log_warning("cannot sample a CPU that came online: %s", error_text(r));
    workers->lacks_worker = r < 0;
}

void workers_wake(struct workers *workers)
{
    array_for_each (worker, &workers->list)
        doorbell_ring((*worker)->reader.doorbell);
}

struct workers_status workers_status(struct workers *workers)
{
    struct workers_status sum = {.ring_size = workers->setup.plan->event.ring_size};
    SCOPED_LOCK(&workers->lock);

    array_for_each (item, &workers->list) {
        const struct worker *worker = *item;
        uint64_t ring_size = worker->ring_size;

        sum.cpus += ring_size > 0;
        sum.bytes_transferred += worker->bytes_transferred;
        sum.halted_samples += worker->halted_samples;
        sum.throttles += worker->losses.throttles;
        if (ring_size)
            sum.ring_size = MIN(sum.ring_size, ring_size);
    }
    return sum;
}
