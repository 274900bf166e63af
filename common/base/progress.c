#include "base/progress.h"

#include "base/error.h"

void progress_start(struct progress *progress, const struct observer *observer, const char *stage,
                    uint64_t total)
{
    *progress = (struct progress){.observer = observer, .stage = stage, .total = MAX(total, 1)};
}

void progress_advance(struct progress *progress, uint64_t amount)
{
    atomic_fetch_add_explicit(&progress->done, amount, memory_order_relaxed);
}

int progress_report(struct progress *progress)
{
    const struct observer *observer = progress->observer;
    uint64_t done = atomic_load_explicit(&progress->done, memory_order_relaxed);
    double share = (double)MIN(done, progress->total) / (double)progress->total;

    if (observer->progress && !observer->progress(observer->context, progress->stage, share))
        return fail(-ECANCELED, "cancelled while %s", progress->stage);
    return 0;
}

void progress_done(struct progress *progress)
{
    const struct observer *observer = progress->observer;

    if (observer && observer->progress)
        (void)observer->progress(observer->context, NULL, 1);
    progress->observer = NULL;
}
