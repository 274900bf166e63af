/*
 * One session's BPF programs for waits, and the ring through which they report; wait_probe.bpf.c
 * says how they work. One thread at a time.
 */
#pragma once

#include "base/macros.h"
#include "kernel/wait_probe.bpf.h"

#define WAIT_PROBE_RING_SIZE (2 * MiB)

struct wait_probe_request {
    uint32_t rate; /* samples a second: of long waits, and as many of the others */
    uint32_t pid;  /* the only process wanted, or 0 */
    /* Of the user stack of a wait that ends, and of one that goes on. 0 for no stacks. */
    uint32_t stack_size, scanned_stack_size;
    struct chain_probe *chains; /* says whose interpreter frames to capture; may be NULL */

    /* The record and its stack are valid during the call. */
    void (*take)(void *context, const struct probe_record *record);
    void *context;
};

struct wait_probe;

/* On return every thread is being timed. A failure says what this host lacks. */
int wait_probe_open(const struct wait_probe_request *request, struct wait_probe **ret);
void wait_probe_close(struct wait_probe *probe);
DEFINE_CLEANUP(struct wait_probe *, wait_probe_close)

/* Readable when the ring begins to fill. */
int wait_probe_doorbell(const struct wait_probe *probe);

/* Hands all records to `take`. */
void wait_probe_drain(struct wait_probe *probe);

/* Its threads then use up none of the rate. It may be forgotten. */
void wait_probe_ignore_cgroup(struct wait_probe *probe, uint64_t id);

/*
 * A scan reports the waits that go on, up to UNTIL_NS, which is not in the future:
 *
 *     begin_scan(); while (continue_scan() > 0) drain(); drain(); while (next_crowd()) …;
 */
int wait_probe_begin_scan(struct wait_probe *probe, enum probe_scan scan, uint64_t until_ns);

/* 1 if the ring needs draining first, 0 at the end. It gives up on memory that does not answer. */
int wait_probe_continue_scan(struct wait_probe *probe);

/* Takes a site of the scan, with the waiting that no record has reported. False after the last. */
bool wait_probe_next_crowd(struct wait_probe *probe, uint64_t *ret_site, uint64_t *ret_ns);

struct wait_probe_counts {
    uint64_t lost;          /* records for which the ring had no room */
    uint64_t without_stack; /* records that lack the user stack */
    uint64_t long_sampled;  /* long waits beyond the rate */
    uint64_t thinning;      /* by this factor fewer waits are being chosen than usual */
};

struct wait_probe_counts wait_probe_counts(const struct wait_probe *probe);
