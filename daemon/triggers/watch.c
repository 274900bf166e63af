/*
 * Pressure is polled. The kernel's own pressure triggers cannot say "for a minute", and would run
 * a real-time thread for as long as one is set.
 */
#include "triggers/watch.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <unistd.h>

#define STEPS 5
/* CPU time is counted in hundredths of a second, so a shorter step would be mostly rounding. */
#define STEP_MIN_NS (200 * NS_PER_MS)
#define STEP_MAX_NS (5 * NS_PER_SEC)

/* The first columns of /proc/stat. Those after them repeat part of the first two. */
enum {
    USER,
    NICE,
    SYSTEM,
    IDLE,
    IO_WAIT,
    IRQ,
    SOFT_IRQ,
    STOLEN,
    COLUMNS
};

static const char *const paths[] = {
    [TRIGGER_CPU_USE] = "/proc/stat",
    [TRIGGER_CPU_PRESSURE] = "/proc/pressure/cpu",
    [TRIGGER_MEMORY_PRESSURE] = "/proc/pressure/memory",
    [TRIGGER_IO_PRESSURE] = "/proc/pressure/io",
};

static bool take_number(const char **text, uint64_t *ret)
{
    const char *start = *text;
    char *end;

    *ret = strtoull(start, &end, 10);
    *text = end;
    return end != start;
}

static bool parse_cpu_use(const char *text, struct gauge_reading *ret)
{
    *ret = (struct gauge_reading){0};
    text = text_after_prefix(text, "cpu ");
    for (int column = 0; column < COLUMNS; column++) {
        uint64_t ticks;

        if (!text || !take_number(&text, &ticks))
            return false;
        ret->whole += ticks;
        if (column != IDLE && column != IO_WAIT && column != STOLEN)
            ret->part += ticks;
    }
    return true;
}

bool gauge_parse(enum trigger_source source, const char *text, uint64_t now_ns,
                 struct gauge_reading *ret)
{
    if (source == TRIGGER_CPU_USE)
        return parse_cpu_use(text, ret);
    text = text_after_prefix(text, "some ") ? strstr(text, "total=") : NULL;
    if (!text)
        return false;
    text += strlen("total=");
    ret->whole = now_ns / NS_PER_US;
    return take_number(&text, &ret->part);
}

int gauge_read(enum trigger_source source, struct gauge_reading *ret)
{
    _cleanup_close_ int fd = open(paths[source], O_RDONLY | O_CLOEXEC);
    char text[256] = "";

    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
        return fail(-EIO, "cannot read %s: %m%s", paths[source],
                    source == TRIGGER_CPU_USE ? "" : "; boot the kernel with psi=1");
    if (!gauge_parse(source, text, monotonic_ns(), ret))
        return fail(-EBADMSG, "%s has an unknown form", paths[source]);
    return 0;
}

uint64_t watch_step_ns(const struct trigger_rule *rule)
{
    return CLAMP(rule->for_ns / STEPS, STEP_MIN_NS, STEP_MAX_NS);
}

bool watch_update(struct watch *watch, const struct trigger_rule *rule,
                  struct gauge_reading reading, uint64_t now_ns)
{
    /* The sums can fall when a CPU goes offline. Such a step says nothing. */
    bool is_sound =
        watch->last_ns && reading.whole > watch->last.whole && reading.part >= watch->last.part;

    if (is_sound) {
        double share =
            (double)(reading.part - watch->last.part) / (double)(reading.whole - watch->last.whole);

        watch->share = MIN(share, 1);
        watch->above_ns = share > rule->above ? watch->above_ns + (now_ns - watch->last_ns) : 0;
        watch->is_answered &= watch->above_ns > 0;
    }
    watch->last = reading;
    watch->last_ns = now_ns;
    /* A timer that is a hair early must not cost a whole step. */
    return !watch->is_answered && watch->above_ns &&
           watch->above_ns + watch_step_ns(rule) / 10 >= rule->for_ns;
}
