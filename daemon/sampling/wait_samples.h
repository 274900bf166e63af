/* Turns a record of the wait probe into what the sample encoder takes. Any thread. */
#pragma once

#include "kernel/ring.h"
#include "kernel/wait_probe.bpf.h"

/* The sample points into this, and into the record. */
struct wait_samples {
    struct ring_sample sample; /* lacks only its time and its wait */
    struct ring_wait waits[2]; /* blocked, then queued for a CPU */
    size_t count;
    uint64_t registers[PROBE_REGISTERS];
    uint64_t chain[PROBE_FRAMES_MAX];
};

/* STACK_ROOM is how much of the stack the probe was asked to copy. */
void wait_samples_make(const struct probe_record *record, size_t stack_room,
                       struct wait_samples *ret);
