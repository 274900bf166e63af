/* Source lines and inlined calls, from DWARF. One thread at a time. */
#pragma once

#include "elf/elf.h"

struct source_lines;

/* The strings last as long as the source_lines. Any of them may be NULL. */
struct source_frame {
    const char *function; /* mangled */
    const char *directory, *file;
    uint32_t line;
};

bool has_source_lines(const struct elf_file *file);

/* NULL if FILE has no usable DWARF. FILE must outlive the result. */
struct source_lines *source_lines_open(const struct elf_file *file);
void source_lines_free(struct source_lines *lines);

/*
 * Fills at most MAX frames, innermost first, and returns their number. All but the last were
 * inlined, and the last is the function that holds ADDRESS. 0 if the address has no line.
 */
size_t source_lines_find(struct source_lines *lines, uint64_t address, struct source_frame *frames,
                         size_t max);
