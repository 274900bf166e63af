#include "sampling/workers.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

static int add_worker(struct crew *crew, uint32_t cpu, bool is_late)
{
    struct worker *worker;
    int r = worker_start(&crew->setup, cpu, is_late, &worker);

    if (r < 0)
        return r;
    cpuset_add(&crew->cpus, cpu);

    SCOPED_LOCK(&crew->lock);
    array_push(&crew->workers, worker);
    return 0;
}

static int add_missing_workers(struct crew *crew, bool is_late)
{
    struct cpuset online;
    int r;

    crew->cpu_changes = tracker_cpu_changes(crew->setup.tracker);
    r = capture_plan_cpus(crew->setup.plan, &online);
    if (r < 0)
        return r;
    cpuset_for_each (cpu, &online) {
        r = cpuset_has(&crew->cpus, cpu) ? 0 : add_worker(crew, cpu, is_late);
        /* The CPU may have gone offline just now. */
        if (r < 0 && r != -ENODEV)
            return r;
    }
    return crew->workers.count ? 0 : r;
}

int crew_start(struct crew *crew, const struct worker_setup *setup)
{
    *crew = (struct crew){.setup = *setup, .lock = PTHREAD_MUTEX_INITIALIZER};
    return add_missing_workers(crew, false);
}

void crew_done(struct crew *crew)
{
    array_for_each (worker, &crew->workers)
        worker_free(*worker);
    array_free(&crew->workers);
}

void crew_follow_cpus(struct crew *crew)
{
    int r;

    if (!crew->lacks_worker && crew->cpu_changes == tracker_cpu_changes(crew->setup.tracker))
        return;
    r = add_missing_workers(crew, true);
    if (r < 0 && !crew->lacks_worker)
        log_warning("cannot sample a CPU that came online: %s", error_text(r));
    crew->lacks_worker = r < 0;
}

void crew_wake(struct crew *crew)
{
    array_for_each (worker, &crew->workers)
        worker_wake(*worker);
}

struct crew_status crew_status(struct crew *crew)
{
    struct crew_status sum = {.ring_size = crew->setup.plan->event.ring_size};
    SCOPED_LOCK(&crew->lock);

    array_for_each (worker, &crew->workers) {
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
