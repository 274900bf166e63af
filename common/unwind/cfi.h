/* Rules from .eh_frame or .debug_frame, as libdw interprets them. Any thread. */
#pragma once

#include "elf/elf.h"
#include "unwind/table.h"

#include <elfutils/libdw.h>

/* All zeros is closed. */
struct cfi_reader {
    struct elf_file *view; /* the file again, with its section headers arranged for libdw */
    Dwarf *dwarf;          /* for .debug_frame */
    Dwarf_CFI *cfi;
    bool is_indexed;
    size_t ranges_read;
};

/*
 * RET_RANGES is the code that the section describes, if there is such a section. Unless WANTED is
 * NULL, they are exact only there; see elf_file_frame_ranges_near().
 */
int cfi_reader_open_eh_frame(struct cfi_reader *reader, const struct elf_file *file,
                             const struct elf_ranges *wanted, struct elf_ranges *ret_ranges);

bool cfi_has_debug_frame(const struct elf_file *file);

/* HOLDER is FILE, or its debug file. */
int cfi_reader_open_debug_frame(struct cfi_reader *reader, const struct elf_file *file,
                                const struct elf_file *holder, struct elf_ranges *ret_ranges);

void cfi_reader_done(struct cfi_reader *reader);

struct cfi_row {
    struct elf_range range;
    Dwarf_Frame *frame; /* NULL where the section is damaged */
    int return_register;
    bool is_signal;
};

typedef void cfi_row_handler(void *context, const struct cfi_row *row);

/* RANGE lies inside one of those ranges. The rows cover it, in order. */
void cfi_read_rows(struct cfi_reader *reader, struct elf_range range, cfi_row_handler *handle,
                   void *context);

/* False unless OP is a register whose number is below LIMIT, plus an offset. */
bool cfi_parse_base(const Dwarf_Op *op, unsigned limit, uint8_t *ret_base, int32_t *ret_offset);

/* Where the caller's value of a register is. */
struct cfi_location {
    enum {
        CFI_LOST,
        CFI_UNDEFINED,
        CFI_UNCHANGED,
        CFI_FROM_CFA,
        CFI_FROM_RBP, /* on x86-64 */
        CFI_IN_REGISTER
    } kind;
    int64_t value;
};

struct cfi_location cfi_locate_register(Dwarf_Frame *frame, int number);
