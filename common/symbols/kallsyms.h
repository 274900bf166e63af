/* The kernel's list of symbols, /proc/kallsyms or a copy. Any thread. */
#pragma once

#include "base/line_reader.h"
#include "symbols/symtab.h"

#include <stdio.h>

/* Where recordings and stored lists have the kernel's text. x86-64 kernels are linked there. */
#define STORED_KERNEL_START 0xffffffff81000000ULL

#define KALLSYMS_PATH "/proc/kallsyms"
#define KERNEL_NOTES_PATH "/sys/kernel/notes"
#define KALLSYMS_MAX_BYTES (256 * MiB)

/* The strings are valid until the next line is read. */
struct kernel_symbol {
    uint64_t address; /* 0 if the reader may not see it */
    char type;
    bool is_code;
    const char *name;
    const char *module; /* without its brackets; NULL for the kernel itself */
};

/* Skips malformed lines. False at the end. */
bool kallsyms_next(struct line_reader *reader, struct kernel_symbol *ret);

/*
 * Fills and finishes an empty TABLE with the functions of the kernel itself, so that a "file
 * offset" is the distance from the symbol ANCHOR. False if that has no address.
 */
bool kallsyms_read(struct symtab *table, int fd, const char *anchor);

/* Whether the list has the kernel elsewhere than at STORED_KERNEL_START. */
bool kallsyms_needs_rebasing(int fd);

/*
 * Copies the functions of the kernel itself, moved to STORED_KERNEL_START. Writes no more than ROOM
 * bytes, and gives the size of the whole: 0 if the addresses are hidden.
 */
uint64_t kallsyms_copy_rebased(int fd, FILE *out, uint64_t room);

/* From a file of ELF notes under /sys. */
bool kernel_build_id(const char *notes_path, struct build_id *ret);
