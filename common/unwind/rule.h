/*
 * How to get from a frame to its caller. The CFA is the caller's stack pointer. On x86-64, which is
 * described here, the return address lies just below it; aarch64/rule.h has what differs there.
 * Private to this folder and its tests.
 */
#pragma once

#include "base/macros.h"

/* DWARF's numbers. */
enum unwind_register {
    REGISTER_AX,
    REGISTER_DX,
    REGISTER_CX,
    REGISTER_BX,
    REGISTER_SI,
    REGISTER_DI,
    REGISTER_FP,
    REGISTER_SP,
    REGISTER_R8,
    REGISTER_R12 = 12,
    REGISTER_IP = 16,
    REGISTER_COUNT,
};

/* On any architecture. All have REGISTER_FP, REGISTER_SP and REGISTER_IP under these numbers. */
#define REGISTERS_MAX 33

enum rule_kind {
    RULE_NONE,
    RULE_UNSUPPORTED,
    RULE_ROOT,
    RULE_OFFSET,   /* CFA = base + offset */
    RULE_INDIRECT, /* CFA = *(base + offset) + extra: realigned stacks */
    RULE_PLT,      /* CFA = sp + offset, and 8 more from byte `extra` of each 16-byte stub */
    RULE_RETURN_IN_REGISTER, /* as RULE_OFFSET, with the return address in register `extra` */
    RULE_SIGNAL,             /* the kernel's signal frame is at sp */
    RULE_INDEXED,            /* CFA = *(sp + offset + 8 * base) + extra: OpenSSL's big numbers */
    RULE_FIBER_ENTRY,        /* a root that is returned to, though it made no call */
    RULE_OTHER_STACK,        /* the callers are on a stack to which nothing here leads */

    /* The rest are for code that has no call-frame information. */
    RULE_FRAME_POINTER,
    RULE_STACK_SWITCH, /* a frame pointer that may lead to another stack */
    RULE_FRAMELESS,    /* as RULE_OFFSET, but trusted only in a frame that made no call */
    RULE_AFTER_CLONE,  /* a root in the new thread, where ax is 0; else RULE_FRAMELESS */
    RULE_INFERRED,     /* aarch64: as RULE_OFFSET */
    RULE_KIND_COUNT,
};

enum rule_flag {
    RULE_FP_SLOT_FROM_FP = 1,  /* fp_slot counts from the frame pointer, not from the CFA */
    RULE_CALLS_WITH_FRAME = 2, /* the frame pointer is set up wherever this code calls */
    RULE_LOSES_SP = 4,         /* the caller's stack pointer is somewhere above the frame */
    RULE_UNPROVEN = 8,         /* the frame pointer may still be that of a caller */
    RULE_SKIPS_CALLER = 16,    /* it is the caller's, whose own address is out of reach */
    RULE_ONLY_IN_CALL = 32,    /* a root once it calls; until then it is leaving another stack */
    RULE_CALLS_MAIN = 64,      /* the C library calls main, or a thread's function, from here */
    RULE_LINKS_TWICE = 128,    /* the kernel's chain may have an entry too many for this frame */
};

/* A slot is where the caller's value of a register is saved, from the CFA, or one of these. */
#define SLOT_UNCHANGED INT16_MAX
#define SLOT_LOST INT16_MIN

/*
 * The other registers that a call preserves are bx and r12 to r15. Each has three bits, which hold
 * one of these, or N if it is saved N words below the CFA: as far as pushes can put it.
 */
#define SAVED_COUNT 5
#define SAVED_BITS 3
#define SAVED_LOST 0
#define SAVED_UNCHANGED 1
#define SAVED_MAX 7
#define SAVED_ALL_UNCHANGED 011111

static inline unsigned saved_register(unsigned index)
{
    return index ? REGISTER_R12 + index - 1 : REGISTER_BX;
}

/* It has no padding, so rules are hashed and compared whole. */
struct unwind_rule {
    int32_t offset;
    int16_t fp_slot;
    union {
        uint16_t saved;
        int16_t return_slot; /* aarch64 */
    };
    uint8_t kind, base, extra, flags;
};
_Static_assert(sizeof(struct unwind_rule) == 12, "a rule has no padding");

static inline struct unwind_rule rule_of_kind(enum rule_kind kind)
{
    return (struct unwind_rule){.kind = (uint8_t)kind, .fp_slot = SLOT_LOST};
}

/* For a function that has moved the stack pointer DEPTH bytes down since it was called. */
static inline struct unwind_rule rule_at_depth(enum rule_kind kind, int32_t depth)
{
    return (struct unwind_rule){
        .kind = (uint8_t)kind,
        .base = REGISTER_SP,
        .offset = depth + 8,
        .fp_slot = SLOT_UNCHANGED,
        .saved = depth ? SAVED_LOST : SAVED_ALL_UNCHANGED,
    };
}
