#include "input/unwind_tables.h"

#include "base/file.h"
#include "base/map.h"
#include "symbols/finder.h"
#include "unwind/build.h"
#include "unwind/cfi.h"

#include <fcntl.h>

struct cached_table {
    struct unwind_table *table; /* NULL if the binary was not found */
};

struct unwind_tables {
    pthread_mutex_t lock;
    const char *const *folders;
    struct finder *finder; /* made at first use, since most recordings have no stack copies */
    struct map by_code;
};

struct unwind_tables *unwind_tables_new(const char *const *folders)
{
    struct unwind_tables *tables = xnew(struct unwind_tables);

    *tables = (struct unwind_tables){.lock = PTHREAD_MUTEX_INITIALIZER, .folders = folders};
    return tables;
}

void unwind_tables_free(struct unwind_tables *tables)
{
    if (!tables)
        return;
    map_for_each (slot, &tables->by_code) {
        struct cached_table *cached = slot->value;

        unwind_table_freep(&cached->table);
        free(cached);
    }
    map_done(&tables->by_code);
    if (tables->finder)
        finder_free(tables->finder);
    free(tables);
}

static struct unwind_table *load(struct finder *finder, const struct code *code)
{
    struct mapped_file file = {.path = code->path,
                               .id = code->id,
                               .is_from_this_host = code->is_from_this_host,
                               .inode = code->inode};
    _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    _cleanup_(opened_elf_done) struct opened_elf binary = {0}, debug = {0};
    struct unwind_table *table;

    if (!finder_find_binary(finder, &file, &binary))
        return NULL;
    if (!cfi_has_debug_frame(binary.file))
        debug_file_find(binary.file, code->path, root_fd, binary_owner(binary.file), &debug);
    return unwind_table_load_with(binary.file, debug.file, &table) < 0 ? NULL : table;
}

const struct unwind_table *unwind_tables_find(struct unwind_tables *tables, const struct code *code)
{
    SCOPED_LOCK(&tables->lock);
    struct cached_table *cached = map_get(&tables->by_code, (uintptr_t)code);

    if (!tables->finder) {
        tables->finder = finder_new(false);
        /* One that cannot be read holds no binary. */
        for (const char *const *folder = tables->folders; folder && *folder; folder++)
            (void)finder_add_directory(tables->finder, *folder);
    }
    if (!cached) {
        cached = xnew(struct cached_table);
        cached->table = load(tables->finder, code);
        map_put(&tables->by_code, (uintptr_t)code, cached);
    }
    return cached->table;
}
