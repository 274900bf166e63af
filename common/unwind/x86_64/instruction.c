/*
 * Only lengths and a few effects on the frame are needed, which two tables of opcodes give. Zydis
 * (0.7 MB in Debian 12) or Capstone (6.5 MB) would replace the tables but not the code that tells
 * the effects, and would add a library to the loader, which is started anew after each idle spell.
 */
#include "unwind/x86_64/instruction.h"

#include "base/cursor.h"

#define INSTRUCTION_MAX_BYTES 15
#define REX_WIDE 8
#define REX_REG 4
#define REX_RM 1
/* The encoding's register numbers, which are not DWARF's. */
#define SP 4
#define FP 5

/*
 * What follows each opcode.
 *   .  nothing      m  ModRM         b  1 byte    B  ModRM and 1 byte   w  2 bytes    e  3 bytes
 *   z  2 or 4       Z  ModRM and z   d  4 bytes   v  2, 4 or 8          a  an address
 *   g  ModRM, and for `test` an immediate         p  it is a prefix     r  it is REX
 *   0  the next table                V  VEX or EVEX                     x  it is invalid
 */
/* clang-format off */
static const char one_byte_forms[] =
    "mmmmbzxxmmmmbzx0" "mmmmbzxxmmmmbzxx" "mmmmbzpxmmmmbzpx" "mmmmbzpxmmmmbzpx"
    "rrrrrrrrrrrrrrrr" "................" "xxVmppppzZbB...." "bbbbbbbbbbbbbbbb"
    "BZxBmmmmmmmmmmmm" "..........x....." "aaaa....bz......" "bbbbbbbbvvvvvvvv"
    "BBw.VVBZe.w..bx." "mmmmxxx.mmmmmmmm" "bbbbbbbbddxb...." "p.pp..gg......mm";
static const char two_byte_forms[] =
    "mmmmx.....x.xm.B" "mmmmmmmmmmmmmmmm" "mmmmxxxxmmmmmmmm" "......x.0x0xxxxx"
    "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmmmmmmm"
    "dddddddddddddddd" "mmmmmmmmmmmmmmmm" "...mBmmm...mBmmm" "mmmmmmmmmmBmmmmm"
    "mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm";
/* clang-format on */
_Static_assert(sizeof(one_byte_forms) == 257 && sizeof(two_byte_forms) == 257, "a form an opcode");

struct fields {
    enum {
        MAP_ONE_BYTE,
        MAP_TWO_BYTE,
        MAP_OTHER
    } map;
    uint8_t opcode, rex;
    bool short_operand, short_address;
    /* ModRM; `reg` and `rm` include their REX bits, and `group` is `reg` without. */
    bool has_modrm, rm_is_register, is_sp_relative;
    uint8_t reg, rm, group;
    int64_t displacement, immediate;
};

static char read_vector_opcode(struct cursor *code, struct fields *fields)
{
    uint8_t prefix = fields->opcode, first = cursor_u8(code);
    unsigned map = prefix == 0xc5 ? 1 : first & 7;

    cursor_take(code, prefix == 0xc5 ? 0 : prefix == 0xc4 ? 1 : 2);
    fields->map = MAP_OTHER;
    fields->opcode = cursor_u8(code);
    if (map == 1 && fields->opcode == 0x77)
        return '.';
    return map == 3 || (map == 1 && two_byte_forms[fields->opcode] == 'B') ? 'B' : 'm';
}

static char read_opcode(struct cursor *code, struct fields *fields)
{
    char form;

    for (;;) {
        fields->opcode = cursor_u8(code);
        form = one_byte_forms[fields->opcode];
        if (form != 'p' && form != 'r')
            break;
        fields->rex = form == 'r' ? fields->opcode : 0;
        fields->short_operand |= fields->opcode == 0x66;
        fields->short_address |= fields->opcode == 0x67;
    }
    if (form == 'V')
        return read_vector_opcode(code, fields);
    if (form != '0')
        return form;

    fields->map = MAP_TWO_BYTE;
    fields->opcode = cursor_u8(code);
    if (two_byte_forms[fields->opcode] != '0')
        return two_byte_forms[fields->opcode];
    fields->map = MAP_OTHER;
    cursor_u8(code);
    return fields->opcode == 0x3a ? 'B' : 'm';
}

static int64_t read_signed(struct cursor *code, size_t size)
{
    if (size == 1)
        return (int8_t)cursor_u8(code);
    if (size == 4)
        return (int32_t)cursor_u32(code);
    cursor_take(code, size);
    return 0;
}

static void read_modrm(struct cursor *code, struct fields *fields)
{
    uint8_t modrm = cursor_u8(code), mode = modrm >> 6, base = modrm & 7;

    fields->has_modrm = true;
    fields->group = (modrm >> 3) & 7;
    fields->reg = fields->group | (fields->rex & REX_REG ? 8 : 0);
    fields->rm = base | (fields->rex & REX_RM ? 8 : 0);
    fields->rm_is_register = mode == 3;
    if (mode == 3)
        return;
    if (base == SP) {
        uint8_t sib = cursor_u8(code);

        fields->is_sp_relative = sib == 0x24 && !(fields->rex & 3);
        base = sib & 7;
    }
    fields->displacement = read_signed(code, mode == 1 ? 1 : mode == 2 || base == FP ? 4 : 0);
}

static size_t immediate_size(char form, const struct fields *fields)
{
    size_t operand = fields->short_operand && !(fields->rex & REX_WIDE) ? 2 : 4;

    switch (form) {
    case 'b':
    case 'B':
        return 1;
    case 'w':
        return 2;
    case 'e':
        return 3;
    case 'd':
        return 4;
    case 'z':
    case 'Z':
        return operand;
    case 'v':
        return fields->rex & REX_WIDE ? 8 : operand;
    case 'a':
        return fields->short_address ? 4 : 8;
    case 'g':
        return fields->group > 1 ? 0 : fields->opcode == 0xf6 ? 1 : operand;
    default:
        return 0;
    }
}

static struct instruction effect(enum instruction_effect kind, int64_t value)
{
    return (struct instruction){.effect = kind, .value = value};
}

/* The register that an ordinary move or arithmetic instruction writes, or -1. */
static int destination(const struct fields *fields)
{
    uint8_t opcode = fields->opcode;
    bool is_arithmetic = opcode < 0x38;

    if ((is_arithmetic && (opcode & 7) == 3) || opcode == 0x8b || opcode == 0x8d ||
        (opcode == 0x87 && fields->reg == SP))
        return fields->reg;
    if ((is_arithmetic && (opcode & 7) == 1) || opcode == 0x87 || opcode == 0x89 ||
        opcode == 0xc7 || ((opcode == 0x81 || opcode == 0x83) && fields->group != 7))
        return fields->rm_is_register ? fields->rm : -1;
    return -1;
}

static struct instruction classify_modrm(const struct fields *fields)
{
    static const enum instruction_effect group_ff[8] = {
        [2] = EFFECT_INDIRECT_CALL, [4] = EFFECT_INDIRECT_JUMP, [6] = EFFECT_MOVE_SP};
    uint8_t opcode = fields->opcode;
    int written = destination(fields);

    if (opcode == 0xff)
        return effect(group_ff[fields->group], -8);
    if (opcode == 0x8f)
        return effect(EFFECT_MOVE_SP, 8);
    if (written == FP && (opcode == 0x89 || opcode == 0x8b) && fields->rm_is_register &&
        (fields->reg == SP || fields->rm == SP))
        return effect(EFFECT_SET_FP, 0);
    if (written != SP)
        return effect(EFFECT_NONE, 0);
    if ((opcode == 0x81 || opcode == 0x83) && (fields->group == 0 || fields->group == 5))
        return effect(EFFECT_MOVE_SP, fields->group == 0 ? fields->immediate : -fields->immediate);
    if (opcode == 0x8d && fields->is_sp_relative)
        return effect(EFFECT_MOVE_SP, fields->displacement);
    return effect(EFFECT_LOSE_SP, 0);
}

static struct instruction classify_plain(const struct fields *fields)
{
    bool is_fp = (fields->opcode & 7) == FP && !(fields->rex & REX_RM);

    switch (fields->opcode) {
    case 0x50 ... 0x57:
        return effect(is_fp ? EFFECT_PUSH_FP : EFFECT_MOVE_SP, -8);
    case 0x58 ... 0x5f:
        return effect(is_fp ? EFFECT_POP_FP : EFFECT_MOVE_SP, 8);
    case 0x68: /* push $N */
    case 0x6a:
    case 0x9c: /* pushf */
        return effect(EFFECT_MOVE_SP, -8);
    case 0x9d: /* popf */
        return effect(EFFECT_MOVE_SP, 8);
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        return effect(EFFECT_BRANCH, fields->immediate);
    case 0x90:
        return effect(fields->rex ? EFFECT_NONE : EFFECT_PADDING, 0);
    case 0xc2:
    case 0xc3:
        return effect(EFFECT_RETURN, 0);
    case 0xc8: /* enter */
        return effect(EFFECT_LOSE_SP, 0);
    case 0xc9:
        return effect(EFFECT_LEAVE, 0);
    case 0xcc: /* int3 */
    case 0xf4: /* hlt */
        return effect(EFFECT_TRAP, 0);
    case 0xe8:
        return effect(EFFECT_CALL, fields->immediate);
    case 0xe9:
    case 0xeb:
        return effect(EFFECT_JUMP, fields->immediate);
    default:
        return effect(EFFECT_NONE, 0);
    }
}

static struct instruction classify(const struct fields *fields)
{
    if (fields->map == MAP_ONE_BYTE)
        return fields->has_modrm ? classify_modrm(fields) : classify_plain(fields);
    if (fields->map == MAP_TWO_BYTE && (fields->opcode & 0xf0) == 0x80)
        return effect(EFFECT_BRANCH, fields->immediate);
    if (fields->map == MAP_TWO_BYTE && fields->opcode == 0x0b) /* ud2 */
        return effect(EFFECT_TRAP, 0);
    if (fields->map == MAP_TWO_BYTE && fields->opcode == 0x1f)
        return effect(EFFECT_PADDING, 0);
    return effect(EFFECT_NONE, 0);
}

struct instruction instruction_decode(const uint8_t *code, size_t size)
{
    struct cursor cursor = cursor_over(code, MIN(size, INSTRUCTION_MAX_BYTES));
    struct fields fields = {0};

    /* It is an instruction, but no program uses it: this is filling. */
    if (size >= 2 && !code[0] && !code[1])
        return (struct instruction){.effect = EFFECT_TRAP, .length = 2};

    char form = read_opcode(&cursor, &fields);
    if (form == 'm' || form == 'B' || form == 'Z' || form == 'g')
        read_modrm(&cursor, &fields);
    fields.immediate = read_signed(&cursor, immediate_size(form, &fields));
    if (form == 'x' || cursor.overrun)
        return (struct instruction){.effect = EFFECT_TRAP, .length = 1};

    struct instruction instruction = classify(&fields);
    instruction.length = (uint8_t)(cursor.at - code);
    return instruction;
}
