/*
 * Finds, for a reader of recordings, the files of exactly the build that was mapped: in the folders
 * that it was given, on this host, and on debuginfod servers. One thread at a time.
 */
#pragma once

#include "base/map.h"
#include "symbols/debug_file.h"
#include "symbols/recorded_file.h"
#include "symbols/source_lines.h"
#include "symbols/store.h"
#include "symbols/symtab.h"

struct finder;

struct finder *finder_new(bool ask_servers);
void finder_free(struct finder *finder);
int finder_add_directory(struct finder *finder, const char *path);

/* How far the stores have been searched for one build. All zeros is the start. */
struct stored_search {
    size_t next_directory, next_path;
    struct symbol_paths paths; /* in the directory before the next */
    struct map seen;           /* the hashes of the files that were given */
    struct symbol_check check; /* of the last of them */
};

void stored_search_done(struct stored_search *search);

/* The next sound file of stored symbols, other than a copy of an earlier one. */
bool finder_next_stored(struct finder *finder, const struct recorded_file *file,
                        struct stored_search *search, struct opened_elf *ret);

/* The same for tables of inlined functions: a descriptor, or -1. */
int finder_next_inlines(struct finder *finder, const struct recorded_file *file,
                        struct stored_search *search);

/* Another file that says where the code lies: the binary, or stored symbols outside a store. */
bool finder_find_layout(struct finder *finder, const struct recorded_file *file,
                        struct opened_elf *ret);

/* The binary itself, with its code and unwind rules. No server is asked. */
bool finder_find_binary(struct finder *finder, const struct recorded_file *file,
                        struct opened_elf *ret);

/*
 * A debug file or unstripped binary, with DWARF if NEED_LINES and with a .symtab otherwise. BINARY
 * is the real binary if that is at hand, or NULL.
 */
bool finder_find_debug_file(struct finder *finder, const struct recorded_file *file,
                            const struct elf_file *binary, bool need_lines, struct opened_elf *ret);

/* At its path, by its id, or by its name in the given folders. */
bool finder_find_dwarf_part(struct finder *finder, const struct dwarf_part *part,
                            struct opened_elf *ret);

/* Fills an empty TABLE as kallsyms_read() does. */
bool finder_read_kernel(struct finder *finder, const struct recorded_file *file, const char *anchor,
                        struct symtab *table);
