/* Makes the unwind table of a binary. It takes up to a second, and needs libdw. Any thread. */
#pragma once

#include "base/buffer.h"
#include "elf/elf.h"
#include "unwind/table.h"

/*
 * Replaces OUT with bytes for unwind_table_adopt. A file for neither x86-64 nor aarch64 is
 * -ENOEXEC, and one whose table would pass UNWIND_TABLE_MAX_BYTES is -EFBIG.
 */
int unwind_table_build(const struct elf_file *file, struct buffer *out);

/*
 * The same rules, but only for the functions that reach into PAGES; NULL is the whole file. With an
 * .eh_frame_hdr, no other function is looked at. DEBUG is a debug file whose .debug_frame stands in
 * for the file's own, or NULL. -E2BIG if the part would be slow, so that only the whole is worth
 * it.
 */
int unwind_table_build_pages(const struct elf_file *file, const struct elf_file *debug,
                             const struct unwind_pages *pages, struct buffer *out);

/* Builds and adopts, for programs that parse binaries themselves. */
int unwind_table_load(const struct elf_file *file, struct unwind_table **ret);
int unwind_table_load_with(const struct elf_file *file, const struct elf_file *debug,
                           struct unwind_table **ret);
