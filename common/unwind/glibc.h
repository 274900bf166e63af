/* The places where glibc begins a stack without its rules saying so. Any thread. */
#pragma once

#include "elf/elf.h"

#define GLIBC_CALLERS_MAX 4

/* Link-time addresses; 0 is none. */
struct glibc_entries {
    uint64_t fiber;                      /* __start_context, to which makecontext's fibers return */
    uint64_t callers[GLIBC_CALLERS_MAX]; /* inside __libc_start_call_main and start_thread */
    size_t caller_count;
};

/* All zeros unless FILE is glibc, or has it linked in and has symbols. */
struct glibc_entries glibc_find_entries(const struct elf_file *file);

/* Whether FUNCTION is one of those that call main or a thread's function. */
bool glibc_calls_main(const struct glibc_entries *entries, struct elf_range function);
