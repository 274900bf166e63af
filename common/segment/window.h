/*
 * Stretches of time. Samples bear the monotonic clock of one boot; people ask by the wall clock,
 * which steps, or by elapsed time, which does not. Any thread.
 */
#pragma once

#include "base/clock.h"

/* Sample time from start_ns up to, but without, end_ns, during which one anchor holds. Stored. */
struct span {
    struct boot_id boot;
    struct clock_anchor anchor;
    uint64_t start_ns, end_ns;
};
_Static_assert(sizeof(struct span) == 48, "stored");

/* A moment. Against spans of its own boot, an elapsed one ignores the wall clock. */
struct instant {
    int64_t wall_ns;
    bool is_elapsed;
    struct boot_id boot;
    int64_t boot_ns; /* CLOCK_BOOTTIME; negative before the boot */
};

/* `until` is exclusive. */
struct window {
    struct instant since, until;
};

#define WINDOW_DEFAULT_NS (5 * NS_PER_MIN)

/* INT64_MIN and INT64_MAX leave a window open on that side. */
struct instant instant_at_wall(int64_t wall_ns);

/* These are elapsed instants. */
struct instant instant_now(void);
struct instant instant_in_span(const struct span *span, uint64_t time_ns);

/* Saturates. */
struct instant instant_add(struct instant instant, int64_t delta_ns);

/* How much later TO is than FROM: by elapsed time if both know it, or else by the wall clock. */
int64_t instant_distance(const struct instant *from, const struct instant *to);

struct window window_all(void);
struct window window_ending(struct instant until, uint64_t length_ns);

/* The part of SPAN inside WINDOW; false if there is none. RET may be NULL. */
bool window_clip(const struct window *window, const struct span *span, struct span *ret);

int64_t span_wall_ns(const struct span *span, uint64_t time_ns);
int64_t span_wall_start(const struct span *span);
int64_t span_wall_end(const struct span *span);
