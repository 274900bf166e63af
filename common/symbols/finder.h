/*
 * Finds, for the resolver, the files of exactly the build that was mapped: in the folders that it
 * was given, on this host, and on debuginfod servers. One thread at a time.
 */
#pragma once

#include "symbols/debug_file.h"
#include "symbols/resolver.h"
#include "symbols/symtab.h"

struct finder;

struct finder *finder_new(bool ask_servers);
void finder_free(struct finder *finder);
int finder_add_directory(struct finder *finder, const char *path);

/* A file that says where the code lies: stored symbols, or else the binary. */
bool finder_find_layout(struct finder *finder, const struct mapped_file *file,
                        struct opened_elf *ret);

/*
 * A debug file or unstripped binary, with DWARF if NEED_LINES and with a .symtab otherwise. BINARY
 * is the real binary if that is at hand, or NULL.
 */
bool finder_find_debug_file(struct finder *finder, const struct mapped_file *file,
                            const struct elf_file *binary, bool need_lines, struct opened_elf *ret);

/* Fills an empty TABLE as kallsyms_read() does. */
bool finder_read_kernel(struct finder *finder, const struct mapped_file *file, const char *anchor,
                        struct symtab *table);
