/*
 * JSON Lines for SQL engines: a row for each minute, session, process and stack. Any thread.
 *
 *     {"time": "2026-03-01T03:12:00Z", "time_us", "host", "labels": {…}, "session", "event", "pid",
 *      "comm", "service", "unit", "container", "pod", "cgroup", "function", "binary", "kernel",
 *      "stack": […], "truncated", "samples", "period", "cpu_ns"}
 *
 * "function", "binary" and "kernel" describe the innermost frame. "stack" begins with the
 * outermost, and its kernel frames end in "_[k]". Text that is not known is "", so that types never
 * vary.
 *
 * A profile with waits adds "wait", "idle", "waker" and "wait_ns". A wait's "function" is its site.
 */
#pragma once

#include "base/clock.h"
#include "query/query.h"

#include <stdio.h>

/* The request that the profile must come from. */
#define JSONL_DIMENSIONS                                                              \
    (PROFILE_BY_PID | PROFILE_BY_PROCESS_NAME | PROFILE_BY_CGROUP | PROFILE_BY_HOST | \
     PROFILE_BY_SESSION | PROFILE_BY_WAIT | PROFILE_BY_WAKER | PROFILE_TOTALS)
#define JSONL_STEP_NS NS_PER_MIN

/* A failed write is left in the stream's error flag. */
void jsonl_write(const struct profile *profile, FILE *out);
