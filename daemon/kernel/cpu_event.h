/* A perf event on one whole CPU, with its ring. One thread at a time. */
#pragma once

#include "kernel/ring.h"

struct cpu_event_request {
    struct perf_event_attr attr; /* the clock, wake-ups and read format are added here */
    const char *name;            /* for messages */
    uint64_t ring_size, flush_size;
};

/* All zeros is closed. */
struct cpu_event {
    struct ring ring; /* smaller than asked for if locked memory ran short */
    uint64_t opened_ns;
    bool has_cgroups; /* false if the kernel refused to name cgroups */
};

struct cpu_event_reading {
    bool dead; /* its CPU has been offline; only a new event will work */
    uint64_t died_ns;
    uint64_t lost;                   /* records dropped so far, if the kernel tells */
    uint64_t enabled_ns, running_ns; /* they differ by the time that others had the counter */
};

/* The event counts at once. -ENODEV if the CPU is offline. Other errors name their remedy. */
int cpu_event_open(struct cpu_event *event, const struct cpu_event_request *request, uint32_t cpu);
void cpu_event_close(struct cpu_event *event);

/* Interrupts the CPU, so call it seldom. A closed event is dead. */
struct cpu_event_reading cpu_event_read(const struct cpu_event *event);
