#include "views/progress_line.h"

#include "base/clock.h"

#include <stdio.h>
#include <unistd.h>

#define FIRST_DRAW_NS (300 * NS_PER_MS)
#define REDRAW_NS (100 * NS_PER_MS)
#define WIPE_LINE "\r\033[K"

static uint64_t next_draw_ns; /* 0 between stages */
static atomic_bool is_drawn;

static void wipe(void)
{
    if (atomic_exchange(&is_drawn, false))
        fputs(WIPE_LINE, stderr);
}

static bool draw(void *context, const char *stage, double done)
{
    uint64_t now = monotonic_ns();

    (void)context;
    if (!stage) {
        wipe();
        next_draw_ns = 0;
    } else if (next_draw_ns == 0) {
        next_draw_ns = now + FIRST_DRAW_NS;
    } else if (now >= next_draw_ns) {
        next_draw_ns = now + REDRAW_NS;
        fprintf(stderr, WIPE_LINE "%s: %.0f%%", stage, 100 * done);
        is_drawn = true;
    }
    return true;
}

static void warn(void *context, const char *line)
{
    (void)context;
    wipe();
    log_warning("%s", line);
}

struct observer progress_line_observer(bool shows_progress)
{
    return (struct observer){.warnings.take = warn,
                             .progress = shows_progress && isatty(STDERR_FILENO) ? draw : NULL};
}
