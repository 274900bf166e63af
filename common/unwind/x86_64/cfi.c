/* Call-frame information as the rules of x86-64. */
#include "unwind/makers.h"

#include <dwarf.h>

/* Where the kernel's signal frame has the interrupted stack pointer. */
#define SIGNAL_SP_OFFSET 160

struct expression {
    const struct cfi_operation *ops;
    size_t count;
};

static bool is_operation(const struct expression *expression, size_t index, unsigned atom)
{
    return index < expression->count && expression->ops[index].atom == atom;
}

/* sp + offset + (((ip & 15) >= N) << 3), which linkers write for the stubs of lazy binding. */
static bool parse_plt(const struct expression *cfa, struct unwind_rule *rule)
{
    enum {
        THRESHOLD_AT = 4
    };
    static const uint8_t atoms[] = {
        DW_OP_bregx, DW_OP_bregx, DW_OP_lit15, DW_OP_and,  0,
        DW_OP_ge,    DW_OP_lit3,  DW_OP_shl,   DW_OP_plus,
    };

    if (cfa->count != ARRAY_SIZE(atoms) || rule->base != REGISTER_SP ||
        cfa->ops[1].base != REGISTER_IP || cfa->ops[1].operand != 0)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(atoms); i++)
        if (i != THRESHOLD_AT && cfa->ops[i].atom != atoms[i])
            return false;
    rule->kind = RULE_PLT;
    rule->extra = (uint8_t)(cfa->ops[THRESHOLD_AT].atom - DW_OP_lit0);
    return rule->extra < 16;
}

/* *(sp + offset + 8 * index) + extra */
static bool parse_indexed(const struct expression *cfa, struct unwind_rule *rule)
{
    static const uint8_t tail[] = {DW_OP_lit8, DW_OP_mul, DW_OP_plus, DW_OP_deref,
                                   DW_OP_plus_uconst};
    int32_t index_offset;

    if (cfa->count != 2 + ARRAY_SIZE(tail) || rule->base != REGISTER_SP)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(tail); i++)
        if (cfa->ops[2 + i].atom != tail[i])
            return false;

    int32_t extra = cfa->ops[cfa->count - 1].operand;
    rule->kind = RULE_INDEXED;
    rule->extra = (uint8_t)extra;
    return cfi_parse_base(&cfa->ops[1], REGISTER_IP, &rule->base, &index_offset) && !index_offset &&
           extra <= UINT8_MAX;
}

static bool parse_cfa(const struct cfi_state *state, struct unwind_rule *rule)
{
    struct expression cfa = {state->cfa, state->cfa_count};

    if (!cfa.count || !cfi_parse_base(&cfa.ops[0], REGISTER_IP, &rule->base, &rule->offset))
        return false;
    rule->kind = cfa.count == 1 ? RULE_OFFSET : RULE_INDIRECT;
    if (cfa.count == 1 || (cfa.count == 2 && is_operation(&cfa, 1, DW_OP_deref)))
        return true;
    if (cfa.count == 3 && is_operation(&cfa, 1, DW_OP_deref) &&
        is_operation(&cfa, 2, DW_OP_plus_uconst) && cfa.ops[2].operand <= UINT8_MAX) {
        rule->extra = (uint8_t)cfa.ops[2].operand;
        return true;
    }
    return parse_plt(&cfa, rule) || parse_indexed(&cfa, rule);
}

static int16_t slot_of(struct cfi_location location)
{
    if (location.kind == CFI_UNCHANGED)
        return SLOT_UNCHANGED;
    if (location.kind == CFI_FROM_CFA && location.value > SLOT_LOST &&
        location.value < SLOT_UNCHANGED)
        return (int16_t)location.value;
    return SLOT_LOST;
}

static unsigned saved_code(int16_t slot)
{
    if (slot == SLOT_UNCHANGED)
        return SAVED_UNCHANGED;
    return slot % 8 == 0 && slot <= -16 && slot >= -8 * SAVED_MAX ? (unsigned)(-slot / 8)
                                                                  : SAVED_LOST;
}

static void parse_saved_registers(const struct cfi_state *state, struct unwind_rule *rule)
{
    struct cfi_location fp = state->registers[REGISTER_FP];

    if (fp.kind == CFI_FROM_RBP) {
        rule->flags |= RULE_FP_SLOT_FROM_FP;
        fp.kind = CFI_FROM_CFA;
    }
    rule->fp_slot = slot_of(fp);
    for (unsigned i = 0; i < SAVED_COUNT; i++)
        rule->saved |= (uint16_t)(saved_code(slot_of(state->registers[saved_register(i)]))
                                  << (SAVED_BITS * i));
}

static struct unwind_rule translate(const struct cfi_row *row)
{
    struct cfi_location return_address = row->state->registers[row->return_register];
    struct unwind_rule rule = {0};

    if (!parse_cfa(row->state, &rule))
        return rule_of_kind(RULE_UNSUPPORTED);
    if (row->is_signal) {
        bool is_the_kernels = rule.kind == RULE_INDIRECT && rule.base == REGISTER_SP &&
                              rule.offset == SIGNAL_SP_OFFSET;
        return rule_of_kind(is_the_kernels ? RULE_SIGNAL : RULE_UNSUPPORTED);
    }
    if (return_address.kind == CFI_UNDEFINED)
        return rule_of_kind(RULE_ROOT);

    if (return_address.kind == CFI_IN_REGISTER && rule.kind == RULE_OFFSET &&
        (uint64_t)return_address.value < REGISTER_IP) {
        rule.kind = RULE_RETURN_IN_REGISTER;
        rule.extra = (uint8_t)return_address.value;
    } else if (return_address.kind != CFI_FROM_CFA || return_address.value != -8) {
        return rule_of_kind(RULE_UNSUPPORTED);
    }
    parse_saved_registers(row->state, &rule);
    return rule;
}

static void add_row(void *rows, const struct cfi_row *row)
{
    rows_add(rows, row->range.start, row->range.end,
             row->state ? translate(row) : rule_of_kind(RULE_UNSUPPORTED));
}

void x86_64_add_cfi_rows(const struct elf_file *file, struct elf_frames *frames,
                         struct elf_range range, struct rows *rows)
{
    (void)file;
    cfi_read_rows(frames, range, add_row, rows);
}
