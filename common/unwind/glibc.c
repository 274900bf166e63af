/* The shared library has no symbols for these places, so they are found from those it exports. */
#include "unwind/glibc.h"

#include "base/text.h"

#define CODE_MAX_BYTES (8 * MiB)

struct symbols {
    struct elf_range makecontext;
    uint64_t setjmp, start_main;
};

/* Executables have the note too, but those that are not static define no symbol versions. */
static bool may_hold_glibc(const struct elf_file *file)
{
    return elf_file_section(file, ".note.ABI-tag", NULL) &&
           (!elf_file_section(file, ".interp", NULL) ||
            elf_file_section(file, ".gnu.version_d", NULL));
}

void glibc_add_caller(struct glibc_entries *entries, uint64_t address)
{
    if (entries->caller_count < GLIBC_CALLERS_MAX)
        entries->callers[entries->caller_count++] = address;
}

static struct symbols read_symbols(const struct elf_file *file, const char *section,
                                   struct glibc_entries *entries)
{
    GElf_Shdr header;
    Elf_Data *data = elf_file_section_data(file, elf_file_section(file, section, &header),
                                           ELF_SECTION_MAX_BYTES);
    struct symbols found = {0};
    GElf_Sym symbol;

    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(file->elf, header.sh_link, symbol.st_name);

        if (!name || symbol.st_shndx == SHN_UNDEF)
            continue;
        if (streq(name, "makecontext"))
            found.makecontext =
                (struct elf_range){symbol.st_value, symbol.st_value + symbol.st_size};
        else if (streq(name, "_setjmp"))
            found.setjmp = symbol.st_value;
        else if (streq(name, "__libc_start_main"))
            found.start_main = symbol.st_value;
        else if (streq(name, "__libc_start_call_main") || streq(name, "start_thread"))
            glibc_add_caller(entries, symbol.st_value);
    }
    return found;
}

/* NULL if it cannot be read. */
static uint8_t *read_code(const struct elf_file *file, struct elf_range range)
{
    const struct elf_segment *segment = elf_file_segment_at(file, range.start);
    uint64_t size = range.end - range.start;

    if (!segment || !size || size > CODE_MAX_BYTES)
        return NULL;

    _cleanup_free_ uint8_t *code = xmalloc(size);
    uint64_t offset = segment->offset + (range.start - segment->address);
    return elf_file_read(file, offset, code, size) < 0 ? NULL : take_ptr(&code);
}

/* It is the first code whose address makecontext takes. */
static uint64_t find_fiber_entry(const struct elf_file *file, struct elf_range makecontext,
                                 const struct glibc_decoder *decoder)
{
    _cleanup_free_ uint8_t *code = read_code(file, makecontext);

    return code ? decoder->find_code_address(file, code, makecontext) : 0;
}

/* They alone call _setjmp, for pthread_exit to come back to. */
static void find_callers(const struct elf_file *file, uint64_t setjmp,
                         const struct glibc_decoder *decoder, struct glibc_entries *entries)
{
    GElf_Shdr text;

    if (!elf_file_section(file, ".text", &text))
        return;

    struct elf_range range = {text.sh_addr, text.sh_addr + text.sh_size};
    _cleanup_free_ uint8_t *code = read_code(file, range);
    if (code)
        decoder->find_calls(code, range, setjmp, entries);
}

struct glibc_entries glibc_find_entries(const struct elf_file *file,
                                        const struct glibc_decoder *decoder)
{
    struct glibc_entries entries = {0};

    if (!may_hold_glibc(file))
        return entries;

    struct symbols symbols = read_symbols(file, ".dynsym", &entries);
    if (symbols.start_main && symbols.setjmp)
        find_callers(file, symbols.setjmp, decoder, &entries);
    else if (!elf_file_section(file, ".interp", NULL))
        symbols = read_symbols(file, ".symtab", &entries);
    if (!symbols.start_main)
        return (struct glibc_entries){0};
    entries.fiber = find_fiber_entry(file, symbols.makecontext, decoder);
    return entries;
}

bool glibc_calls_main(const struct glibc_entries *entries, struct elf_range function)
{
    for (size_t i = 0; i < entries->caller_count; i++)
        if (entries->callers[i] >= function.start && entries->callers[i] < function.end)
            return true;
    return false;
}
