/*
 * The inlined functions of one build, for a reader of recordings: from the tables that the daemon
 * saved, and where those have none, from DWARF. All zeros is empty. One thread at a time.
 */
#pragma once

#include "symbols/finder.h"
#include "symbols/inline_table.h"

struct inline_reader {
    struct map regions; /* by number */
    struct stored_search stores;
    bool has_sought_dwarf, is_dwarf_too_large;
    struct opened_elf dwarf_file;
    struct source_lines *lines;
};

/* All is borrowed, and the same at each call. */
struct inline_sources {
    struct finder *finder;
    const struct recorded_file *file;
    const struct symtab *layout;
    bool may_read_dwarf;
};

void inline_reader_done(struct inline_reader *reader);

/* Has the stores searched again for what they lacked. */
void inline_reader_retry(struct inline_reader *reader);

/* The mangled names at a file offset, innermost first. They last as long as READER. */
size_t inline_reader_find(struct inline_reader *reader, const struct inline_sources *sources,
                          uint64_t offset, const char *names[static INLINE_DEPTH_MAX]);
