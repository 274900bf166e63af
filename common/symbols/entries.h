/*
 * Reads the entries of a symbol or relocation section a few at a time, where libelf would hold the
 * whole section in memory. One thread.
 */
#pragma once

#include "base/cursor.h"
#include "elf/elf.h"

struct entries {
    const struct elf_file *file;
    uint64_t offset, left; /* of what is not yet in the batch */
    struct cursor cursor;
    uint8_t batch[48 * 256]; /* a multiple of every size of entry */
};

void entries_begin(struct entries *entries, const struct elf_file *file, const GElf_Shdr *section);

/* False at the end, or where the file cannot be read. */
bool entries_next_symbol(struct entries *entries, GElf_Sym *ret);

/* For 64-bit files only. */
bool entries_next_relocation(struct entries *entries, GElf_Rela *ret);

bool entries_symbol_at(const struct elf_file *file, const GElf_Shdr *section, uint64_t index,
                       GElf_Sym *ret);

/* The section after SECTION (NULL to begin) that has TYPE, or NULL. */
Elf_Scn *section_next_of_type(const struct elf_file *file, Elf_Scn *section, uint32_t type,
                              GElf_Shdr *ret_header);

/* The section that HEADER's sh_link names. */
bool section_linked(const struct elf_file *file, const GElf_Shdr *header, GElf_Shdr *ret);

/* Whether the file's byte order is not this machine's. */
bool file_is_swapped(const struct elf_file *file);
