/* How much memory the daemon may take. Any thread. */
#pragma once

#include "base/macros.h"

/* The least of the host's memory and the limits of our cgroup and its ancestors, as they are now.
 */
uint64_t memory_limit(void);
