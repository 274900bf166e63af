/*
 * Each linker orders and sizes its stubs in its own way, so counting them off against the
 * relocations gives wrong names. Instead each stub is decoded to find the GOT slot that it jumps
 * through, and the relocation of that slot names it.
 */
#include "symbols/plt.h"

#include "symbols/entries.h"
#include "symbols/sorted.h"

#define STUB_SECTION_MAX_BYTES (4 * MiB)

struct stub {
    uint64_t slot, start;
    uint32_t size;
    uint32_t name; /* a position in the symtab, or 0 */
};

struct stubs {
    ARRAY(struct stub) list; /* by slot */
};

static void stubs_done(struct stubs *stubs)
{
    array_free(&stubs->list);
}

static bool skip_bytes(struct cursor *code, const char *bytes, size_t size)
{
    return code->left >= size && memcmp(code->at, bytes, size) == 0 && cursor_take(code, size);
}

static bool decode_x86_64(struct cursor code, struct stub *stub)
{
    size_t available = code.left, length;
    int32_t distance;

    skip_bytes(&code, "\xf3\x0f\x1e\xfa", 4); /* endbr64 */
    if (skip_bytes(&code, "\x41\xbb", 2))     /* mov $index, %r11d */
        cursor_u32(&code);
    skip_bytes(&code, "\xf2", 1);          /* bnd */
    if (!skip_bytes(&code, "\xff\x25", 2)) /* jmp *distance(%rip) */
        return false;
    distance = (int32_t)cursor_u32(&code);
    length = available - code.left;
    stub->slot = stub->start + length + (uint64_t)(int64_t)distance;
    stub->size = length > 8 || skip_bytes(&code, "\x68", 1) /* push $index */ ? 16 : 8;
    return !code.overrun;
}

static bool decode_aarch64(struct cursor code, struct stub *stub)
{
    uint64_t skipped = skip_bytes(&code, "\x5f\x24\x03\xd5", 4) ? 4 : 0; /* bti c */
    uint32_t adrp = cursor_u32(&code), load = cursor_u32(&code);
    uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3);

    /* adrp x16, page; ldr x17, [x16, offset] */
    if ((adrp & 0x9f00001f) != 0x90000010 || (load & 0xffc003ff) != 0xf9400211)
        return false;
    pages = (pages ^ 0x100000) - 0x100000;
    stub->slot = (((stub->start + skipped) >> 12) + pages) * 4096 + (load >> 10 & 0xfff) * 8ULL;
    stub->size = 16 + (uint32_t)skipped;
    return true;
}

static void decode_section(struct stubs *stubs, const struct elf_file *binary, const char *name)
{
    bool is_x86 = binary->header.e_machine == EM_X86_64;
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(binary, name, &header);
    Elf_Data *data;
    struct cursor code;

    if (!section || (header.sh_flags & SHF_COMPRESSED))
        return;
    data = elf_file_section_data(binary, section, STUB_SECTION_MAX_BYTES);
    if (!data)
        return;
    code = cursor_over(data->d_buf, data->d_size);
    code.swap = __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__;
    while (code.left) {
        struct stub stub = {.start = header.sh_addr + (data->d_size - code.left)};

        if (is_x86 ? decode_x86_64(code, &stub) : decode_aarch64(code, &stub))
            array_push(&stubs->list, stub);
        else
            stub.size = is_x86 ? 8 : 4;
        cursor_take(&code, stub.size);
    }
}

static bool is_indirect(const struct elf_file *binary, const GElf_Rela *relocation)
{
    return GELF_R_TYPE(relocation->r_info) ==
           (binary->header.e_machine == EM_X86_64 ? R_X86_64_IRELATIVE : R_AARCH64_IRELATIVE);
}

struct imports {
    GElf_Shdr symbols, strings;
    uint32_t position;
    bool present;
};

static uint32_t target_name(const struct symtab *table, const struct elf_file *binary,
                            const struct imports *imports, const GElf_Rela *relocation)
{
    GElf_Sym import;

    if (is_indirect(binary, relocation)) {
        const struct symbol *chooser = symtab_find(table, (uint64_t)relocation->r_addend);

        return chooser && chooser->start == (uint64_t)relocation->r_addend ? chooser->name : 0;
    }
    if (!imports->present ||
        !entries_symbol_at(binary, &imports->symbols, GELF_R_SYM(relocation->r_info), &import) ||
        !import.st_name || import.st_name >= imports->strings.sh_size)
        return 0;
    return imports->position + import.st_name;
}

static void find_names(struct stubs *stubs, struct symtab *table, const struct elf_file *binary)
{
    struct imports imports = {0};
    struct entries entries;
    GElf_Rela relocation;
    GElf_Shdr header;

    imports.present = section_next_of_type(binary, NULL, SHT_DYNSYM, &imports.symbols) &&
                      section_linked(binary, &imports.symbols, &imports.strings) &&
                      symtab_add_strings(table, binary, &imports.strings, &imports.position);
    for (Elf_Scn *section = NULL;
         (section = section_next_of_type(binary, section, SHT_RELA, &header));) {
        if (!(header.sh_flags & SHF_ALLOC))
            continue;
        entries_begin(&entries, binary, &header);
        while (entries_next_relocation(&entries, &relocation)) {
            size_t after = sorted_count_up_to(&stubs->list, slot, relocation.r_offset);

            if (after && stubs->list.items[after - 1].slot == relocation.r_offset)
                stubs->list.items[after - 1].name =
                    target_name(table, binary, &imports, &relocation);
        }
    }
}

static int compare_slots(const void *a, const void *b)
{
    return COMPARE(((const struct stub *)a)->slot, ((const struct stub *)b)->slot);
}

void plt_add_stubs(struct symtab *table, const struct elf_file *binary)
{
    static const char *const sections[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
    _cleanup_(stubs_done) struct stubs stubs = {0};

    if (binary->header.e_ident[EI_CLASS] != ELFCLASS64 ||
        (binary->header.e_machine != EM_X86_64 && binary->header.e_machine != EM_AARCH64))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
        decode_section(&stubs, binary, sections[i]);
    if (!stubs.list.count)
        return;
    array_sort(&stubs.list, compare_slots);
    find_names(&stubs, table, binary);
    array_for_each (stub, &stubs.list) {
        const char *target = stub->name ? symtab_name(table, stub->name) : "";
        _cleanup_free_ char *name = xasprintf("%.*s@plt", (int)strcspn(target, "@"), target);

        if (*target)
            symtab_add_named(table, stub->start, stub->size, name, SYMBOL_STUB);
    }
    symtab_finish(table);
}
