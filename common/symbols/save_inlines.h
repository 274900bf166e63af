/* Saving a binary's inlined functions. This parses other users' DWARF, so the loader calls it. */
#pragma once

#include "symbols/inline_table.h"
#include "symbols/save.h"

struct inlines_saved {
    uint64_t bytes;  /* of disk, more than before */
    bool was_parsed; /* false if the store had those regions */
    bool is_whole;   /* the store has every region */
};

/* Whether the binary has DWARF, or a debug file with DWARF. */
bool inlines_have_source(const struct symbol_save_request *request);

/*
 * Adds the WANTED regions to those that the store has; the request's offsets are not used. It is
 * -ENODATA without DWARF that may be used, and -EFBIG if that is too large.
 */
int inlines_save(const struct symbol_save_request *request, const struct inline_regions *wanted,
                 struct inlines_saved *ret);
