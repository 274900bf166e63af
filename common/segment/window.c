#include "segment/window.h"

/* Times come from files and from people, so all arithmetic on them saturates. */
static int64_t saturate(__int128 value)
{
    return (int64_t)CLAMP(value, INT64_MIN, INT64_MAX);
}

static bool is_open_end(const struct instant *instant)
{
    return instant->wall_ns == INT64_MIN || instant->wall_ns == INT64_MAX;
}

struct instant instant_at_wall(int64_t wall_ns)
{
    return (struct instant){.wall_ns = wall_ns};
}

struct instant instant_now(void)
{
    struct span now = {.boot = boot_id_current(), .anchor = clock_anchor_now()};

    return instant_in_span(&now, monotonic_ns());
}

struct instant instant_in_span(const struct span *span, uint64_t time_ns)
{
    static const struct boot_id unknown;

    return (struct instant){
        .wall_ns = span_wall_ns(span, time_ns),
        .is_elapsed = !boot_id_equal(&span->boot, &unknown),
        .boot = span->boot,
        .boot_ns = saturate((__int128)time_ns + span->anchor.suspended_ns),
    };
}

struct instant instant_add(struct instant instant, int64_t delta_ns)
{
    if (is_open_end(&instant))
        return instant;
    instant.wall_ns = saturate((__int128)instant.wall_ns + delta_ns);
    instant.boot_ns = saturate((__int128)instant.boot_ns + delta_ns);
    return instant;
}

int64_t instant_distance(const struct instant *from, const struct instant *to)
{
    if (from->is_elapsed && to->is_elapsed && boot_id_equal(&from->boot, &to->boot))
        return saturate((__int128)to->boot_ns - from->boot_ns);
    return saturate((__int128)to->wall_ns - from->wall_ns);
}

struct window window_all(void)
{
    return (struct window){instant_at_wall(INT64_MIN), instant_at_wall(INT64_MAX)};
}

struct window window_ending(struct instant until, uint64_t length_ns)
{
    return (struct window){instant_add(until, saturate(-(__int128)length_ns)), until};
}

/* INSTANT on the clock of SPAN's samples, whether or not it falls in the span. */
static __int128 sample_time(const struct instant *instant, const struct span *span)
{
    if (is_open_end(instant))
        return (__int128)instant->wall_ns * 4;
    if (instant->is_elapsed && boot_id_equal(&instant->boot, &span->boot))
        return (__int128)instant->boot_ns - span->anchor.suspended_ns;
    return (__int128)instant->wall_ns - span->anchor.wall_offset_ns;
}

bool window_clip(const struct window *window, const struct span *span, struct span *ret)
{
    __int128 since = sample_time(&window->since, span);
    __int128 until = sample_time(&window->until, span);
    __int128 start = MAX(since, (__int128)span->start_ns);
    __int128 end = MIN(until, (__int128)span->end_ns);
    bool is_point_inside = span->start_ns == span->end_ns && start == end && start < until;

    if (start >= end && !is_point_inside)
        return false;
    if (ret)
        *ret = (struct span){span->boot, span->anchor, (uint64_t)start, (uint64_t)end};
    return true;
}

int64_t span_wall_ns(const struct span *span, uint64_t time_ns)
{
    return saturate((__int128)time_ns + span->anchor.wall_offset_ns);
}

int64_t span_wall_start(const struct span *span)
{
    return span_wall_ns(span, span->start_ns);
}

int64_t span_wall_end(const struct span *span)
{
    return span_wall_ns(span, span->end_ns);
}
