/*
 * The file in which a symtab is kept: a 64-bit ELF file with the binary's build id, the addresses
 * and file offsets of its executable segments, and a .symtab in address order. The segments'
 * contents are absent; perf needs only their headers. The section .perfcomp.functions holds a
 * 32-bit file offset and a 32-bit size for each function that has no name. The checksum follows
 * the section headers. Any thread.
 */
#pragma once

#include "symbols/store.h"
#include "symbols/symtab.h"

struct stored_target {
    int store_fd;
    struct build_id id;
    enum symbol_file kind;
    uint16_t machine;
    bool is_partial;
    uint64_t max_bytes; /* more is -EDQUOT */
};

/* Writes a finished TABLE into the store, whole or not at all. The table loses its names. */
int stored_write(struct symtab *table, const struct stored_target *target, uint64_t *ret_bytes);

bool is_stored_symtab(const struct elf_file *file);

/* The same guess, for a file whose sections may be lost. */
bool is_stored_header(const Elf64_Ehdr *header);

/* Fills and finishes an empty TABLE. */
void stored_read(struct symtab *table, const struct elf_file *file);
