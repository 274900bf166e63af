/* Faults beneath the storage code: the linker sends its calls of the C library through here. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum fault {
    FAULT_ONCE,       /* ENOSPC; a write gets half way first */
    FAULT_FOR_GOOD,   /* EIO from then on */
    FAULT_CRASH,      /* the process ends; a write gets half way first */
    FAULT_POWER_CUT,  /* the same, and the caller then drops what was not synced */
    FAULT_ALLOCATION, /* no memory */
    FAULTS,
};

/* Shared with child processes. */
struct injection {
    enum fault fault;
    unsigned at_call;
    atomic_uint calls;
    _Atomic uint64_t synced_size; /* of the file that was synced last */
    uint64_t synced_samples;      /* for the caller */
};
extern struct injection *injection;

void injection_setup(void);
void injection_prepare(enum fault fault, unsigned at_call);

/* For this process only. */
void injection_arm(void);
bool injection_ends_process(enum fault fault);
