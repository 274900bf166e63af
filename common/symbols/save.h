/* Saving a binary's symbols. This parses other users' files, so the loader's child calls it. */
#pragma once

#include "elf/elf.h"

#define SAMPLED_OFFSETS_MAX 1024

/* The file offsets of the frames that samples had in a binary. */
struct sampled_offsets {
    uint32_t count;
    uint32_t items[SAMPLED_OFFSETS_MAX];
};

/* All is borrowed. */
struct symbol_save_request {
    const struct elf_file *binary;
    int store_fd;       /* STORE/symbols */
    int root_fd;        /* the process's root folder (O_PATH will do), or -1 */
    int host_root_fd;   /* the daemon's root folder, searched second, or -1 */
    const char *path;   /* as the process sees it, or "[vdso]" */
    struct build_id id; /* what it goes by: build id or content key */
    uint64_t max_bytes; /* room in the store; if it needs more, -EDQUOT */
    /* NULL for all functions. Otherwise a large binary's file need only have those at these. */
    const struct sampled_offsets *offsets;
};

struct symbols_saved {
    uint64_t bytes;  /* of disk, more than before */
    bool was_parsed; /* false if the store had enough, which is quick to find out */
    bool is_partial;
    bool lacks_dwarf; /* for certain; only the loader finds that out */
    bool is_stripped; /* then a part takes as long to find as the whole */
};

/* A partial file that is there grows; a damaged one is replaced by a full one. */
int symbols_save(const struct symbol_save_request *request, struct symbols_saved *ret);
