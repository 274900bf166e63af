#include "names/modules.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "disk/disk_manager.h"
#include "symbols/claim.h"
#include "symbols/kallsyms.h"
#include "symbols/sorted.h"
#include "symbols/store.h"

#include <malloc.h>
#include <unistd.h>
#include <xxhash.h>

#define MODULE_LIST_MAX_BYTES MiB

#if defined(__x86_64__)
#define OWN_MACHINE EM_X86_64
#elif defined(__aarch64__)
#define OWN_MACHINE EM_AARCH64
#else
#define OWN_MACHINE EM_NONE
#endif

/* The cache is kept this many times as long as it took to fill: seconds, or minutes if emulated. */
#define CACHE_TIME_FACTOR 200

struct module_symbols {
    struct module module;
    struct symtab table; /* empty once it has been saved */
};

static void clear_cache(struct modules *modules)
{
    array_for_each (entry, &modules->cache)
        symtab_done(&entry->table);
    array_free(&modules->cache);
}

uint64_t modules_expire_cache(struct modules *modules)
{
    if (modules->cache.count && monotonic_ns() >= modules->cache_expiry_ns) {
        clear_cache(modules);
        (void)malloc_trim(0);
    }
    return modules->cache.count ? modules->cache_expiry_ns : UINT64_MAX;
}

void modules_done(struct modules *modules)
{
    clear_cache(modules);
    array_free(&modules->list);
}

/* "NAME SIZE USERS DEPENDENTS STATE ADDRESS". One that is still loading has code that will go. */
static bool parse_module(char *line, struct module *ret)
{
    char *fields[6];

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        if (!(fields[i] = strtok_r(NULL, " ", &line)))
            return false;
    *ret = (struct module){.start = strtoull(fields[5], NULL, 16),
                           .total_size = strtoull(fields[1], NULL, 10)};
    text_copy(ret->name, sizeof(ret->name), fields[0]);
    return ret->start && streq(fields[4], "Live");
}

static struct module *module_at(const struct modules *modules, uint64_t address)
{
    size_t after = sorted_count_up_to(&modules->list, start, address);
    struct module *module = after ? &modules->list.items[after - 1] : NULL;

    return module && address - module->start < module->total_size ? module : NULL;
}

static struct build_id read_build_id(const struct module *module)
{
    _cleanup_free_ char *path = xasprintf("/sys/module/%s/notes/.note.gnu.build-id", module->name);
    struct build_id id;

    return kernel_build_id(path, &id) ? id : (struct build_id){0};
}

/* A module that is rebuilt and loaded again tends to get the same address and size. */
static bool is_unchanged(const struct module *old, const struct module *now)
{
    struct build_id id;

    if (old->start != now->start || old->total_size != now->total_size ||
        !streq(old->name, now->name))
        return false;
    id = read_build_id(now);
    return build_id_equal(&id, &old->build_id);
}

static int compare_modules(const void *a, const void *b)
{
    return COMPARE(((const struct module *)a)->start, ((const struct module *)b)->start);
}

void modules_refresh(struct modules *modules)
{
    _cleanup_close_ int fd = open("/proc/modules", O_RDONLY | O_CLOEXEC);
    struct line_reader reader = {.fd = fd, .limit = MODULE_LIST_MAX_BYTES};
    struct modules fresh = {0};
    struct module module;

    for (char *line; fd >= 0 && (line = line_reader_next(&reader));) {
        const struct module *old;

        if (!parse_module(line, &module))
            continue;
        old = module_at(modules, module.start);
        array_push(&fresh.list, old && old->was_read && is_unchanged(old, &module) ? *old : module);
    }
    array_sort(&fresh.list, compare_modules);
    array_free(&modules->list);
    modules->list = fresh.list;
}

void modules_check_store(struct modules *modules, int store_fd)
{
    array_for_each (module, &modules->list)
        if (module->was_read && module->code_size && !symbol_store_touch(store_fd, &module->id))
            module->was_read = false;
}

/* Each function reaches to the next. Of the last, only the rest of its page is sure to be its. */
static void settle_sizes(struct symtab *table)
{
    uint64_t end;

    array_for_each (symbol, &table->symbols)
        symbol->size = 1;
    symtab_finish(table);
    if (!table->symbols.count)
        return;
    end = ALIGN_UP(array_last(&table->symbols)->start + 1, (uint64_t)sysconf(_SC_PAGESIZE));
    table->code.items[0].size = end;
    for (size_t i = table->symbols.count; i-- > 0; end = table->symbols.items[i].start)
        table->symbols.items[i].size = (uint32_t)(end - table->symbols.items[i].start);
}

static struct module_symbols *find_cached(const struct modules *modules, const char *name)
{
    array_for_each (entry, &modules->cache)
        if (streq(entry->module.name, name))
            return entry;
    return NULL;
}

/* A module's lines come together. */
static void fill_cache(struct modules *modules)
{
    uint64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    _cleanup_close_ int fd = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);
    struct line_reader reader = {.fd = fd, .limit = KALLSYMS_MAX_BYTES};
    struct module_symbols *entry = NULL;
    struct kernel_symbol symbol;

    clear_cache(modules);
    array_for_each (module, &modules->list) {
        struct module_symbols fresh = {.module = *module};

        if (module->was_read)
            continue;
        fresh.module.build_id = read_build_id(module);
        array_push(&fresh.table.code,
                   (struct elf_segment){.size = module->total_size, .executable = true});
        array_push(&modules->cache, fresh);
    }
    while (kallsyms_next(&reader, &symbol)) {
        if (!symbol.module || (symbol.type | 0x20) != 't')
            continue;
        if (!entry || !streq(symbol.module, entry->module.name))
            entry = find_cached(modules, symbol.module);
        if (entry)
            symtab_add_named(&entry->table, symbol.address - entry->module.start, 0, symbol.name,
                             SYMBOL_GLOBAL);
    }
    modules->cache_expiry_ns =
        monotonic_ns() + CACHE_TIME_FACTOR * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
}

static XXH128_hash_t hash_symbols(struct symtab *table)
{
    XXH128_hash_t hash = {0};

    array_for_each (symbol, &table->symbols) {
        const char *name = symtab_name(table, symbol->name);

        hash = XXH3_128bits_withSeed(name, strlen(name), hash.low64 + hash.high64 + symbol->start);
    }
    return hash;
}

static int save_symbols(struct module *module, struct symtab *table,
                        struct disk_manager *disk_manager)
{
    XXH128_hash_t hash = hash_symbols(table);
    _cleanup_close_ int store_fd = -1;
    uint64_t bytes;
    int r = symbol_store_create(disk_manager_store(disk_manager), &store_fd);

    module->id = build_id_from(&hash, CONTENT_KEY_SIZE);
    module->id.is_content_key = true;
    if (r < 0)
        return r;
    if (module->build_id.size &&
        symbol_claim_kernel_code(store_fd, &module->build_id, hash.low64) > 0)
        module->id = module->build_id;
    if (symbol_store_touch(store_fd, &module->id))
        return 0;
    r = stored_write(table,
                     &(struct stored_target){.store_fd = store_fd,
                                             .id = module->id,
                                             .machine = OWN_MACHINE,
                                             .max_bytes = disk_manager_symbol_room(disk_manager)},
                     &bytes);
    if (r >= 0)
        disk_manager_symbols_grew(disk_manager, bytes);
    return r;
}

char *module_path(const struct module *module, const struct disk_manager *disk_manager)
{
    return xasprintf("%s/" STORE_SYMBOLS "/%s/%s.ko", disk_manager_store(disk_manager),
                     symbol_store_entry(&module->id, SYMBOL_FILE_ELF).text, module->name);
}

/*
 * The live kallsyms cannot name a module that is stored elsewhere than it was loaded. So perf
 * without --buildid-dir reads the recorded path, from which it also takes the module's name.
 */
static void link_symbols(const struct module *module, const struct disk_manager *disk_manager)
{
    _cleanup_free_ char *path = module_path(module, disk_manager);

    if (symlink("elf", path) < 0 && errno != EEXIST)
        log_warning("cannot make %s: %s", path, strerror(errno));
}

static void keep_symbols(struct module *module, struct symtab *table,
                         struct disk_manager *disk_manager)
{
    int r;

    module->is_wanted = false;
    module->was_read = true;
    settle_sizes(table);
    module->code_size = table->symbols.count ? (uint32_t)table->code.items[0].size : 0;
    r = module->code_size ? save_symbols(module, table, disk_manager) : 0;
    if (r < 0)
        log_warning("cannot save the symbols of module %s: %s", module->name, error_text(r));
    else if (module->code_size)
        link_symbols(module, disk_manager);
}

void modules_want(struct modules *modules, uint64_t address)
{
    struct module *module = module_at(modules, address);

    if (module && !module->was_read)
        module->is_wanted = true;
}

static bool is_cached(const struct modules *modules, const struct module *module)
{
    const struct module_symbols *entry = find_cached(modules, module->name);

    return entry && entry->table.symbols.count && is_unchanged(&entry->module, module);
}

void modules_read_wanted(struct modules *modules, struct disk_manager *disk_manager)
{
    bool is_fresh = false;

    array_for_each (module, &modules->list) {
        struct module_symbols *entry;

        if (!module->is_wanted)
            continue;
        if (!is_fresh && !is_cached(modules, module)) {
            fill_cache(modules);
            is_fresh = true;
        }
        entry = find_cached(modules, module->name);
        module->build_id = entry->module.build_id;
        keep_symbols(module, &entry->table, disk_manager);
        symtab_done(&entry->table);
        entry->table = (struct symtab){0};
    }
}

const struct module *modules_find(const struct modules *modules, uint64_t address)
{
    const struct module *module = module_at(modules, address);

    return module && module->was_read && address - module->start < module->code_size ? module
                                                                                     : NULL;
}
