/*
 * The checksum of a symbol file is one line of text, "# perfcomp full XXH3\n", with "part" in place
 * of "full" if the file has only some of the binary's functions. It covers every other byte. perf
 * ignores it at the end of an ELF file and at the start of kallsyms, where it also shows that a
 * list was cut short. Files of the first release have none. Any thread.
 */
#pragma once

#include "base/output.h"

#define SYMBOL_CHECKSUM_BYTES 33

enum symbol_file {
    SYMBOL_FILE_ELF,
    SYMBOL_FILE_VDSO,
    SYMBOL_FILE_KALLSYMS,
};
#define SYMBOL_FILE_KINDS 3

struct symbol_check {
    bool has_checksum, is_partial;
    uint64_t hash; /* of the contents, with or without a checksum; 0 for another program's ELF */
};

/* Keeps the place of the checksum in an empty file. */
void symbol_checksum_begin(struct output *output, enum symbol_file kind);

int symbol_checksum_finish(struct output *output, enum symbol_file kind, bool is_partial);

/* Reads the whole file. -EBADMSG if it is damaged; one without a checksum must only look whole. */
int symbol_checksum_verify(int fd, enum symbol_file kind, struct symbol_check *ret);
