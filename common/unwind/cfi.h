/* Runs the call-frame instructions of a function, which give a row for each stretch of it. */
#pragma once

#include "elf/frames.h"
#include "unwind/table.h"

/* The general registers of both architectures, and x86-64's return address. */
#define CFI_REGISTERS 32
#define CFI_OPERATIONS_MAX 9

bool cfi_has_debug_frame(const struct elf_file *file);

/* Where the caller's value of a register is. */
struct cfi_location {
    enum {
        CFI_UNCHANGED,
        CFI_LOST,
        CFI_UNDEFINED,
        CFI_FROM_CFA,
        CFI_FROM_RBP, /* on x86-64 */
        CFI_IN_REGISTER
    } kind;
    int32_t value;
};

/* A step of a DWARF expression. */
struct cfi_operation {
    uint8_t atom; /* DW_OP_bregx stands for all that add to a register */
    uint8_t base;
    int32_t operand;
};

struct cfi_state {
    struct cfi_operation cfa[CFI_OPERATIONS_MAX];
    size_t cfa_count; /* 0 if it takes more, or other operations than the unwinder knows */
    bool is_expression;
    struct cfi_location registers[CFI_REGISTERS];
};

struct cfi_row {
    struct elf_range range;
    const struct cfi_state *state; /* NULL where the section is damaged */
    unsigned return_register;
    bool is_signal;
};

typedef void cfi_row_handler(void *context, const struct cfi_row *row);

/* RANGE lies inside one of the listed functions. The rows cover it, in order. */
void cfi_read_rows(struct elf_frames *frames, struct elf_range range, cfi_row_handler *handle,
                   void *context);

/* False unless the operation is a register whose number is below LIMIT, plus an offset. */
bool cfi_parse_base(const struct cfi_operation *operation, unsigned limit, uint8_t *ret_base,
                    int32_t *ret_offset);
