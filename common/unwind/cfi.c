/*
 * libdw can only give the row at one address, and runs the function's instructions from the start
 * for each. A table wants all rows, which one pass gives several times faster.
 */
#include "unwind/cfi.h"

#include <dwarf.h>

#define REMEMBERED_MAX 16
/* They are run again for each function. Compilers write a handful. */
#define CIE_INSTRUCTIONS_MAX_BYTES 256
#define OPERAND_MASK 0x3f
#define X86_64_RBP 6

struct machine {
    const struct frame_cie *cie;
    struct cursor input;
    struct cfi_state state, initial;
    struct cfi_state *remembered;
    size_t depth;
};

bool cfi_has_debug_frame(const struct elf_file *file)
{
    return elf_file_section(file, ".debug_frame", NULL) ||
           elf_file_section(file, ".zdebug_frame", NULL);
}

bool cfi_parse_base(const struct cfi_operation *operation, unsigned limit, uint8_t *ret_base,
                    int32_t *ret_offset)
{
    if (operation->atom != DW_OP_bregx || operation->base >= limit)
        return false;
    *ret_base = operation->base;
    *ret_offset = operation->operand;
    return true;
}

static bool fits(uint64_t value)
{
    return (int64_t)value == (int32_t)value;
}

static bool make_base(uint64_t base, uint64_t offset, struct cfi_operation *ret)
{
    *ret = (struct cfi_operation){DW_OP_bregx, (uint8_t)base, (int32_t)offset};
    return base < CFI_REGISTERS && fits(offset);
}

static bool read_operation(struct cursor *input, struct cfi_operation *ret)
{
    uint8_t atom = cursor_u8(input);
    uint64_t number;

    *ret = (struct cfi_operation){.atom = atom};
    if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31)
        return make_base(atom - DW_OP_breg0, cursor_sleb128(input), ret);
    switch (atom) {
    case DW_OP_bregx:
        number = cursor_uleb128(input);
        return make_base(number, cursor_sleb128(input), ret);
    case DW_OP_plus_uconst:
        number = cursor_uleb128(input);
        ret->operand = (int32_t)number;
        return number <= INT32_MAX;
    case DW_OP_lit0 ... DW_OP_lit31:
    case DW_OP_and:
    case DW_OP_deref:
    case DW_OP_ge:
    case DW_OP_mul:
    case DW_OP_plus:
    case DW_OP_shl:
        return true;
    default:
        return false;
    }
}

/* Returns the number of operations, or 0 if the unwinder would not know them. */
static size_t read_expression(struct cursor *input, struct cfi_operation *out)
{
    uint64_t size = cursor_uleb128(input);
    const void *bytes = cursor_take(input, size);
    struct cursor expression = cursor_over(bytes, bytes ? size : 0);
    size_t count = 0;

    while (expression.left)
        if (count == CFI_OPERATIONS_MAX || !read_operation(&expression, &out[count++]))
            return 0;
    return expression.overrun ? 0 : count;
}

static void set_register(struct machine *machine, uint64_t number, struct cfi_location location)
{
    if (number < CFI_REGISTERS)
        machine->state.registers[number] = location;
}

static struct cfi_location location_of(unsigned kind, uint64_t value)
{
    return (struct cfi_location){fits(value) ? kind : CFI_LOST, (int32_t)value};
}

static struct cfi_location read_saving_expression(struct cursor *input)
{
    struct cfi_operation operations[CFI_OPERATIONS_MAX];

    if (read_expression(input, operations) != 1)
        return location_of(CFI_LOST, 0);
    if (operations->atom == DW_OP_bregx && operations->base == X86_64_RBP)
        return (struct cfi_location){CFI_FROM_RBP, operations->operand};
    return (struct cfi_location){operations->atom == DW_OP_plus_uconst ? CFI_FROM_CFA : CFI_LOST,
                                 operations->operand};
}

static uint64_t scaled(const struct machine *machine, uint64_t factor)
{
    return factor * (uint64_t)machine->cie->data_alignment;
}

/* For an instruction whose first operand was the register NUMBER. */
static struct cfi_location read_location(struct machine *machine, uint8_t code, uint64_t number)
{
    struct cursor *input = &machine->input;

    switch (code) {
    case DW_CFA_offset_extended:
        return location_of(CFI_FROM_CFA, scaled(machine, cursor_uleb128(input)));
    case DW_CFA_offset_extended_sf:
        return location_of(CFI_FROM_CFA, scaled(machine, cursor_sleb128(input)));
    case DW_CFA_GNU_negative_offset_extended:
        return location_of(CFI_FROM_CFA, scaled(machine, -cursor_uleb128(input)));
    case DW_CFA_restore_extended:
        return machine->initial.registers[number % CFI_REGISTERS];
    case DW_CFA_undefined:
        return location_of(CFI_UNDEFINED, 0);
    case DW_CFA_same_value:
        return location_of(CFI_UNCHANGED, 0);
    case DW_CFA_register:
        return location_of(CFI_IN_REGISTER, cursor_uleb128(input));
    case DW_CFA_expression:
        return read_saving_expression(input);
    case DW_CFA_val_expression:
        cursor_take(input, cursor_uleb128(input));
        return location_of(CFI_LOST, 0);
    default:
        cursor_uleb128(input);
        return location_of(CFI_LOST, 0);
    }
}

/* An offset that does not fit makes the rest of the function count as damaged. */
static bool define_cfa(struct machine *machine, uint8_t code)
{
    struct cfi_state *state = &machine->state;
    struct cursor *input = &machine->input;
    bool is_whole = code == DW_CFA_def_cfa || code == DW_CFA_def_cfa_sf;
    uint64_t base = state->cfa->base, offset = (uint64_t)state->cfa->operand;

    if (!is_whole && (state->is_expression || !state->cfa_count))
        return false;
    if (is_whole || code == DW_CFA_def_cfa_register)
        base = cursor_uleb128(input);
    if (code == DW_CFA_def_cfa || code == DW_CFA_def_cfa_offset)
        offset = cursor_uleb128(input);
    else if (code != DW_CFA_def_cfa_register)
        offset = scaled(machine, cursor_sleb128(input));
    state->is_expression = false;
    state->cfa_count = 1;
    return make_base(base, offset, state->cfa);
}

/* For one that changes the row. False if it makes no sense. */
static bool run_instruction(struct machine *machine, uint8_t code)
{
    uint64_t number = code & OPERAND_MASK;

    switch (code) {
    case DW_CFA_offset ... DW_CFA_offset + OPERAND_MASK:
        set_register(machine, number, read_location(machine, DW_CFA_offset_extended, number));
        return true;
    case DW_CFA_restore ... DW_CFA_restore + OPERAND_MASK:
        set_register(machine, number, read_location(machine, DW_CFA_restore_extended, number));
        return true;
    case DW_CFA_offset_extended ... DW_CFA_register:
    case DW_CFA_expression:
    case DW_CFA_offset_extended_sf:
    case DW_CFA_val_offset ... DW_CFA_val_expression:
    case DW_CFA_GNU_negative_offset_extended:
        number = cursor_uleb128(&machine->input);
        set_register(machine, number, read_location(machine, code, number));
        return true;
    case DW_CFA_def_cfa ... DW_CFA_def_cfa_offset:
    case DW_CFA_def_cfa_sf:
    case DW_CFA_def_cfa_offset_sf:
        return define_cfa(machine, code);
    case DW_CFA_def_cfa_expression:
        machine->state.is_expression = true;
        machine->state.cfa_count = read_expression(&machine->input, machine->state.cfa);
        return true;
    case DW_CFA_remember_state:
        if (machine->depth == REMEMBERED_MAX)
            return false;
        machine->remembered[machine->depth++] = machine->state;
        return true;
    case DW_CFA_restore_state:
        if (!machine->depth)
            return false;
        machine->state = machine->remembered[--machine->depth];
        return true;
    case DW_CFA_GNU_args_size:
        cursor_uleb128(&machine->input);
        return true;
    /* The second says whether the return address is signed; signatures are always stripped. */
    case DW_CFA_nop:
    case DW_CFA_AARCH64_negate_ra_state:
        return true;
    default:
        return false;
    }
}

/* Runs the instructions of one row. *RET_STEPS is its length, or UINT64_MAX for the last. */
static bool run_row(struct machine *machine, uint64_t *ret_steps)
{
    struct cursor *input = &machine->input;

    for (*ret_steps = UINT64_MAX; input->left && *ret_steps == UINT64_MAX;) {
        uint8_t code = cursor_u8(input);

        if ((code & ~OPERAND_MASK) == DW_CFA_advance_loc)
            *ret_steps = code & OPERAND_MASK;
        else if (code == DW_CFA_advance_loc1)
            *ret_steps = cursor_u8(input);
        else if (code == DW_CFA_advance_loc2)
            *ret_steps = cursor_u16(input);
        else if (code == DW_CFA_advance_loc4)
            *ret_steps = cursor_u32(input);
        else if (!run_instruction(machine, code))
            return false;
    }
    return !input->overrun;
}

/* Returns how far the rows have covered RANGE. */
static uint64_t run_function(const struct frame_description *function, struct elf_range range,
                             cfi_row_handler *handle, void *context)
{
    const struct frame_cie *cie = &function->cie;
    struct cfi_state remembered[REMEMBERED_MAX];
    struct machine machine = {.cie = cie, .input = cie->instructions, .remembered = remembered};
    uint64_t address = function->range.start, steps, length;

    if (cie->instructions.left > CIE_INSTRUCTIONS_MAX_BYTES ||
        cie->return_register >= CFI_REGISTERS || !run_row(&machine, &steps) || steps != UINT64_MAX)
        return range.start;
    machine.initial = machine.state;
    machine.input = function->instructions;
    while (range.start < range.end && run_row(&machine, &steps)) {
        bool is_last = __builtin_mul_overflow(steps, cie->code_alignment, &length) ||
                       steps == UINT64_MAX || length >= range.end - address;

        address = is_last ? range.end : address + length;
        if (address <= range.start)
            continue;
        handle(context, &(struct cfi_row){{range.start, address},
                                          &machine.state,
                                          (unsigned)cie->return_register,
                                          cie->is_signal});
        range.start = address;
    }
    return range.start;
}

void cfi_read_rows(struct elf_frames *frames, struct elf_range range, cfi_row_handler *handle,
                   void *context)
{
    struct frame_description function;

    if (elf_frames_find(frames, range.start, &function))
        range.start = run_function(&function, range, handle, context);
    if (range.start < range.end)
        handle(context, &(struct cfi_row){.range = range});
}
