/* Names PLT stubs "function@plt", on x86-64 and AArch64. For the thread that builds the table. */
#pragma once

#include "symbols/symtab.h"

/* TABLE is finished, before and after. */
void plt_add_stubs(struct symtab *table, const struct elf_file *binary);
