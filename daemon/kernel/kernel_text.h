/* Where the kernel's code lies, and which of it means that a CPU is halted. Any thread. */
#pragma once

#include "base/macros.h"

struct address_range {
    uint64_t start, end;
};

static inline bool range_holds(struct address_range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

#define PROGRAM_CALLERS 8

/* All zeros if the kernel hides its addresses. */
struct kernel_text {
    struct address_range core;
    struct address_range halt, halt_governor;
    struct address_range interrupt, softirq;
    struct address_range idle_loop;
    struct address_range seccomp; /* what calls a process's filters */
    struct address_range program_callers[PROGRAM_CALLERS];
};

/* From the lines of /proc/kallsyms. */
struct kernel_text kernel_text_parse(int kallsyms_fd);
struct kernel_text kernel_text_read(void);

/*
 * Whether the code at ADDRESS is known to run BPF programs and no classic filters, which the kernel
 * does not list. The converse cannot be known: a sample in a filter's prologue skips its caller.
 */
bool kernel_text_runs_only_programs(const struct kernel_text *text, uint64_t address);

/* For the kernel frames of a sample of the idle task, innermost first. */
bool kernel_text_is_halted(const struct kernel_text *text, const uint64_t *frames, size_t count);
bool kernel_text_is_idle_task(const struct kernel_text *text, const uint64_t *frames, size_t count);
