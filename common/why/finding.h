/* One thing that was different in a window. It owns its strings, which are outside text. */
#pragma once

#include "base/string_list.h"
#include "query/profile.h"

#define FINDING_CALLERS_MAX 2

struct finding {
    /* Those that do not apply, or are unknown, are "". */
    char *host, *comm, *unit, *container, *pod;
    char *wait;                 /* the kind, or "" for CPU time */
    char *waker;                /* who ended most of the waits, or ran meanwhile */
    char *function;             /* the one that best explains the change */
    char *new_build;            /* the binary that ran in another build than in the base */
    struct string_list callers; /* of the function, the nearest first */
    int32_t waker_pid;          /* -1 unless it was mostly one process */

    double base, current; /* cores or threads, in the function */
    double excess_ns;     /* the time that it cost */
    struct wall_range during, base_range;
    int64_t began_ns;     /* may be before the window */
    bool goes_on;         /* after the window, or up to the last that was recorded */
    bool is_new_program;  /* recorded time before it has no sample of the service */
    size_t new_processes; /* that have no sample before it; 0 unless they make most of it */

    size_t cause; /* the index of the finding that this follows from, or its own */
};
