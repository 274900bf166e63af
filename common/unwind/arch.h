/* What the kernel must copy for the unwinder on the architecture that we are built for. */
#pragma once

#ifdef __x86_64__
/* For attr.sample_regs_user: the sixteen general registers and the instruction pointer. */
#define UNWIND_REGISTER_MASK 0xff01ffULL
#else
/* There are no rules for this architecture: ask for no registers and no stack. */
#define UNWIND_REGISTER_MASK 0ULL
#endif
