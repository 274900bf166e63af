#include "symbols/resolver.h"

#include "base/intern.h"
#include "base/map.h"
#include "base/text.h"
#include "symbols/demangle.h"
#include "symbols/extract.h"
#include "symbols/finder.h"
#include "symbols/source_lines.h"
#include "symbols/stored.h"

#include <inttypes.h>

struct resolver_binary {
    struct resolver *resolver;
    struct mapped_file file;
    const char *name;

    bool loaded;
    struct symtab table;

    /* Symbols saved from a stripped binary are made up for by a debug file that turns up later. */
    bool may_have_more_names;
    struct symtab more_names;

    /* In the resolver's `texts`. They spare most look-ups the reading or the making of a name. */
    struct map symbol_texts;  /* by the address of the struct symbol */
    struct map unnamed_texts; /* by offset */

    struct opened_elf dwarf_file;
    struct source_lines *lines;
};

struct resolver {
    bool want_lines, spares_memory;
    struct finder *finder;
    struct intern keys;
    ARRAY(struct resolver_binary *) binaries; /* by number in `keys` */
    struct intern texts;
    struct map demangled; /* by the address of the symbol's text */
    struct buffer scratch;
};

struct resolver *resolver_new(bool want_lines)
{
    struct resolver *resolver = xnew(struct resolver);

    resolver->want_lines = want_lines;
    resolver->finder = finder_new(want_lines);
    return resolver;
}

static void binary_free(struct resolver_binary *binary)
{
    symtab_done(&binary->table);
    symtab_done(&binary->more_names);
    map_done(&binary->symbol_texts);
    map_done(&binary->unnamed_texts);
    source_lines_free(binary->lines);
    opened_elf_done(&binary->dwarf_file);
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
    array_for_each (binary, &resolver->binaries)
        if (!(*binary)->table.code.count && !(*binary)->dwarf_file.file)
            (*binary)->loaded = false;
}

static const char *keep_text(struct resolver *resolver, const char *text)
{
    return intern_data(&resolver->texts, intern_add_text(&resolver->texts, text));
}

/* The symbol that the kernel's mapping is measured from, or NULL for any other file. */
static const char *kernel_anchor(const struct mapped_file *file)
{
    const char *anchor = text_after_prefix(file->path, SYMBOL_STORE_KERNELS);

    return anchor && !*anchor ? "_text" : anchor;
}

static const char *display_name(struct resolver *resolver, const struct mapped_file *file)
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

static uint32_t number_of(struct resolver *resolver, const struct mapped_file *file)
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

struct resolver_binary *resolver_binary(struct resolver *resolver, const struct mapped_file *file)
{
    uint32_t number = number_of(resolver, file);
    struct resolver_binary *binary;

    if (number < resolver->binaries.count)
        return resolver->binaries.items[number];
    binary = xnew(struct resolver_binary);
    binary->resolver = resolver;
    binary->table.holds_names = binary->more_names.holds_names = !resolver->spares_memory;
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

static void load_real_binary(struct resolver_binary *binary, const struct elf_file *real)
{
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};

    if (!has_full_symbols(real))
        finder_find_debug_file(binary->resolver->finder, &binary->file, real, false, &debug);
    extract_functions(&binary->table, real, debug.file);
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
    binary->lines = source_lines_open(binary->dwarf_file.file);
}

static void load(struct resolver_binary *binary)
{
    _cleanup_(opened_elf_done) struct opened_elf layout = {0};
    struct finder *finder = binary->resolver->finder;
    const char *anchor = kernel_anchor(&binary->file);

    binary->loaded = true;
    if (anchor) {
        finder_read_kernel(finder, &binary->file, anchor, &binary->table);
        return;
    }
    if (!finder_find_layout(finder, &binary->file, &layout))
        return;
    if (is_stored_symtab(layout.file)) {
        stored_read(&binary->table, layout.file);
        binary->may_have_more_names = !binary->file.is_kernel;
    } else {
        load_real_binary(binary, layout.file);
    }
    if (binary->resolver->want_lines && !binary->file.is_kernel)
        load_lines(binary, &layout);
}

static void load_more_names(struct resolver_binary *binary)
{
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};

    binary->may_have_more_names = false;
    if (!finder_find_debug_file(binary->resolver->finder, &binary->file, NULL, false, &debug))
        return;
    array_for_each (segment, &binary->table.code)
        array_push(&binary->more_names.code, *segment);
    extract_symbol_section(&binary->more_names, debug.file, SHT_SYMTAB);
    symtab_finish(&binary->more_names);
}

static const char *read_name(struct resolver_binary *binary, struct symtab *table,
                             const struct symbol *symbol)
{
    const char *name;

    if (table->holds_names)
        return symtab_name(table, symbol->name);
    name = map_get(&binary->symbol_texts, (uintptr_t)symbol);
    if (!name) {
        name = keep_text(binary->resolver, symtab_name(table, symbol->name));
        map_put(&binary->symbol_texts, (uintptr_t)symbol, (void *)name);
    }
    return name;
}

static const char *name_in(struct resolver_binary *binary, struct symtab *table, uint64_t address)
{
    const struct symbol *symbol = symtab_find(table, address);
    const char *name = symbol ? read_name(binary, table, symbol) : "";

    return *name ? name : NULL;
}

static const char *find_symbol(struct resolver_binary *binary, uint64_t address)
{
    const char *name = name_in(binary, &binary->table, address);

    if (!name && binary->may_have_more_names)
        load_more_names(binary);
    return name ? name : name_in(binary, &binary->more_names, address);
}

static struct resolved_frame named_frame(struct resolver *resolver, const char *symbol)
{
    const char *name = symbol[0] == '_' ? map_get(&resolver->demangled, (uintptr_t)symbol) : symbol;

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
    const struct elf_range *function;

    if (symbol)
        return named_frame(binary->resolver, symbol);
    function = symtab_find_unnamed(&binary->table, address);
    return unnamed_frame(binary, function ? offset - (address - function->start) : offset);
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

    for (size_t i = 0; i < count; i++) {
        frames[i] = i + 1 < count ? named_frame(binary->resolver, sources[i].function) : function;
        frames[i].is_inlined = i + 1 < count;
        frames[i].source_file = source_path(binary->resolver, &sources[i]);
        frames[i].source_line = sources[i].line;
    }
    return MAX(count, 1);
}

size_t resolver_lookup(struct resolver_binary *binary, uint64_t offset,
                       struct resolved_frame frames[static RESOLVER_FRAMES_MAX])
{
    const struct elf_segment *code;
    uint64_t address;

    if (!binary->loaded)
        load(binary);
    code = symtab_code_at_offset(&binary->table, offset);
    if (!code) {
        frames[0] = unnamed_frame(binary, offset);
        return 1;
    }
    address = offset - code->offset + code->address;
    frames[0] = function_at(binary, address, offset);
    return binary->lines ? add_lines(binary, address, frames) : 1;
}
