/* Rules from .eh_frame or .debug_frame, as libdw interprets them. */
#pragma once

#include "elf/elf.h"
#include "unwind/rows.h"

#include <elfutils/libdw.h>

/* Set the first two members; the section is opened when it is first needed. */
struct cfi_reader {
    const struct elf_file *file;
    enum elf_frame_section section;
    Dwarf_CFI *cfi;
    struct elf_file *view; /* for .debug_frame */
    Dwarf *dwarf;
    size_t ranges_read;
};

void cfi_reader_done(struct cfi_reader *reader);

/* RANGE lies inside one of elf_file_frame_ranges. */
void cfi_add_rows(struct cfi_reader *reader, struct elf_range range, struct rows *rows);
