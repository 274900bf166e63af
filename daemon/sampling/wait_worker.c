#include "sampling/wait_worker.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "disk/trim_log.h"
#include "sampling/deferred_samples.h"
#include "sampling/sample_encoder.h"
#include "sampling/wait_samples.h"

#include <poll.h>

/* Samples a second. A larger host has more threads, but not as many more places where they wait. */
#define RATE_BASE 16
#define RATE_PER_CPU 2

#define DEFERRED_BYTES (8 * MiB)
#define SAMPLE_WAIT_MAX_NS (8 * NS_PER_SEC)
#define RETRY_MIN_MS 5
#define RETRY_MAX_MS 500

/* The process table keeps what has ended until we have passed it, and JIT code changes. */
#define DRAIN_INTERVAL_MS 1000

/* The first scan comes early, so that the binaries of parked threads are read in time. */
#define FIRST_SCAN_NS (2 * PROBE_LONG_WAIT_NS)
#define SCAN_INTERVAL_MIN_NS (250 * NS_PER_MS)
#define IDLE_INTERVAL_NS NS_PER_MIN
#define SCAN_RECORDS_MAX 8192

/* A wait that was too young for the scan at a segment's end counts in the next segment. */
#define CARRIED_MAX_NS (2 * PROBE_LONG_WAIT_NS)

struct wait_worker {
    struct worker_setup setup;
    struct wait_probe_request request;
    pthread_t thread;
    bool started;
    struct tracker_reader reader;
    atomic_bool stopping;
    _Atomic enum wait_cut cut;
    _Atomic uint64_t segment_start_ns;

    pthread_mutex_t lock;
    struct wait_probe_counts counts;

    /* The rest belongs to the thread. */
    struct wait_probe *probe;
    struct queue_position position;
    struct round_limits limits;
    bool finished;
    bool is_round_held; /* a deferred sample belongs to it */
    struct deferred_samples deferred;
    uint64_t give_up_ns; /* samples from before then wait no longer */
    uint64_t counted_ns, first_scan_ns, scanned_ns, idle_scanned_ns;
    uint64_t scan_records;
    int scan_result;
    struct map crowds; /* the last record of each site in this scan */
    struct sample_encoder encoder;
    struct wait_samples samples;
};

/* Storing. The tracker's lock is held. */

static void push_batch(struct wait_worker *worker)
{
    struct batch *batch;

    tracker_unlock(worker->setup.tracker);
    batch = batch_builder_finish(worker->encoder.builder);
    if (batch)
        queue_push(worker->setup.queue, &worker->position, batch);
    tracker_lock(worker->setup.tracker);
}

/* A piece must end in its round and begin in its segment. False if nothing is left of it. */
static bool fit_piece(const struct wait_worker *worker, struct wait *wait)
{
    uint64_t segment_start_ns = MIN(worker->segment_start_ns, worker->position.start_ns);

    if (wait->start_ns + CARRIED_MAX_NS < segment_start_ns &&
        !wait_clip(wait, segment_start_ns, TIME_NEVER))
        return false;
    wait->start_ns = MAX(wait->start_ns, segment_start_ns);
    wait->end_ns = MAX(wait->end_ns, worker->position.start_ns + STORED_TIME_STEP_NS);
    return true;
}

/* Stores the part that belongs to this round. False if some is left, to which the wait is cut. */
static bool store(struct wait_worker *worker, const struct ring_sample *whole, bool may_wait)
{
    uint64_t cut_ns = worker->limits.cut_ns;
    struct ring_wait piece = *whole->wait;
    struct ring_sample sample = *whole;

    if (!wait_clip(&piece.wait, 0, cut_ns) || piece.wait.end_ns > worker->limits.limit_ns)
        return false;
    sample.wait = &piece;
    sample.time_ns = piece.wait.end_ns - 1;
    if (batch_builder_is_full(worker->encoder.builder))
        push_batch(worker);
    if (fit_piece(worker, &piece.wait) &&
        !sample_encoder_store(&worker->encoder, &sample, may_wait)) {
        worker->is_round_held = true;
        return false;
    }
    return !wait_clip(&whole->wait->wait, cut_ns, TIME_NEVER);
}

static bool retry_sample(void *context, const struct ring_sample *sample)
{
    struct wait_worker *worker = context;

    return store(worker, sample, sample->time_ns >= worker->give_up_ns);
}

static void retry_deferred(struct wait_worker *worker)
{
    worker->is_round_held = false;
    deferred_samples_review(&worker->deferred, retry_sample, worker);
}

/* When no more samples can be deferred, the older half is stored as it is. */
static bool defer(struct wait_worker *worker, const struct ring_sample *sample)
{
    uint64_t middle_ns = worker->deferred.oldest_ns / 2 + worker->limits.limit_ns / 2 + 2;

    if (deferred_samples_add(&worker->deferred, sample))
        return true;
    if (middle_ns > worker->give_up_ns) {
        worker->give_up_ns = middle_ns;
        retry_deferred(worker);
    }
    return retry_sample(worker, sample) || deferred_samples_add(&worker->deferred, sample);
}

static void note_loss(struct wait_worker *worker, enum gap_cause cause, uint64_t since_ns,
                      uint64_t lost)
{
    queue_push_gap(worker->setup.queue, &worker->position,
                   (struct round_gap){cause, CPU_ANY, since_ns, worker->limits.limit_ns, lost});
}

static void take_wait(struct wait_worker *worker, struct ring_sample *sample,
                      struct ring_wait *wait)
{
    sample->wait = wait;
    sample->time_ns = wait->wait.end_ns - 1;
    if (!retry_sample(worker, sample) && !defer(worker, sample) && !store(worker, sample, false))
        note_loss(worker, GAP_QUEUE_FULL, worker->counted_ns, 1);
}

static void take_waits(struct wait_worker *worker, const struct probe_record *record)
{
    const struct cpuset *cpus = &worker->setup.plan->settings.cpus;
    struct wait_samples *samples = &worker->samples;

    if (cpuset_count(cpus) && !cpuset_has(cpus, record->cpu))
        return;
    wait_samples_make(record,
                      record->flags & PROBE_SCANNED ? worker->request.scanned_stack_size
                                                    : worker->request.stack_size,
                      samples);
    for (size_t i = 0; i < samples->count; i++)
        take_wait(worker, &samples->sample, &samples->waits[i]);
}

static void take_record(void *context, const struct probe_record *record)
{
    struct wait_worker *worker = context;
    _cleanup_free_ struct probe_record *earlier = NULL;

    worker->scan_records += !!(record->flags & PROBE_SCANNED);
    /* The encoder would drop it too, but the probe can save the work and the rate. */
    if (sample_encoder_rejects_cgroup(&worker->encoder, record->cgroup)) {
        wait_probe_ignore_cgroup(worker->probe, record->cgroup);
        return;
    }
    /* The last of a crowd also stands for those after it, which only the scan's end tells. */
    if (record->flags & PROBE_STANDS_FOR_CROWD)
        record = earlier = map_put(&worker->crowds, record->site,
                                   xmemdup(record, sizeof(*record) + record->stack_size));
    if (record)
        take_waits(worker, record);
}

static void release_crowds(struct wait_worker *worker)
{
    uint64_t site, unreported_ns;

    while (wait_probe_next_crowd(worker->probe, &site, &unreported_ns)) {
        struct probe_record *record = map_get(&worker->crowds, site);

        if (record)
            record->blocked_period_ns += unreported_ns;
    }
    map_for_each (slot, &worker->crowds) {
        take_waits(worker, slot->value);
        free(slot->value);
    }
    map_done(&worker->crowds);
}

/* Rounds */

static void scan(struct wait_worker *worker, enum probe_scan kind, uint64_t until_ns)
{
    int r = wait_probe_begin_scan(worker->probe, kind, until_ns);

    worker->scan_records = 0;
    for (bool goes_on = r >= 0; goes_on; goes_on = r > 0) {
        tracker_unlock(worker->setup.tracker);
        r = worker->scan_records < SCAN_RECORDS_MAX
                ? wait_probe_continue_scan(worker->probe)
                : fail(-E2BIG,
                       "more than %d threads wait, each in a place of its own, so some "
                       "show late",
                       SCAN_RECORDS_MAX);
        tracker_lock(worker->setup.tracker);
        wait_probe_drain(worker->probe);
    }
    release_crowds(worker);
    log_new_failure(&worker->scan_result, r);
    if (r < 0)
        note_loss(worker, GAP_DISCARDED, worker->position.start_ns, 0);
    worker->first_scan_ns = TIME_NEVER;
    worker->scanned_ns = until_ns;
    if (kind == SCAN_ALL)
        worker->idle_scanned_ns = until_ns;
}

static void scan_if_due(struct wait_worker *worker)
{
    uint64_t cut_ns = worker->limits.cut_ns;

    if (cut_ns == TIME_NEVER) {
        if (worker->limits.limit_ns >= worker->first_scan_ns)
            scan(worker, SCAN_ALL, worker->limits.limit_ns);
    } else if (worker->scanned_ns < cut_ns) {
        if (worker->cut != WAIT_CUT_ROUTINE || cut_ns - worker->idle_scanned_ns >= IDLE_INTERVAL_NS)
            scan(worker, SCAN_ALL, cut_ns);
        else if (cut_ns - worker->scanned_ns >= SCAN_INTERVAL_MIN_NS)
            scan(worker, SCAN_NEWS, cut_ns);
    }
}

static void count_losses(struct wait_worker *worker)
{
    struct wait_probe_counts counts = wait_probe_counts(worker->probe);

    if (counts.lost > worker->counts.lost)
        note_loss(worker, GAP_RING_OVERFLOW, worker->counted_ns, counts.lost - worker->counts.lost);
    worker->counted_ns = worker->limits.limit_ns;

    SCOPED_LOCK(&worker->lock);
    worker->counts = counts;
}

static void finish_round(struct wait_worker *worker)
{
    push_batch(worker);
    if (worker->cut == WAIT_CUT_SEALING)
        worker->segment_start_ns = worker->limits.cut_ns;
    queue_finish_round(worker->setup.queue, &worker->position);
    worker->encoder.round_start_ns = worker->position.start_ns;
    worker->finished = worker->limits.is_last;
    worker->limits.cut_ns = worker->limits.deadline_ns = TIME_NEVER;
}

static void work(struct wait_worker *worker)
{
    struct tracker *tracker = worker->setup.tracker;

    worker->limits = queue_round_limits(worker->setup.queue, &worker->position);
    tracker_catch_up(tracker, worker->limits.limit_ns);
    worker->encoder.state = tracker_lock(tracker);
    worker->give_up_ns =
        worker->limits.limit_ns >= worker->limits.deadline_ns
            ? TIME_NEVER
            : worker->limits.limit_ns - MIN(worker->limits.limit_ns, SAMPLE_WAIT_MAX_NS);
    retry_deferred(worker);
    wait_probe_drain(worker->probe);
    scan_if_due(worker);
    count_losses(worker);
    if (worker->limits.cut_ns != TIME_NEVER && !worker->is_round_held)
        finish_round(worker);
    tracker_unlock(tracker);
    worker->reader.passed_ns = MIN(worker->limits.limit_ns, worker->deferred.oldest_ns);
}

static int sleep_ms(const struct wait_worker *worker)
{
    uint64_t now_ns = monotonic_ns(), ms = DRAIN_INTERVAL_MS;
    uint64_t due_ns = MIN(worker->first_scan_ns, worker->limits.deadline_ns);

    if (worker->is_round_held && worker->deferred.used)
        ms = CLAMP((now_ns - MIN(now_ns, worker->deferred.oldest_ns)) / 8 / NS_PER_MS, RETRY_MIN_MS,
                   RETRY_MAX_MS);
    else if (worker->is_round_held)
        ms = 0;
    return (int)MIN(ms, (due_ns - MIN(due_ns, now_ns)) / NS_PER_MS + 1);
}

static void *run(void *argument)
{
    struct wait_worker *worker = argument;

    while (!worker->finished && !worker->stopping) {
        struct pollfd sources[] = {
            {.fd = worker->reader.doorbell, .events = POLLIN},
            {.fd = wait_probe_doorbell(worker->probe), .events = POLLIN},
        };

        (void)poll(sources, ARRAY_SIZE(sources), sleep_ms(worker));
        if (sources[0].revents)
            doorbell_clear(worker->reader.doorbell);
        work(worker);
    }
    wait_probe_close(take_ptr(&worker->probe));
    worker->reader.passed_ns = TIME_NEVER;
    return NULL;
}

static int open_probe(struct wait_worker *worker)
{
    const struct capture_plan *plan = worker->setup.plan;
    struct cpuset cpus;
    int r = capture_plan_cpus(plan, &cpus);

    if (r < 0)
        return r;
    worker->request = (struct wait_probe_request){
        .rate = RATE_BASE + RATE_PER_CPU * cpuset_count(&cpus),
        .pid = (uint32_t)plan->settings.pid,
        .chains = plan->runtimes ? runtimes_probe(plan->runtimes) : NULL,
        .take = take_record,
        .context = worker,
    };
    /* A scan's frame pointers are followed in the copy, so that needs its full size. */
    if (plan->stacks != STACKS_NONE) {
        worker->request.stack_size = MAX(plan->event.attr.sample_stack_user, sizeof(uint64_t));
        worker->request.scanned_stack_size =
            MAX((uint32_t)plan->settings.stack_size, worker->request.stack_size);
    }
    return wait_probe_open(&worker->request, &worker->probe);
}

int wait_worker_start(const struct worker_setup *setup, struct wait_worker **ret)
{
    _cleanup_(wait_worker_freep) struct wait_worker *worker = xnew(struct wait_worker);
    int r;

    worker->setup = *setup;
    worker->reader.doorbell = -1;
    worker->counts.thinning = 1;
    pthread_mutex_init(&worker->lock, NULL);
    worker->position = queue_add_worker(setup->queue);
    worker->limits.deadline_ns = TIME_NEVER;
    worker->reader.passed_ns = worker->position.start_ns;
    deferred_samples_init(&worker->deferred, DEFERRED_BYTES);
    sample_encoder_init(&worker->encoder, setup->plan, setup->tracker, CPU_ANY,
                        worker->position.start_ns);
    r = doorbell_open(&worker->reader.doorbell);
    if (r < 0)
        return r;
    tracker_join(setup->tracker, &worker->reader);
    r = open_probe(worker);
    if (r < 0)
        return r;
    /* The stream begins only now that the probe has loaded. */
    worker->position = queue_restart(setup->queue);
    worker->segment_start_ns = worker->position.start_ns;
    worker->encoder.round_start_ns = worker->position.start_ns;
    worker->counted_ns = worker->idle_scanned_ns = worker->position.start_ns;
    worker->first_scan_ns = worker->position.start_ns + FIRST_SCAN_NS;
    r = thread_start(&worker->thread, "waits", run, worker);
    if (r < 0)
        return r;
    worker->started = true;
    *ret = take_ptr(&worker);
    return 0;
}

void wait_worker_free(struct wait_worker *worker)
{
    if (worker->started) {
        worker->stopping = true;
        doorbell_ring(worker->reader.doorbell);
        pthread_join(worker->thread, NULL);
    }
    wait_probe_closep(&worker->probe);
    tracker_leave(worker->setup.tracker, &worker->reader);
    queue_remove_worker(worker->setup.queue);
    sample_encoder_done(&worker->encoder);
    deferred_samples_done(&worker->deferred);
    close_fd(&worker->reader.doorbell);
    free(worker);
}

void wait_worker_cut(struct wait_worker *worker, enum wait_cut cut, bool is_last,
                     uint64_t deadline_ns)
{
    worker->cut = cut;
    queue_cut(worker->setup.queue, is_last, deadline_ns);
    doorbell_ring(worker->reader.doorbell);
}

void wait_worker_begin_segment(struct wait_worker *worker, uint64_t time_ns)
{
    worker->segment_start_ns = time_ns;
}

uint32_t wait_worker_rate(const struct wait_worker *worker)
{
    return worker->request.rate;
}

struct wait_probe_counts wait_worker_counts(struct wait_worker *worker)
{
    SCOPED_LOCK(&worker->lock);

    return worker->counts;
}
