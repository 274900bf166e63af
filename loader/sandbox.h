/* Confines perfcomp-loader before it reads anything of another user's. */
#pragma once

#include "base/macros.h"

/* Sanitizers reserve terabytes of address space, and trace their own process to find leaks. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

/* Address space. A typical large binary needs a fiftieth of it. */
#define SANDBOX_MEMORY_BYTES (SANITIZED ? UINT64_MAX : GiB)

/*
 * Drops all capabilities for good, limits memory, and forbids the system calls by which a process
 * reaches the network, other processes or other programs.
 */
int sandbox_enter(void);
