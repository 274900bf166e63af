#include "unwind/aarch64/instruction.h"

#define NOP 0xd503201fU
#define SYSTEM_CALL_RT_SIGRETURN 139U
#define NO_REGISTER UINT8_MAX

static uint32_t field(uint32_t word, unsigned lowest, unsigned bits)
{
    return word >> lowest & ((1U << bits) - 1);
}

static int32_t signed_field(uint32_t word, unsigned lowest, unsigned bits)
{
    uint32_t sign = 1U << (bits - 1);

    return (int32_t)(field(word, lowest, bits) ^ sign) - (int32_t)sign;
}

static struct operation plain(enum operation_kind kind)
{
    return (struct operation){.kind = kind};
}

static struct operation writing(unsigned first, unsigned second)
{
    return (struct operation){.writes_fp = first == AARCH64_FP || second == AARCH64_FP,
                              .writes_lr = first == AARCH64_LR || second == AARCH64_LR};
}

static struct operation jumping(enum operation_kind kind, int32_t instructions)
{
    return (struct operation){.kind = kind,
                              .value = instructions * INSTRUCTION_BYTES,
                              .writes_lr = kind == OPERATION_CALL};
}

static struct operation decode_control(uint32_t word)
{
    if ((word & 0x7c000000) == 0x14000000) /* b, bl */
        return jumping(word >> 31 ? OPERATION_CALL : OPERATION_JUMP, signed_field(word, 0, 26));
    if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) /* b.cond, cbz */
        return jumping(OPERATION_BRANCH, signed_field(word, 5, 19));
    if ((word & 0x7e000000) == 0x36000000) /* tbz */
        return jumping(OPERATION_BRANCH, signed_field(word, 5, 14));
    if ((word & 0xffa00000) == 0xd4200000 || (word & 0xffe00000) == 0xd4400000) /* brk, hlt */
        return plain(OPERATION_TRAP);
    if ((word & 0xfe000000) != 0xd6000000)
        return plain(word == NOP ? OPERATION_PADDING : OPERATION_OTHER);

    /* Each has forms that authenticate the target. */
    switch (field(word, 21, 3)) {
    case 0:
        return (struct operation){.kind = OPERATION_INDIRECT_JUMP,
                                  .registers = {(uint8_t)field(word, 5, 5)}};
    case 1:
        return (struct operation){.kind = OPERATION_INDIRECT_CALL, .writes_lr = true};
    case 2:
        return plain(OPERATION_RETURN);
    default:
        return plain(OPERATION_TRAP);
    }
}

static struct operation decode_add(uint32_t word)
{
    unsigned to = field(word, 0, 5), from = field(word, 5, 5);
    int32_t amount = (int32_t)(field(word, 10, 12) << 12 * field(word, 22, 1));

    if (field(word, 30, 1))
        amount = -amount;
    if (to == AARCH64_SP && from == AARCH64_SP)
        return (struct operation){.kind = OPERATION_MOVE_SP, .sp_change = amount};
    if (to == AARCH64_FP && from == AARCH64_SP)
        return (struct operation){.kind = OPERATION_SET_FP, .value = amount, .writes_fp = true};
    if (to == AARCH64_SP && from == AARCH64_FP)
        return (struct operation){.kind = OPERATION_SP_FROM_FP, .value = amount};
    return to == AARCH64_SP ? plain(OPERATION_LOSE_SP) : writing(to, to);
}

static struct operation decode_arithmetic(uint32_t word)
{
    unsigned to = field(word, 0, 5);
    /* Elsewhere 31 is the zero register. */
    bool may_write_sp = (word & 0x3fe00000) == 0x0b200000 || /* add, sub: extended register */
                        (word & 0x3f000000) == 0x11000000 || /* add, sub: 32 bits, or tagged */
                        ((word & 0x1f800000) == 0x12000000 && field(word, 29, 2) != 3); /* and */

    if ((word & 0xbf800000) == 0x91000000)
        return decode_add(word);
    return to == AARCH64_SP && may_write_sp ? plain(OPERATION_LOSE_SP) : writing(to, to);
}

struct transfer {
    unsigned second; /* register, or NO_REGISTER */
    int32_t offset;
    bool is_load, is_whole; /* whole: 64 bits of general registers */
    bool moves_base, moves_after;
};

static struct operation decode_transfer(uint32_t word, struct transfer transfer)
{
    unsigned first = field(word, 0, 5);
    bool is_vector = field(word, 26, 1);
    struct operation operation =
        transfer.is_load && !is_vector ? writing(first, transfer.second) : plain(OPERATION_OTHER);

    if (field(word, 5, 5) != AARCH64_SP)
        return operation;
    operation.sp_change = transfer.moves_base ? transfer.offset : 0;
    if (!transfer.is_load && !is_vector && transfer.is_whole) {
        operation.kind = OPERATION_STORE;
        operation.value = transfer.moves_after ? 0 : transfer.offset;
        operation.registers[0] = (uint8_t)first;
        operation.registers[1] = (uint8_t)transfer.second;
    }
    return operation;
}

static struct operation decode_pair(uint32_t word)
{
    unsigned size = field(word, 30, 2), mode = field(word, 23, 2);
    bool is_load = field(word, 22, 1);
    /* A store of size 1 is stgp, which counts in granules of memory tags. */
    int32_t scale = field(word, 26, 1) ? 4 << size : size == 2 ? 8 : size && !is_load ? 16 : 4;

    return decode_transfer(word, (struct transfer){.second = field(word, 10, 5),
                                                   .offset = signed_field(word, 15, 7) * scale,
                                                   .is_load = is_load,
                                                   .is_whole = size == 2,
                                                   .moves_base = mode & 1,
                                                   .moves_after = mode == 1});
}

static struct operation decode_memory(uint32_t word)
{
    struct transfer single = {
        .second = NO_REGISTER, .is_load = field(word, 22, 2), .is_whole = field(word, 30, 2) == 3};
    unsigned mode = field(word, 10, 2);

    if ((word & 0x3a000000) == 0x28000000)
        return decode_pair(word);
    if ((word & 0x3b000000) == 0x39000000) { /* unsigned offset */
        single.offset = (int32_t)field(word, 10, 12) * 8;
        return decode_transfer(word, single);
    }
    if ((word & 0x3b200000) == 0x38000000) { /* signed offset */
        single.offset = signed_field(word, 12, 9);
        single.moves_base = mode & 1;
        single.moves_after = mode == 1;
        return decode_transfer(word, single);
    }
    /* Lists of vectors and memory tags, where they move their base. */
    if (field(word, 5, 5) == AARCH64_SP &&
        ((word & 0xbe800000) == 0x0c800000 || (word & 0xff200400) == 0xd9200400))
        return plain(OPERATION_LOSE_SP);
    return plain(OPERATION_OTHER);
}

struct operation aarch64_decode(uint32_t word)
{
    if ((word & 0x1c000000) == 0x14000000)
        return decode_control(word);
    if ((word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000)
        return decode_arithmetic(word);
    if ((word & 0x0a000000) == 0x08000000)
        return decode_memory(word);
    if ((word & 0xffa0f01f) == 0x0420501f) /* addvl, addpl */
        return plain(OPERATION_LOSE_SP);
    return plain(word >> 16 ? OPERATION_OTHER : OPERATION_TRAP);
}

size_t aarch64_find_signal_return(const struct aarch64_code *code)
{
    size_t at = 0;

    while (at < code->count &&
           (instruction_at(code, at) != INSTRUCTION_CHOOSE_CALL(SYSTEM_CALL_RT_SIGRETURN) ||
            instruction_at(code, at + 1) != INSTRUCTION_SYSTEM_CALL))
        at++;
    return at;
}
