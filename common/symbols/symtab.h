/*
 * The functions of one binary, by link-time address. Add to it, call symtab_finish(), then look up.
 * All zeros is empty. One thread at a time.
 *
 * The string tables of a large binary run to tens of megabytes, more than the daemon may hold. So a
 * symbol only refers to its name, which stays in its file until it is asked for.
 */
#pragma once

#include "base/buffer.h"
#include "elf/elf.h"

#define SYMTAB_SYMBOLS_MAX (4U << 20)
#define SYMBOL_NAME_MAX (256 * KiB)
#define SYMTAB_POSITION_MAX ((1U << 30) - 1)

/* It helps to choose among several names for one address. */
enum symbol_rank {
    SYMBOL_WEAK,
    SYMBOL_LOCAL,
    SYMBOL_GLOBAL,
    SYMBOL_STUB,
};

struct symbol {
    uint64_t start;
    uint32_t size;
    uint32_t name : 30; /* a position in the table's string pieces, laid end to end */
    uint32_t rank : 2;
};

struct string_piece {
    uint32_t position, size;
    char *text; /* all of it and a NUL; NULL while it is still in the file */
    int fd;
    uint64_t file_offset;
};

struct symtab {
    bool holds_names;  /* set before adding: read the string tables whole, which is faster */
    bool is_user_code; /* of aliases, keep the one that programs call, and not perf's choice */

    ARRAY(struct elf_segment) code; /* the executable segments */
    ARRAY(struct symbol) symbols;
    struct elf_ranges unnamed; /* functions of which only the extent is known */

    struct buffer added_names; /* from position 0 */
    ARRAY(struct string_piece) pieces;
    struct buffer window; /* the text last read from a file */
    uint32_t window_position;
};

void symtab_done(struct symtab *table);

/* Symbols outside the code, and those beyond the limits, are left out. */
void symtab_add(struct symtab *table, uint64_t start, uint64_t size, uint32_t name_position,
                enum symbol_rank rank);
void symtab_add_named(struct symtab *table, uint64_t start, uint64_t size, const char *name,
                      enum symbol_rank rank);

/* Makes a string table of FILE available at a position. FILE need not outlive the table. */
bool symtab_add_strings(struct symtab *table, const struct elf_file *file, const GElf_Shdr *section,
                        uint32_t *ret_position);

/*
 * Sorts, and keeps one name for each address. A symbol without a size takes that of the function in
 * `unnamed` that it starts, or is dropped. It may be called again after adding more.
 */
void symtab_finish(struct symtab *table);

/* Link-time addresses, in order. */
struct symtab_addresses {
    ARRAY(uint64_t) list;
};

/*
 * Drops the functions that neither hold one of ADDRESSES nor overlap one that does, so that what is
 * still found is what the whole table gives. The table may be unfinished. True if each address has
 * a symbol, and all that remain have a size.
 */
bool symtab_keep_around(struct symtab *table, const struct symtab_addresses *addresses);

/* "" if unreadable. Valid until the next call or, with `holds_names`, the next addition. */
const char *symtab_name(struct symtab *table, uint32_t position);

/* These give NULL unless the result covers ADDRESS. */
const struct symbol *symtab_find(const struct symtab *table, uint64_t address);
const struct elf_range *symtab_find_unnamed(const struct symtab *table, uint64_t address);
const struct elf_segment *symtab_code_at(const struct symtab *table, uint64_t address);

const struct elf_segment *symtab_code_at_offset(const struct symtab *table, uint64_t file_offset);
