/*
 * The function table of a Go program (Go 1.16 and later, 64-bit), which stripping leaves in. A
 * table does not change once found, so threads may share it.
 */
#pragma once

#include "base/cursor.h"
#include "elf/elf.h"

/* It points into the elf_file. Only `count` is for callers. */
struct go_table {
    size_t count;
    unsigned version; /* the Go release that introduced the layout: 16, 18 or 20 */
    uint64_t text_start;
    struct cursor names, values, functions;
};

struct go_function {
    struct elf_range range; /* with the padding that follows it */
    const char *name;
    bool is_top_frame; /* nothing calls it: stacks end here */
    bool switches_stack;
    /* Go's pc-value encoding of how far the stack pointer is below its value at entry. */
    struct cursor stack_depths;
};

/* False if FILE has no such table. */
bool go_table_find(const struct elf_file *file, struct go_table *ret);

/* Functions are in address order unless the file is damaged. False for a damaged entry. */
bool go_table_function(const struct go_table *table, size_t index, struct go_function *ret);
