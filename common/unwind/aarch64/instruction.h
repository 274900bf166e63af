/* Decodes as much of an aarch64 instruction as tells what it does to the frame. Any thread. */
#pragma once

#include "unwind/aarch64/rule.h"

#include <endian.h>
#include <string.h>

enum operation_kind {
    OPERATION_OTHER,
    OPERATION_PADDING,
    OPERATION_MOVE_SP,    /* by `sp_change` alone */
    OPERATION_LOSE_SP,    /* sets it to something that is not known here */
    OPERATION_SET_FP,     /* x29 = sp + value */
    OPERATION_SP_FROM_FP, /* sp = x29 + value */
    OPERATION_STORE,      /* `registers`, from sp + value on, with sp as it was before */
    /* For these three, the target is `value` bytes from the instruction. */
    OPERATION_CALL,
    OPERATION_JUMP,
    OPERATION_BRANCH,
    OPERATION_INDIRECT_CALL,
    OPERATION_INDIRECT_JUMP, /* through the first of `registers` */
    OPERATION_RETURN,
    OPERATION_TRAP,
};

struct operation {
    enum operation_kind kind;
    int32_t value, sp_change;
    uint8_t registers[2];
    bool writes_fp, writes_lr;
};

#define INSTRUCTION_SYSTEM_CALL 0xd4000001U /* svc #0 */
/* mov x8, #NUMBER */
#define INSTRUCTION_CHOOSE_CALL(number) (0xd2800008U | (number) << 5)

/* A stretch of code in memory. */
struct aarch64_code {
    const uint8_t *bytes;
    size_t count; /* of instructions */
    uint64_t address;
};

/* Outside the code it is 0, which is no instruction. */
static inline uint32_t instruction_at(const struct aarch64_code *code, size_t index)
{
    uint32_t word = 0;

    if (index < code->count)
        memcpy(&word, code->bytes + INSTRUCTION_BYTES * index, sizeof(word));
    return le32toh(word);
}

static inline uint64_t address_at(const struct aarch64_code *code, size_t index)
{
    return code->address + INSTRUCTION_BYTES * index;
}

/* The index of the first of the two instructions of a signal trampoline, or `count`. */
size_t aarch64_find_signal_return(const struct aarch64_code *code);

struct operation aarch64_decode(uint32_t word);
