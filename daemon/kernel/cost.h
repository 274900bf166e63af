/* What the daemon costs the host, with its children, running or ended. Any thread. */
#pragma once

#include <stdint.h>

struct cost {
    uint64_t cpu_us;
    uint64_t memory_bytes; /* resident */
};

struct cost cost_measure(void);
