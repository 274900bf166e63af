/* The shared library has no symbols for these places, so they are found from those it exports. */
#include "unwind/glibc.h"

#include "base/text.h"
#include "unwind/x86_64/instruction.h"

#include <string.h>

#define CODE_MAX_BYTES (8 * MiB)
#define CALL_OPCODE 0xe8
#define CALL_BYTES 5
#define LEA_BYTES 7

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

static void add_caller(struct glibc_entries *entries, uint64_t address)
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
            add_caller(entries, symbol.st_value);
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

/* Of an instruction that ends, at END in CODE, with a 32-bit distance. */
static uint64_t target_of(const uint8_t *code, uint64_t code_address, size_t end)
{
    int32_t distance;

    memcpy(&distance, code + end - sizeof(distance), sizeof(distance));
    return code_address + end + (uint64_t)distance;
}

/* It is the first code whose address makecontext takes. */
static uint64_t find_fiber_entry(const struct elf_file *file, struct elf_range makecontext)
{
    _cleanup_free_ uint8_t *code = read_code(file, makecontext);
    size_t size = code ? makecontext.end - makecontext.start : 0;

    for (size_t at = 0, length; at < size; at += length) {
        length = instruction_decode(code + at, size - at).length;
        /* lea DISTANCE(%rip), REGISTER */
        if (length != LEA_BYTES || code[at + 1] != 0x8d || (code[at + 2] & 0xc7) != 0x05)
            continue;

        uint64_t target = target_of(code, makecontext.start, at + length);
        const struct elf_segment *segment = elf_file_segment_at(file, target);
        if (segment && segment->executable)
            return target;
    }
    return 0;
}

/* They alone call _setjmp, for pthread_exit to come back to. */
static void find_callers(const struct elf_file *file, uint64_t setjmp,
                         struct glibc_entries *entries)
{
    GElf_Shdr text;

    if (!elf_file_section(file, ".text", &text))
        return;

    _cleanup_free_ uint8_t *code =
        read_code(file, (struct elf_range){text.sh_addr, text.sh_addr + text.sh_size});
    for (size_t at = 0; code && at + CALL_BYTES <= text.sh_size; at++)
        if (code[at] == CALL_OPCODE && target_of(code, text.sh_addr, at + CALL_BYTES) == setjmp)
            add_caller(entries, text.sh_addr + at);
}

struct glibc_entries glibc_find_entries(const struct elf_file *file)
{
    struct glibc_entries entries = {0};

    if (!may_hold_glibc(file))
        return entries;

    struct symbols symbols = read_symbols(file, ".dynsym", &entries);
    if (symbols.start_main && symbols.setjmp)
        find_callers(file, symbols.setjmp, &entries);
    else if (!elf_file_section(file, ".interp", NULL))
        symbols = read_symbols(file, ".symtab", &entries);
    if (!symbols.start_main)
        return (struct glibc_entries){0};
    entries.fiber = find_fiber_entry(file, symbols.makecontext);
    return entries;
}

bool glibc_calls_main(const struct glibc_entries *entries, struct elf_range function)
{
    for (size_t i = 0; i < entries->caller_count; i++)
        if (entries->callers[i] >= function.start && entries->callers[i] < function.end)
            return true;
    return false;
}
