#include "symbols/resolver.h"

#include "base/intern.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"
#include "symbols/demangle.h"
#include "symbols/extract.h"
#include "symbols/finder.h"
#include "symbols/inline_reader.h"
#include "symbols/source_lines.h"
#include "symbols/store.h"

#include <inttypes.h>

#define BINARIES_LISTED_MAX 4

struct resolver_binary {
    struct resolver *resolver;
    struct recorded_file file;
    const char *name;

    /* The first says where the code lies. Each further one is read when a name is missing. */
    ARRAY(struct symtab) tables;
    struct stored_search stores;
    bool loaded;
    bool has_all_sources; /* there is nowhere else to look */
    bool is_complete;     /* some table has all that its source has, so none is ever dropped */

    /* In the resolver's `texts`. They spare most look-ups the reading or the making of a name. */
    struct map symbol_texts;  /* by the address of the struct symbol */
    struct map unnamed_texts; /* by offset */

    struct opened_elf dwarf_file;
    struct source_lines *lines;
    struct inline_reader inlines; /* unless it has `lines` */
    uint64_t lookups;
};

struct resolver {
    bool want_lines, want_inlined, is_for_person, spares_memory;
    struct finder *finder;
    struct intern keys;
    ARRAY(struct resolver_binary *) binaries; /* by number in `keys` */
    struct intern texts;
    struct map demangled; /* by the address of the symbol's text */
    struct buffer scratch;
};

struct resolver *resolver_new(unsigned options)
{
    struct resolver *resolver = xnew(struct resolver);

    resolver->want_lines = options & RESOLVE_LINES;
    resolver->want_inlined = options & RESOLVE_INLINED;
    resolver->is_for_person = options & RESOLVE_FOR_PERSON;
    resolver->finder = finder_new(resolver->is_for_person);
    return resolver;
}

static void unload(struct resolver_binary *binary)
{
    array_for_each (table, &binary->tables)
        symtab_done(table);
    array_free(&binary->tables);
    stored_search_done(&binary->stores);
    map_done(&binary->symbol_texts);
    binary->loaded = binary->has_all_sources = false;
}

static void binary_free(struct resolver_binary *binary)
{
    unload(binary);
    map_done(&binary->unnamed_texts);
    source_lines_free(binary->lines);
    opened_elf_done(&binary->dwarf_file);
    inline_reader_done(&binary->inlines);
    free(binary);
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    array_for_each (binary, &resolver->binaries)
        binary_free(*binary);
    array_free(&resolver->binaries);
    finder_free(resolver->finder);
    intern_done(&resolver->keys);
    intern_done(&resolver->texts);
    map_done(&resolver->demangled);
    buffer_done(&resolver->scratch);
    free(resolver);
}

int resolver_add_directory(struct resolver *resolver, const char *path)
{
    return finder_add_directory(resolver->finder, path);
}

void resolver_spare_memory(struct resolver *resolver)
{
    resolver->spares_memory = true;
}

void resolver_retry_missing(struct resolver *resolver)
{
    array_for_each (binary, &resolver->binaries) {
        if (!(*binary)->is_complete)
            unload(*binary);
        inline_reader_retry(&(*binary)->inlines);
    }
}

static const char *keep_text(struct resolver *resolver, const char *text)
{
    return intern_data(&resolver->texts, intern_add_text(&resolver->texts, text));
}

/* The symbol that the kernel's mapping is measured from, or NULL for any other file. */
static const char *kernel_anchor(const struct recorded_file *file)
{
    const char *anchor = text_after_prefix(file->path, SYMBOL_STORE_KERNELS);

    return anchor && !*anchor ? "_text" : anchor;
}

static const char *display_name(struct resolver *resolver, const struct recorded_file *file)
{
    const char *name = basename(file->path);
    const char *module_suffix = file->is_kernel ? strstr(name, ".ko") : NULL;

    if (kernel_anchor(file))
        return SYMBOL_STORE_KERNELS;
    if (module_suffix) {
        _cleanup_free_ char *module = xasprintf("[%.*s]", (int)(module_suffix - name), name);

        return keep_text(resolver, module);
    }
    return *name && !text_after_prefix(file->path, "//") ? name : file->path;
}

static uint32_t number_of(struct resolver *resolver, const struct recorded_file *file)
{
    struct buffer *key = &resolver->scratch;

    key->size = 0;
    buffer_append(key, &file->id, sizeof(file->id));
    buffer_u8(key, file->is_kernel);
    buffer_u8(key, !file->id.size && file->is_from_this_host);
    buffer_u64(key, file->id.size ? 0 : file->inode);
    buffer_append_text(key, file->path);
    return intern_add(&resolver->keys, key->data, key->size);
}

struct resolver_binary *resolver_binary(struct resolver *resolver, const struct recorded_file *file)
{
    uint32_t number = number_of(resolver, file);
    struct resolver_binary *binary;

    if (number < resolver->binaries.count)
        return resolver->binaries.items[number];
    binary = xnew(struct resolver_binary);
    binary->resolver = resolver;
    binary->file = *file;
    binary->file.path = keep_text(resolver, file->path);
    binary->name = display_name(resolver, &binary->file);
    array_push(&resolver->binaries, binary);
    return binary;
}

const char *resolver_binary_name(const struct resolver_binary *binary)
{
    return binary->name;
}

/* A partial table is small, and there may be more of them than descriptors. */
static struct symtab *add_table(struct resolver_binary *binary, bool is_partial)
{
    array_push(&binary->tables,
               (struct symtab){.holds_names = is_partial || !binary->resolver->spares_memory});
    binary->is_complete |= !is_partial;
    return array_last(&binary->tables);
}

/* Files of version 0.1.0 have perf's choice among aliases, and only the binary has the others. */
static void add_exported_names(struct resolver_binary *binary, struct symtab *table)
{
    _cleanup_(opened_elf_done) struct opened_elf real = {0};

    if (binary->file.is_kernel ||
        !finder_find_binary(binary->resolver->finder, &binary->file, &real))
        return;
    extract_symbol_section(table, real.file, SHT_DYNSYM);
    symtab_finish(table);
}

static bool load_next_stored(struct resolver_binary *binary, struct opened_elf *ret)
{
    if (!finder_next_stored(binary->resolver->finder, &binary->file, &binary->stores, ret))
        return false;
    stored_read(add_table(binary, binary->stores.check.is_partial), ret->file);
    if (!binary->stores.check.has_checksum)
        add_exported_names(binary, array_last(&binary->tables));
    return true;
}

static bool load_outside_stores(struct resolver_binary *binary, struct opened_elf *ret)
{
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};

    if (!finder_find_layout(binary->resolver->finder, &binary->file, ret))
        return false;
    if (is_stored_symtab(ret->file)) {
        stored_read(add_table(binary, false), ret->file);
        return true;
    }
    if (!has_full_symbols(ret->file))
        finder_find_debug_file(binary->resolver->finder, &binary->file, ret->file, false, &debug);
    extract_functions(add_table(binary, false), ret->file, debug.file);
    binary->has_all_sources = true;
    return true;
}

static bool find_dwarf_part(void *finder, const struct dwarf_part *part, struct opened_elf *ret)
{
    return finder_find_dwarf_part(finder, part, ret);
}

static void load_lines(struct resolver_binary *binary, struct opened_elf *layout)
{
    const struct elf_file *real = is_stored_symtab(layout->file) ? NULL : layout->file;

    if (real && has_source_lines(real)) {
        binary->dwarf_file = *layout;
        *layout = (struct opened_elf){0};
    } else if (!finder_find_debug_file(binary->resolver->finder, &binary->file, real, true,
                                       &binary->dwarf_file)) {
        return;
    }
    binary->lines =
        source_lines_open(binary->dwarf_file.file, binary->file.path,
                          (struct dwarf_search){find_dwarf_part, binary->resolver->finder});
}

static void load_kernel(struct resolver_binary *binary, const char *anchor)
{
    binary->has_all_sources = true;
    binary->is_complete = finder_read_kernel(binary->resolver->finder, &binary->file, anchor,
                                             add_table(binary, false));
}

static void load(struct resolver_binary *binary)
{
    _cleanup_(opened_elf_done) struct opened_elf layout = {0};
    const char *anchor = kernel_anchor(&binary->file);

    binary->loaded = true;
    if (anchor)
        load_kernel(binary, anchor);
    else if ((load_next_stored(binary, &layout) || load_outside_stores(binary, &layout)) &&
             binary->resolver->want_lines && !binary->file.is_kernel && !binary->dwarf_file.file)
        load_lines(binary, &layout);
}

/* Symbols saved from a stripped binary are made up for by a debug file that turns up later. */
static bool load_late_debug_file(struct resolver_binary *binary)
{
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};
    struct symtab *table;

    if (!finder_find_debug_file(binary->resolver->finder, &binary->file, NULL, false, &debug))
        return false;
    table = add_table(binary, false);
    array_for_each (segment, &binary->tables.items[0].code)
        array_push(&table->code, *segment);
    extract_symbol_section(table, debug.file, SHT_SYMTAB);
    symtab_finish(table);
    return true;
}

/* False if there is no further table. */
static bool load_more(struct resolver_binary *binary)
{
    _cleanup_(opened_elf_done) struct opened_elf source = {0};

    if (binary->has_all_sources)
        return false;
    if (load_next_stored(binary, &source))
        return true;
    if (!binary->is_complete && load_outside_stores(binary, &source))
        return true;
    binary->has_all_sources = true;
    return !binary->file.is_kernel && load_late_debug_file(binary);
}

static const char *read_name(struct resolver_binary *binary, struct symtab *table,
                             const struct symbol *symbol)
{
    const char *name;

    if (table->holds_names && binary->is_complete)
        return symtab_name(table, symbol->name);
    name = map_get(&binary->symbol_texts, (uintptr_t)symbol);
    if (!name) {
        name = keep_text(binary->resolver, symtab_name(table, symbol->name));
        map_put(&binary->symbol_texts, (uintptr_t)symbol, (void *)name);
    }
    return name;
}

static const char *find_symbol(struct resolver_binary *binary, uint64_t address)
{
    for (size_t i = 0; i < binary->tables.count || load_more(binary); i++) {
        struct symtab *table = &binary->tables.items[i];
        const struct symbol *symbol = symtab_find(table, address);
        const char *name = symbol ? read_name(binary, table, symbol) : "";

        if (*name)
            return name;
    }
    return NULL;
}

static struct resolved_frame named_frame(struct resolver *resolver, const char *symbol)
{
    const char *name =
        may_be_mangled(symbol) ? map_get(&resolver->demangled, (uintptr_t)symbol) : symbol;

    if (!name) {
        name = keep_text(resolver, demangle(symbol, &resolver->scratch));
        map_put(&resolver->demangled, (uintptr_t)symbol, (void *)name);
    }
    return (struct resolved_frame){.name = name, .symbol = symbol};
}

static struct resolved_frame unnamed_frame(struct resolver_binary *binary, uint64_t offset)
{
    const char *name = map_get(&binary->unnamed_texts, offset);

    if (!name) {
        _cleanup_free_ char *made = xasprintf("%s+0x%" PRIx64, binary->name, offset);

        name = keep_text(binary->resolver, made);
        map_put(&binary->unnamed_texts, offset, (void *)name);
    }
    return (struct resolved_frame){.name = name};
}

static struct resolved_frame function_at(struct resolver_binary *binary, uint64_t address,
                                         uint64_t offset)
{
    const char *symbol = find_symbol(binary, address);

    if (symbol)
        return named_frame(binary->resolver, symbol);
    array_for_each (table, &binary->tables) {
        const struct elf_range *function = symtab_find_unnamed(table, address);

        if (function)
            return unnamed_frame(binary, offset - (address - function->start));
    }
    return unnamed_frame(binary, offset);
}

static const char *source_path(struct resolver *resolver, const struct source_frame *source)
{
    _cleanup_free_ char *path = NULL;

    if (!source->file || source->file[0] == '/' || !source->directory ||
        source->directory[0] != '/')
        return source->file;
    path = xasprintf("%s/%s", source->directory, source->file);
    return keep_text(resolver, path);
}

/* FRAMES holds the function itself, which ends up last. */
static size_t add_lines(struct resolver_binary *binary, uint64_t address,
                        struct resolved_frame *frames)
{
    struct source_frame sources[RESOLVER_FRAMES_MAX];
    size_t count = source_lines_find(binary->lines, address, sources, RESOLVER_FRAMES_MAX);
    struct resolved_frame function = frames[0];

    /* The line is then that of the outermost call, in the function itself. */
    if (count > 1 && !binary->resolver->want_inlined) {
        sources[0] = sources[count - 1];
        count = 1;
    }
    for (size_t i = 0; i < count; i++) {
        frames[i] = i + 1 < count ? named_frame(binary->resolver, sources[i].function) : function;
        frames[i].is_inlined = i + 1 < count;
        frames[i].source_file = source_path(binary->resolver, &sources[i]);
        frames[i].source_line = sources[i].line;
    }
    return MAX(count, 1);
}

_Static_assert(INLINE_DEPTH_MAX < RESOLVER_FRAMES_MAX, "the function itself needs a frame too");

/* Likewise, without lines. */
static size_t add_inlined(struct resolver_binary *binary, uint64_t offset,
                          struct resolved_frame *frames)
{
    struct resolver *resolver = binary->resolver;
    const struct inline_sources sources = {resolver->finder, &binary->file, binary->tables.items,
                                           resolver->is_for_person && !resolver->want_lines};
    const char *names[INLINE_DEPTH_MAX];
    size_t count = inline_reader_find(&binary->inlines, &sources, offset, names);

    frames[count] = frames[0];
    for (size_t i = 0; i < count; i++) {
        /* One text for each name, whichever blocks have it. */
        frames[i] = named_frame(resolver, keep_text(resolver, names[i]));
        frames[i].is_inlined = true;
    }
    return count + 1;
}

size_t resolver_lookup(struct resolver_binary *binary, uint64_t offset,
                       struct resolved_frame frames[static RESOLVER_FRAMES_MAX])
{
    bool is_after_call = offset & OFFSET_AFTER_CALL && !binary->file.is_kernel;
    const struct elf_segment *code;
    uint64_t address;

    if (!binary->loaded)
        load(binary);
    binary->lookups++;
    offset -= is_after_call ? OFFSET_AFTER_CALL : 0;
    code = binary->tables.count ? symtab_code_at_offset(binary->tables.items, offset) : NULL;
    if (!code) {
        frames[0] = unnamed_frame(binary, offset);
        return 1;
    }
    address = offset - code->offset + code->address;
    frames[0] = function_at(binary, address, offset);
    /* A call may be a function's last instruction, and its return address is then another's. */
    if (is_after_call && (binary->lines || binary->resolver->want_inlined) &&
        function_at(binary, address - 1, offset - 1).symbol != frames[0].symbol)
        return 1;
    if (binary->lines)
        return add_lines(binary, address - is_after_call, frames);
    if (binary->resolver->want_inlined && !binary->file.is_kernel)
        return add_inlined(binary, offset - is_after_call, frames);
    return 1;
}

static bool lacks_lines(const struct resolver_binary *binary)
{
    return !binary->lines && !binary->file.is_kernel && binary->file.path[0] == '/';
}

static bool lacks_split_units(const struct resolver_binary *binary)
{
    const struct source_lines *lines = binary->lines ?: binary->inlines.lines;

    return lines && source_lines_lack_units(lines);
}

static bool has_unread_dwarf(const struct resolver_binary *binary)
{
    return binary->inlines.is_dwarf_too_large && !binary->inlines.regions.count;
}

static int compare_by_lookups(const void *a, const void *b)
{
    const struct resolver_binary *const *first = a, *const *second = b;

    return COMPARE((*second)->lookups, (*first)->lookups)
               ?: strcmp((*first)->name, (*second)->name);
}

/* Names the binaries that were used and are CHOSEN, the most used first. False if there is none. */
static bool list_binaries(const struct resolver *resolver,
                          bool (*chosen)(const struct resolver_binary *), struct buffer *out)
{
    _cleanup_(array_done) ARRAY(const struct resolver_binary *) list = {0};

    array_for_each (binary, &resolver->binaries)
        if ((*binary)->lookups && chosen(*binary))
            array_push(&list, *binary);
    array_sort(&list, compare_by_lookups);
    out->size = 0;
    for (size_t i = 0; i < MIN(list.count, BINARIES_LISTED_MAX); i++)
        buffer_printf(out, "%s%s", i ? ", " : "", list.items[i]->name);
    if (list.count > BINARIES_LISTED_MAX)
        buffer_printf(out, " and %zu more", list.count - BINARIES_LISTED_MAX);
    return list.count;
}

void resolver_warn_of_missing_lines(struct resolver *resolver)
{
    if (resolver->want_lines && list_binaries(resolver, lacks_lines, &resolver->scratch))
        log_warning("found no source lines for %s; install debug packages, build with -g, give "
                    "--symbol-dir, or set DEBUGINFOD_URLS",
                    buffer_text(&resolver->scratch));
    if (list_binaries(resolver, lacks_split_units, &resolver->scratch))
        log_warning("found no .dwo file for %s, so inlined functions are missing; give the build's "
                    "folder with --symbol-dir",
                    buffer_text(&resolver->scratch));
    if (list_binaries(resolver, has_unread_dwarf, &resolver->scratch))
        log_warning("inlined functions are left out of %s, whose debug information is large; "
                    "--lines reads it",
                    buffer_text(&resolver->scratch));
}
