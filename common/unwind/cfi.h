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

/* RANGE lies inside one of those ranges. */
void cfi_add_rows(struct cfi_reader *reader, struct elf_range range, struct rows *rows);
