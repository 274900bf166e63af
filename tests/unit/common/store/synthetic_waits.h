/* Made-up wait segments: whole waits are cut into pieces at the ends of rounds, as the daemon does.
 */
#pragma once

#include "synthetic.h"

struct synthetic_wait {
    uint32_t pid;              /* of a process with one thread */
    const char *program;       /* its name, and its binary's; a change stands for an exec */
    uint64_t start_ms, end_ms; /* from SYNTHETIC_START_NS */
    enum wait_kind kind;
    bool is_idle;
    uint32_t extra_weight; /* the other waits that it stands for */
    struct waker waker;
};

/* Writes what SEGMENT's time holds of WAITS, which are sorted by their ends, as a wait segment. */
void synthetic_write_waits(const char *store, const struct synthetic_segment *segment,
                           const struct synthetic_wait *waits, size_t count);
