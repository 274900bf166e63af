/* Source lines and inlined calls, from DWARF. One thread at a time. */
#pragma once

#include "base/buffer.h"
#include "symbols/debug_file.h"

struct source_lines;

/* The strings last as long as the source_lines. Any of them may be NULL. */
struct source_frame {
    const char *function; /* mangled */
    const char *directory, *file;
    uint32_t line;
};

bool has_source_lines(const struct elf_file *file);

/* A further file that DWARF refers to: one that dwz made, a .dwo file or a package of those. */
struct dwarf_part {
    const char *path;   /* where it should be */
    struct build_id id; /* size 0 if it has none */
    bool (*is_right)(const struct elf_file *file, void *context);
    void *context;
};

struct dwarf_search {
    bool (*find)(void *context, const struct dwarf_part *part, struct opened_elf *ret);
    void *context;
};

/* NULL if FILE has no usable DWARF. FILE and SEARCH's context must outlive the result. */
struct source_lines *source_lines_open(const struct elf_file *file, const char *binary_path,
                                       struct dwarf_search search);
void source_lines_free(struct source_lines *lines);

/* Whether a lookup has missed inlined calls, for want of a .dwo file. */
bool source_lines_lack_units(const struct source_lines *lines);

/*
 * Fills at most MAX frames, innermost first, and returns their number. All but the last were
 * inlined, and the last is the function that holds ADDRESS. 0 if the address has no line.
 */
size_t source_lines_find(struct source_lines *lines, uint64_t address, struct source_frame *frames,
                         size_t max);

/* Inlined calls alone need only some of the sections. This much of those would be in memory. */
uint64_t inlined_calls_memory(const struct elf_file *file);

/* As source_lines_open(), but only for inlined_calls_encode(). FILE loses its other DWARF. */
struct source_lines *inlined_calls_open(const struct elf_file *file, const char *binary_path,
                                        struct dwarf_search search);

/* Replaces OUT with the block of a region (see inline_table.h) of a binary with these SEGMENTS. */
void inlined_calls_encode(struct source_lines *lines, const struct elf_segment *segments,
                          size_t segment_count, uint32_t region, struct buffer *out);
