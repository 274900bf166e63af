/*
 * What struct unwind_rule means on aarch64. The CFA is the caller's stack pointer. `fp_slot` and
 * `return_slot` count words from the base register, because compilers save both near that however
 * large the frame is. A `return_slot` of SLOT_UNCHANGED means that the return address is still in
 * register `extra`. The two, side by side, are a frame record, and RULE_CALLS_WITH_FRAME says that
 * the function points x29 at it.
 */
#pragma once

#include "unwind/rule.h"

/* The architecture's own numbers, which DWARF, perf and the signal frame share. */
#define AARCH64_FP 29
#define AARCH64_LR 30
#define AARCH64_SP 31
#define AARCH64_PC 32

#define INSTRUCTION_BYTES 4

/* Our number for one of those. Three registers trade places, to be where the walk expects them. */
static inline uint8_t aarch64_register(unsigned number)
{
    switch (number) {
    case AARCH64_FP:
        return REGISTER_FP;
    case AARCH64_SP:
        return REGISTER_SP;
    case AARCH64_PC:
        return REGISTER_IP;
    case REGISTER_FP:
        return AARCH64_FP;
    case REGISTER_SP:
        return AARCH64_SP;
    case REGISTER_IP:
        return AARCH64_PC;
    default:
        return (uint8_t)number;
    }
}

/* For a function that has saved nothing. */
static inline struct unwind_rule aarch64_leaf_rule(enum rule_kind kind)
{
    return (struct unwind_rule){.kind = (uint8_t)kind,
                                .base = REGISTER_SP,
                                .fp_slot = SLOT_UNCHANGED,
                                .return_slot = SLOT_UNCHANGED,
                                .extra = AARCH64_LR};
}

static inline bool is_on_stack(int16_t slot)
{
    return slot != SLOT_UNCHANGED && slot != SLOT_LOST;
}

static inline int16_t slot_at(int64_t bytes_from_base)
{
    int64_t words = bytes_from_base / 8;

    if (bytes_from_base % 8 || words <= SLOT_LOST || words >= SLOT_UNCHANGED)
        return SLOT_LOST;
    return (int16_t)words;
}

static inline bool has_frame_record(const struct unwind_rule *rule)
{
    return is_on_stack(rule->fp_slot) && is_on_stack(rule->return_slot) &&
           rule->return_slot == rule->fp_slot + 1;
}
