/* The arithmetic of amounts and times that all outputs share, and how it is written. Any thread. */
#pragma once

#include "base/units.h"
#include "query/profile.h"

/* What some rows add up to. */
struct amount {
    uint64_t samples, period, weight, bucket_weight;
};

void amount_add(struct amount *amount, const struct profile_row *row);

/* How amounts from windows of different lengths and sampling rates are made comparable. */
enum measure {
    MEASURE_CORES,
    MEASURE_THREADS, /* how many were waiting, or with wall time running too, on average */
    MEASURE_RATE,    /* events a second */
    MEASURE_SHARE,   /* of the profile's period, from 0 to 1 */
};

/* By enum measure. */
extern const struct measure_names {
    const char *json, *column, *suffix, *description;
} measures[];

/* Cores if the event stands for time on a CPU, threads if it has waits, or else its rate. */
enum measure measure_of(const struct profile *profile);

/* Whether the weights that it divides are nanoseconds. */
static inline bool measure_is_of_time(enum measure measure)
{
    return measure == MEASURE_CORES || measure == MEASURE_THREADS;
}

/* Over RECORDED_NS, or 0 if that is 0. Not for MEASURE_SHARE. */
double measure_over(enum measure measure, uint64_t weight, uint64_t recorded_ns);

/* Over all that the profile covers. */
double measure_in(enum measure measure, const struct amount *amount, const struct profile *profile);

struct short_text measure_format(enum measure measure, double value);

/* With its unit: "1.250 cores". */
struct short_text measure_describe(enum measure measure, double value);

/* 0 if WHOLE is 0. */
double share_of(uint64_t part, uint64_t whole);

/* The shortest round step (1, 2, 5, 10, 15 or 30 of a unit) that cuts LENGTH_NS into MOST. */
uint64_t bucket_step_for(uint64_t length_ns, uint64_t most);

/* How much of a bucket was recorded: none, if it has no samples and a CPU has lost all of its own.
 */
uint64_t bucket_recorded_ns(const struct profile *profile, uint32_t bucket, bool has_samples);

/* The gap's times, cut to the window. */
struct wall_range gap_range(const struct coverage *coverage, const struct gap *gap);

struct local_time {
    char date[24];  /* "2026-03-01" */
    char clock[12]; /* "03:12:00" */
    char zone[16];  /* "CET" */
    char offset[8]; /* "+0100" */
    long offset_seconds;
};

struct local_time local_time_at(int64_t wall);
