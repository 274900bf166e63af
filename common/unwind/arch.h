/* The architectures that can be unwound. Every build has the unwinders of all. */
#pragma once

enum unwind_arch {
    UNWIND_ARCH_X86_64,
    UNWIND_ARCH_AARCH64,
    UNWIND_ARCH_OTHER,
};

/* What this machine's kernel gives, and must copy for the unwinder. */
#ifdef __x86_64__
#define UNWIND_HOST_ARCH UNWIND_ARCH_X86_64
/* For attr.sample_regs_user: the sixteen general registers and the instruction pointer. */
#define UNWIND_REGISTER_MASK 0xff01ffULL
#else
#define UNWIND_HOST_ARCH UNWIND_ARCH_OTHER
/* There are no rules for this architecture: ask for no registers and no stack. */
#define UNWIND_REGISTER_MASK 0ULL
#endif
