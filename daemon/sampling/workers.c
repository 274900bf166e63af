#include "sampling/workers.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

static int add_worker(struct workers *workers, uint32_t cpu, bool is_late)
{
    struct worker *worker;
    int r = worker_start(&workers->setup, cpu, is_late, &worker);

    if (r < 0)
        return r;
    cpuset_add(&workers->cpus, cpu);

    SCOPED_LOCK(&workers->lock);
    array_push(&workers->workers, worker);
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
    return workers->workers.count ? 0 : r;
}

int workers_start(struct workers *workers, const struct worker_setup *setup)
{
    *workers = (struct workers){.setup = *setup, .lock = PTHREAD_MUTEX_INITIALIZER};
    return add_missing_workers(workers, false);
}

void workers_done(struct workers *workers)
{
    array_for_each (worker, &workers->workers)
        worker_free(*worker);
    array_free(&workers->workers);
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
    array_for_each (worker, &workers->workers)
        worker_wake(*worker);
}

struct workers_status workers_status(struct workers *workers)
{
    struct workers_status sum = {.ring_size = workers->setup.plan->event.ring_size};
    SCOPED_LOCK(&workers->lock);

    array_for_each (worker, &workers->workers) {
        struct worker_status status = worker_status(*worker);

        sum.cpus += status.ring_size > 0;
        sum.bytes_transferred += status.bytes_transferred;
        sum.halted_samples += status.halted_samples;
        sum.throttles += status.throttles;
        if (status.ring_size)
            sum.ring_size = MIN(sum.ring_size, status.ring_size);
    }
    return sum;
}
