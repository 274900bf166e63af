/* Saving a binary's symbols. This parses other users' files, so the loader's child calls it. */
#pragma once

#include "elf/elf.h"

/* All is borrowed. */
struct symbol_save_request {
    const struct elf_file *binary;
    int store_fd;       /* STORE/symbols */
    int root_fd;        /* the process's root folder (O_PATH will do), or -1 */
    int host_root_fd;   /* the daemon's root folder, searched second, or -1 */
    const char *path;   /* as the process sees it, or "[vdso]" */
    struct build_id id; /* what it goes by: build id or content key */
    uint64_t max_bytes; /* room in the store; if it needs more, -EDQUOT */
};

/* RET_BYTES is the disk space taken: 0 if the symbols were there, which is quick to find out. */
int symbols_save(const struct symbol_save_request *request, uint64_t *ret_bytes);
