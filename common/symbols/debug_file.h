/* Finds a binary's separate debug file, where gdb would. One thread for each binary. */
#pragma once

#include "elf/elf.h"

#include <sys/types.h>

/* An ELF file with its descriptor. All zeros is none. */
struct opened_elf {
    struct elf_file *file;
    uid_t owner;
};

/* Takes over FD, also when it is no ELF file, which gives false. */
bool opened_elf_adopt(struct opened_elf *opened, int fd);
void opened_elf_done(struct opened_elf *opened);

/* 0 for an image in memory. */
uid_t binary_owner(const struct elf_file *binary);

/* Whether DEBUG has BINARY's build id or, lacking those, the CRC of its debug link. */
bool debug_file_matches(const struct elf_file *binary, const struct elf_file *debug);

/* The file name in BINARY's debug link, or NULL. BINARY owns it. */
const char *debug_link_name(const struct elf_file *binary);

/*
 * Searches under ROOT_FD, in which BINARY has PATH, by build id and by debug link. A file that
 * neither root nor USER owns is not even opened.
 */
bool debug_file_find(const struct elf_file *binary, const char *path, int root_fd, uid_t user,
                     struct opened_elf *ret);
