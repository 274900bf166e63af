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
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define UNWIND_HOST_ARCH UNWIND_ARCH_AARCH64
/* x0 to x30, the stack pointer and the program counter, in the order of struct user_pt_regs. */
#define UNWIND_REGISTER_MASK 0x1ffffffffULL
#else
#define UNWIND_HOST_ARCH UNWIND_ARCH_OTHER
/* There are no rules for this architecture: ask for no registers and no stack. */
#define UNWIND_REGISTER_MASK 0ULL
#endif

/* What is left of a return address on this machine's stacks without its signature. */
#define UNWIND_ADDRESS_MASK (UNWIND_HOST_ARCH == UNWIND_ARCH_AARCH64 ? (1ULL << 48) - 1 : ~0ULL)
