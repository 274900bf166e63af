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

void glibc_add_caller(struct glibc_entries *entries, uint64_t address);

/* The first code whose address CODE takes, or 0. CODE is the bytes of RANGE. */
typedef uint64_t find_code_address(const struct elf_file *file, const uint8_t *code,
                                   struct elf_range range);
/* Adds each call of TARGET as a caller. */
typedef void find_calls(const uint8_t *code, struct elf_range range, uint64_t target,
                        struct glibc_entries *entries);

/* What depends on the architecture. */
struct glibc_decoder {
    find_code_address *find_code_address;
    find_calls *find_calls;
};

/* All zeros unless FILE is glibc, or has it linked in and has symbols. */
struct glibc_entries glibc_find_entries(const struct elf_file *file,
                                        const struct glibc_decoder *decoder);

/* Whether FUNCTION is one of those that call main or a thread's function. */
bool glibc_calls_main(const struct glibc_entries *entries, struct elf_range function);
