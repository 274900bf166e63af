#include "base/progress.h"

#include "base/clock.h"

#include <stdio.h>
#include <unistd.h>

#define FIRST_DRAW_NS (300 * NS_PER_MS)
#define REDRAW_NS (100 * NS_PER_MS)
#define WIPE_LINE "\r\033[K"

void progress_start(struct progress *progress, const char *title, uint64_t total, bool quiet)
{
    *progress = (struct progress){
        .title = title,
        .total = MAX(total, 1),
        .next_draw_ns =
            quiet || !isatty(STDERR_FILENO) ? UINT64_MAX : monotonic_ns() + FIRST_DRAW_NS,
    };
}

void progress_advance(struct progress *progress, uint64_t amount)
{
    atomic_fetch_add_explicit(&progress->done, amount, memory_order_relaxed);
}

void progress_show(struct progress *progress)
{
    uint64_t now = monotonic_ns();
    uint64_t done = atomic_load_explicit(&progress->done, memory_order_relaxed);

    if (now < progress->next_draw_ns)
        return;
    progress->next_draw_ns = now + REDRAW_NS;
    progress->drawn = true;
    fprintf(stderr, WIPE_LINE "%s: %.0f%%", progress->title,
            100.0 * (double)MIN(done, progress->total) / (double)progress->total);
}

void progress_done(struct progress *progress)
{
    if (progress->drawn)
        fputs(WIPE_LINE, stderr);
    progress->drawn = false;
}
