/*
 * Saves the symbols of the kernel modules that are sampled. They are kept like a library's, by
 * build id and as offsets from where the module was loaded, so they hold for any boot and any
 * address. The names thread only.
 */
#pragma once

#include "base/array.h"
#include "base/build_id.h"

#define MODULE_NAME_SIZE 64

struct disk_manager;

struct module {
    char name[MODULE_NAME_SIZE];
    uint64_t start;
    uint64_t total_size; /* of its code and data, which need not lie together */
    struct build_id build_id;
    bool is_wanted;

    /* Known once its symbols have been read. */
    bool was_read;
    uint32_t code_size;
    struct build_id id; /* of its stored symbols */
};

struct module_symbols;

/* All zeros is empty. */
struct modules {
    ARRAY(struct module) list; /* by address */

    /* What the last pass over kallsyms found for the modules that had not been saved. */
    ARRAY(struct module_symbols) cache;
    uint64_t cache_expiry_ns;
};

void modules_done(struct modules *modules);

/* Reads which modules are loaded. */
void modules_refresh(struct modules *modules);

/* Has the symbols read and saved again for those that the store has lost. */
void modules_check_store(struct modules *modules, int store_fd);

/* For its MMAP2: a link to its stored symbols. The caller frees it. */
char *module_path(const struct module *module, const struct disk_manager *disk_manager);

/* Saves the symbols of the modules that were wanted. Reading kallsyms is slow, so one pass serves
 * them all, and also those that are wanted soon after. */
void modules_want(struct modules *modules, uint64_t address);
void modules_read_wanted(struct modules *modules, struct disk_manager *disk_manager);

/* Frees the cache if it has expired. Returns when to call again: UINT64_MAX for never. */
uint64_t modules_expire_cache(struct modules *modules);

/* The module that has been read and whose code holds ADDRESS, or NULL. */
const struct module *modules_find(const struct modules *modules, uint64_t address);
