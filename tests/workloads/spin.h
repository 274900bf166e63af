/* Burning CPU time, for workloads whose profile must not depend on the machine's load. */
#pragma once

#include <time.h>

/* A function that keeps its name, and one that also keeps its frame when it ends in a call. */
#ifdef __clang__
#define NAMED __attribute__((noinline))
#define FRAME __attribute__((noinline, disable_tail_calls))
#else
#define NAMED __attribute__((noipa))
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif

static inline double thread_cpu_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Always inlined, so that nearly all samples fall in the caller itself. */
__attribute__((always_inline)) static inline void spin(double cpu_seconds)
{
    double end = thread_cpu_seconds() + cpu_seconds;

    do {
        for (int i = 0; i < 200000; i++)
            __asm__ volatile("");
    } while (thread_cpu_seconds() < end);
}
