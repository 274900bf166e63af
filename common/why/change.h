/* Finds when a series of time buckets rose, and whether chance could have done it. Any thread. */
#pragma once

#include "base/clock.h"

/* Buckets from `start` up to, but without, `end`. */
struct bucket_range {
    size_t start, end;
};

/* A series is given as running sums of nanoseconds: entry I is the sum of the buckets before I. */
struct time_axis {
    size_t count;
    struct bucket_range window; /* the rest is the base */
    bool base_is_apart;         /* it comes first, but is from another time */
    double *recorded;           /* a series */
    double sample_ns;           /* what one sample stands for */
    double peak_margin;         /* how many times the base's greatest rise a change must be */
    /* Where samples differ in weight: a series of each one's nanoseconds, squared. Else NULL. */
    const double *squares;
};

struct change {
    struct bucket_range during;  /* within the window */
    struct bucket_range whole;   /* it may begin before the window, and outlast it */
    struct bucket_range base[2]; /* before and after; either may be empty */
    double excess_ns;
};

/* Less than this cannot be felt, whatever the statistics say. */
#define CHANGE_MIN_NS (0.15 * NS_PER_SEC)

static inline double series_sum(const double *series, struct bucket_range range)
{
    return series[range.end] - series[range.start];
}

/* Makes a series of COUNT buckets, whose own values are in the entries from 1 on. */
static inline void series_accumulate(double *series, size_t count)
{
    for (size_t i = 0; i < count; i++)
        series[i + 1] += series[i];
}

static inline bool bucket_range_has(struct bucket_range range, size_t bucket)
{
    return bucket >= range.start && bucket < range.end;
}

/* The clearest rise in the window, if it is large, unlike anything in the base, and no noise. */
bool change_find(const struct time_axis *axis, const double *series, struct change *ret);
