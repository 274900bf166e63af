/* The clocks, in nanoseconds. Any thread. */
#pragma once

#include "base/macros.h"

#include <time.h>

#define NS_PER_US 1000ULL
#define NS_PER_MS (1000 * NS_PER_US)
#define NS_PER_SEC (1000 * NS_PER_MS)
#define NS_PER_MIN (60 * NS_PER_SEC)
#define NS_PER_HOUR (60 * NS_PER_MIN)
#define NS_PER_DAY (24 * NS_PER_HOUR)

uint64_t clock_ns(clockid_t clock);

/* CLOCK_MONOTONIC, the clock of samples. */
uint64_t monotonic_ns(void);
int64_t wall_ns(void);

struct timespec timespec_from_ns(uint64_t ns);

/* Ties sample time to the other clocks. It holds until the wall clock steps or the host sleeps. */
struct clock_anchor {
    int64_t wall_offset_ns; /* CLOCK_REALTIME - CLOCK_MONOTONIC */
    uint64_t suspended_ns;  /* CLOCK_BOOTTIME - CLOCK_MONOTONIC */
};
struct clock_anchor clock_anchor_now(void);

struct boot_id {
    uint8_t bytes[16];
};

/* All zeros if the kernel does not tell. */
struct boot_id boot_id_current(void);
bool boot_id_equal(const struct boot_id *a, const struct boot_id *b);
