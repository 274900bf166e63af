/* Confines perfcomp-loader before it reads anything of another user's. */
#pragma once

#include "base/macros.h"

/* Address space. A typical large binary needs a fiftieth of it, and a sanitizer terabytes. */
#define SANDBOX_MEMORY_BYTES (SANITIZED ? UINT64_MAX : GiB)

/*
 * Drops all capabilities for good, limits memory, and forbids the system calls by which a process
 * reaches the network, other processes or other programs.
 */
int sandbox_enter(void);
