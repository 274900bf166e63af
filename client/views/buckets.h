/* A profile's time buckets, and local times. Any thread. */
#pragma once

#include "base/units.h"
#include "query/profile.h"

/* The shortest round step (1, 2, 5, 10, 15 or 30 of a unit) that cuts LENGTH_NS into MOST. */
uint64_t bucket_step_for(uint64_t length_ns, uint64_t most);

/* How much of a bucket was recorded: none, if it has no samples and a CPU has lost all of its own.
 */
uint64_t bucket_recorded_ns(const struct profile *profile, uint32_t bucket, bool has_samples);

/* The gap's times, cut to the window. */
struct wall_range gap_range(const struct coverage *coverage, const struct gap *gap);

/* "ring-overflow on CPU 1, 12 lost" */
struct short_text gap_label(const struct gap *gap);

struct local_time {
    char date[24];  /* "2026-03-01" */
    char clock[12]; /* "03:12:00" */
    char zone[16];  /* "CET" */
    char offset[8]; /* "+0100" */
    long offset_seconds;
};

struct local_time local_time_at(int64_t wall);
