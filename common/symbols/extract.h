/* Finds the functions of an ELF file. What is damaged is left out. One thread for each file. */
#pragma once

#include "symbols/symtab.h"

/*
 * Fills and finishes an empty TABLE from .symtab, .dynsym, MiniDebugInfo, Go's function table, the
 * PLT and the unwind data of BINARY, and from its DEBUG file, which may be NULL.
 */
void extract_functions(struct symtab *table, const struct elf_file *binary,
                       const struct elf_file *debug);

/* The same without a debug file, and only for the functions at ADDRESSES. It tends to be quicker.
 */
void extract_functions_at(struct symtab *table, const struct elf_file *binary,
                          const struct symtab_addresses *addresses);

/* Adds the functions in FILE's section of TYPE, SHT_SYMTAB or SHT_DYNSYM. */
void extract_symbol_section(struct symtab *table, const struct elf_file *file, uint32_t type);

bool has_full_symbols(const struct elf_file *file);
