/*
 * Decodes as much of an x86-64 instruction as tells its length and what it does to the frame. Any
 * thread.
 */
#pragma once

#include "base/macros.h"

enum instruction_effect {
    EFFECT_NONE,
    EFFECT_PADDING,
    EFFECT_MOVE_SP, /* adds `value` to the stack pointer */
    EFFECT_LOSE_SP, /* sets it to something that is not known here */
    EFFECT_PUSH_FP,
    EFFECT_POP_FP,
    EFFECT_SET_FP, /* mov %rsp, %rbp */
    EFFECT_LEAVE,
    /* For these three, the target is `value` bytes past the end of the instruction. */
    EFFECT_CALL,
    EFFECT_JUMP,
    EFFECT_BRANCH,
    EFFECT_INDIRECT_CALL,
    EFFECT_INDIRECT_JUMP,
    EFFECT_RETURN,
    EFFECT_TRAP, /* also for bytes that are no instruction */
};

struct instruction {
    enum instruction_effect effect;
    uint8_t length; /* at least 1, and at most SIZE */
    int64_t value;
};

/* SIZE is at least 1. */
struct instruction instruction_decode(const uint8_t *code, size_t size);
