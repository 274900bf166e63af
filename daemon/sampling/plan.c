#include "sampling/plan.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "perfdata/chunk.h"
#include "sampling/queue.h"

#include <inttypes.h>
#include <unistd.h>

/* A ring holds this much sampling, so a worker may be kept off the CPU for half as long. */
#define RING_SPAN_MS 600
#define RING_SIZE_MIN (512 * KiB)
#define RING_SIZE_MAX (16 * MiB)
#define RINGS_TOTAL_BYTES (256 * MiB)
#define FLUSH_SIZE_MAX (2 * MiB)

/* A worker wakes with cold caches. While rings take little in all, they let it sleep twice as long.
 */
#define RINGS_AMPLE_BYTES (64 * MiB)

#define TYPICAL_SAMPLE_BYTES 400

/* Enough to leave a leaf, a prologue or a system call's wrapper, none of which has a frame. */
#define FP_STACK_BYTES 512

/* Samples a second, where only a period of some other event is known. */
#define ASSUMED_RATE 5000

#define BATCH_SIZE_MIN (4 * KiB)
#define TYPICAL_COMPRESSION 8
/* Of the batches that all workers are filling. Smaller ones compress less well. */
#define BATCHES_TOTAL_BYTES (16 * MiB)
#define BATCH_SIZE_SHARED_MIN (64 * KiB)

#define DEFERRED_SAMPLES_TOTAL_BYTES (64 * MiB)
#define DEFERRED_SAMPLES_MIN MiB
#define DEFERRED_SAMPLES_MAX (16 * MiB)

/* A worker's buffers, compressor and stack. Higher levels of zstd have larger tables. */
#define WORKER_BYTES (1536 * KiB)
#define WORKER_HIGH_LEVEL_BYTES (7 * MiB)
#define LOW_LEVEL_MAX 4

/* At low levels a batch takes a millisecond, so a worker seldom waits for its turn. */
#define WORKERS_PER_COMPRESSOR 64
#define COMPRESSORS_MIN 4

static uint64_t expected_rate(const struct settings *settings)
{
    if (settings->frequency)
        return settings->frequency;
    return event_kind_is_clock(settings->event) ? NS_PER_SEC / settings->period : ASSUMED_RATE;
}

/* The kernel checks frequencies only, and a clock is opened with a period. */
static int check_rate(const struct settings *settings)
{
    long long limit;

    if ((!settings->frequency && !event_kind_is_clock(settings->event)) ||
        read_number_file("/proc/sys/kernel/perf_event_max_sample_rate", &limit) < 0 ||
        expected_rate(settings) <= (uint64_t)limit)
        return 0;
    return fail(-EUSAGE,
                "a frequency of %" PRIu64
                " is over the kernel's limit of %lld; choose a lower one, "
                "or raise kernel.perf_event_max_sample_rate",
                expected_rate(settings), limit);
}

static int check_cpus(const struct settings *settings)
{
    struct cpuset possible;
    int r = cpuset_read("possible", &possible);

    if (r < 0)
        return r;
    cpuset_for_each (cpu, &settings->cpus) {
        if (!cpuset_has(&possible, cpu)) {
            _cleanup_free_ char *list = cpuset_format(&possible);

            return fail(-EUSAGE, "this machine has no CPU %u; choose among %s", cpu, list);
        }
    }
    return 0;
}

int capture_plan_cpus(const struct capture_plan *plan, struct cpuset *ret)
{
    const struct cpuset *chosen = &plan->settings.cpus;
    int r = cpuset_read("online", ret);

    if (r < 0 || !cpuset_count(chosen))
        return r;
    for (size_t i = 0; i < ARRAY_SIZE(ret->words); i++)
        ret->words[i] &= chosen->words[i];
    return 0;
}

/* Given to the kernel, so that a chain of this length is known to be cut. */
static uint16_t deepest_chain(void)
{
    long long limit = PERF_MAX_STACK_DEPTH;

    (void)read_number_file("/proc/sys/kernel/perf_event_max_stack", &limit);
    return (uint16_t)CLAMP(limit, 0, USER_FRAMES_MAX);
}

static struct perf_event_attr make_attr(const struct capture_plan *plan)
{
    const struct settings *settings = &plan->settings;
    /* The kernel's frames are needed even with no stacks: they tell a halted CPU from a busy one.
     */
    struct perf_event_attr attr = {
        .type = settings->event->type,
        .config = settings->event->config,
        .sample_period = plan->period ? plan->period : settings->frequency,
        .freq = !plan->period,
        .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN |
                       PERF_SAMPLE_CGROUP,
        .exclude_callchain_user = plan->stacks == STACKS_NONE,
        .exclude_guest = 1,
        .sample_max_stack = deepest_chain(),
    };

    /* With a fixed period, this flag would make a software event sample every occurrence. */
    if (attr.freq)
        attr.sample_type |= PERF_SAMPLE_PERIOD;
    if (plan->stacks != STACKS_NONE && UNWIND_REGISTER_MASK != 0) {
        attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attr.sample_regs_user = UNWIND_REGISTER_MASK;
        attr.sample_stack_user =
            plan->stacks == STACKS_FP ? FP_STACK_BYTES : (uint32_t)settings->stack_size;
    }
    return attr;
}

static uint64_t wanted_ring_size(const struct capture_plan *plan)
{
    uint64_t sample_bytes = TYPICAL_SAMPLE_BYTES + plan->event.attr.sample_stack_user;

    return expected_rate(&plan->settings) * sample_bytes * RING_SPAN_MS / 1000;
}

static uint64_t choose_ring_size(const struct capture_plan *plan, uint32_t cpus)
{
    const struct settings *settings = &plan->settings;
    uint64_t wanted = wanted_ring_size(plan), size = RING_SIZE_MIN;

    while (size < wanted && size < RING_SIZE_MAX && 2 * size * cpus <= RINGS_TOTAL_BYTES)
        size *= 2;
    if (plan->stacks == STACKS_UNWIND && size < 2 * FLUSH_SIZE_MAX && 2 * size < 4 * wanted &&
        2 * size * cpus <= RINGS_AMPLE_BYTES)
        size *= 2;
    while (size < 2 * settings->flush_size)
        size *= 2;
    return size;
}

/* What the workers hold when a segment is full goes into it too, so keep that to a quarter. */
static size_t choose_batch_size(const struct settings *settings, uint32_t cpus)
{
    uint64_t stored = settings->rotate_size / 4 / cpus;
    uint64_t most = CLAMP(BATCHES_TOTAL_BYTES / cpus, BATCH_SIZE_SHARED_MIN, CHUNK_RAW_MAX);

    return (size_t)CLAMP(MIN(stored, CHUNK_RAW_MAX) * (settings->level ? TYPICAL_COMPRESSION : 1),
                         BATCH_SIZE_MIN, most);
}

/* A ring that is smaller than it should be wakes its worker sooner, to leave it more time. */
static uint64_t choose_flush_size(const struct capture_plan *plan)
{
    uint64_t ring_size = plan->event.ring_size;
    bool is_tight = !plan->settings.ring_size && ring_size < wanted_ring_size(plan);

    return MIN(ring_size / (is_tight ? 4 : 2),
               plan->stacks == STACKS_UNWIND ? FLUSH_SIZE_MAX : plan->batch_size);
}

static uint64_t most_memory(const struct capture_plan *plan, uint32_t cpus)
{
    uint64_t worker = plan->settings.level > LOW_LEVEL_MAX ? WORKER_HIGH_LEVEL_BYTES : WORKER_BYTES;

    return queue_capacity(cpus) +
           cpus * (plan->event.ring_size + plan->deferred_samples_size + worker);
}

int capture_plan_make(const struct settings *settings, struct capture_plan *plan)
{
    struct cpu_event_request *event = &plan->event;
    struct cpuset cpus;
    int r = check_rate(settings);

    *plan = (struct capture_plan){.settings = *settings, .stacks = settings->stacks};
    if (r >= 0)
        r = check_cpus(settings);
    if (r >= 0)
        r = capture_plan_cpus(plan, &cpus);
    if (r < 0)
        return r;
    if (!cpuset_count(&cpus))
        return fail(-ENODEV, "all the chosen CPUs are offline; choose others, or bring one online");
    if (plan->stacks == STACKS_UNWIND && !UNWIND_REGISTER_MASK)
        plan->stacks = STACKS_FP;
    plan->period = settings->period;
    if (settings->frequency && event_kind_is_clock(settings->event))
        plan->period = NS_PER_SEC / settings->frequency;
    plan->sample_interval_ns = NS_PER_SEC / MAX(expected_rate(settings), 1);
    event->attr = make_attr(plan);
    event->name = settings->event->name;
    event->ring_size =
        settings->ring_size ? settings->ring_size : choose_ring_size(plan, cpuset_count(&cpus));
    event->ring_size = MAX(event->ring_size, (uint64_t)getpagesize());
    plan->batch_size = choose_batch_size(settings, cpuset_count(&cpus));
    event->flush_size = settings->flush_size ? settings->flush_size : choose_flush_size(plan);
    plan->deferred_samples_size = (size_t)CLAMP(DEFERRED_SAMPLES_TOTAL_BYTES / cpuset_count(&cpus),
                                                DEFERRED_SAMPLES_MIN, DEFERRED_SAMPLES_MAX);
    plan->compressors = settings->level > LOW_LEVEL_MAX
                            ? UINT32_MAX
                            : MAX(cpuset_count(&cpus) / WORKERS_PER_COMPRESSOR, COMPRESSORS_MIN);
    plan->memory_bytes = most_memory(plan, cpuset_count(&cpus));
    return 0;
}
