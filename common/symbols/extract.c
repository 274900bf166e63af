#include "symbols/extract.h"

#include "base/error.h"
#include "base/file.h"
#include "elf/frames.h"
#include "elf/go.h"
#include "symbols/sorted.h"
#include "symbols/symtab.h"

#include <lzma.h>
#include <sys/mman.h>

#define XZ_MAX_BYTES (64 * MiB)
/* Enough for `xz -9`. Only as much of a dictionary as the output fills is ever touched. */
#define XZ_MEMORY_MAX (68 * MiB)

/*
 * Reads the entries of a symbol or relocation section a few at a time, where libelf would hold the
 * whole section in memory.
 */
struct entries {
    const struct elf_file *file;
    uint64_t offset, left; /* of what is not yet in the batch */
    struct cursor cursor;
    uint8_t batch[48 * 256]; /* a multiple of every size of entry */
};

static bool is_64_bit(const struct elf_file *file)
{
    return file->header.e_ident[EI_CLASS] == ELFCLASS64;
}

static void entries_begin(struct entries *entries, const struct elf_file *file,
                          const GElf_Shdr *section)
{
    entries->file = file;
    entries->offset = section->sh_offset;
    entries->left = MIN(section->sh_size, ELF_SECTION_MAX_BYTES);
    entries->cursor = cursor_over(NULL, 0);
    if (section->sh_flags & SHF_COMPRESSED)
        entries->left = 0;
}

static bool refill(struct entries *entries)
{
    size_t size = (size_t)MIN(entries->left, sizeof(entries->batch));

    if (entries->cursor.left)
        return true;
    if (!size || elf_file_read(entries->file, entries->offset, entries->batch, size) < 0)
        return false;
    entries->offset += size;
    entries->left -= size;
    entries->cursor = cursor_over(entries->batch, size);
    entries->cursor.swap = elf_file_is_swapped(entries->file);
    return true;
}

static bool parse_symbol(struct cursor *cursor, bool wide, GElf_Sym *ret)
{
    ret->st_name = cursor_u32(cursor);
    if (!wide) {
        ret->st_value = cursor_u32(cursor);
        ret->st_size = cursor_u32(cursor);
    }
    ret->st_info = cursor_u8(cursor);
    ret->st_other = cursor_u8(cursor);
    ret->st_shndx = cursor_u16(cursor);
    if (wide) {
        ret->st_value = cursor_u64(cursor);
        ret->st_size = cursor_u64(cursor);
    }
    return !cursor->overrun;
}

/* False at the end, or where the file cannot be read. */
static bool entries_next_symbol(struct entries *entries, GElf_Sym *ret)
{
    return refill(entries) && parse_symbol(&entries->cursor, is_64_bit(entries->file), ret);
}

/* For 64-bit files only. */
static bool entries_next_relocation(struct entries *entries, GElf_Rela *ret)
{
    if (!refill(entries))
        return false;
    ret->r_offset = cursor_u64(&entries->cursor);
    ret->r_info = cursor_u64(&entries->cursor);
    ret->r_addend = (int64_t)cursor_u64(&entries->cursor);
    return !entries->cursor.overrun;
}

static bool entries_symbol_at(const struct elf_file *file, const GElf_Shdr *section, uint64_t index,
                              GElf_Sym *ret)
{
    uint8_t bytes[sizeof(Elf64_Sym)];
    size_t size = is_64_bit(file) ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    struct cursor cursor = cursor_over(bytes, size);

    cursor.swap = elf_file_is_swapped(file);
    return index < section->sh_size / size &&
           elf_file_read(file, section->sh_offset + index * size, bytes, size) >= 0 &&
           parse_symbol(&cursor, is_64_bit(file), ret);
}

/* Decompresses into a file in memory. */
static int unpack_xz(const void *data, size_t size, int *ret_fd)
{
    _cleanup_(lzma_end) lzma_stream stream = {.next_in = data, .avail_in = size};
    _cleanup_close_ int fd = memfd_create("symbols", MFD_CLOEXEC);
    lzma_ret state = lzma_stream_decoder(&stream, XZ_MEMORY_MAX, 0);
    uint8_t out[16 * KiB];

    if (fd < 0)
        return fail_errno("cannot unpack symbols");
    while (state == LZMA_OK && stream.total_out <= XZ_MAX_BYTES) {
        int r;

        stream.next_out = out;
        stream.avail_out = sizeof(out);
        state = lzma_code(&stream, LZMA_FINISH);
        r = write_all(fd, out, sizeof(out) - stream.avail_out);
        if (r < 0)
            return r;
    }
    if (state != LZMA_STREAM_END)
        return fail(-EBADMSG, "packed symbols are damaged or too large");
    *ret_fd = take_fd(&fd);
    return 0;
}

/* Names PLT stubs "function@plt", on x86-64 and AArch64. For the thread that builds the table. */

/*
 * Each linker orders and sizes its stubs in its own way, so counting them off against the
 * relocations gives wrong names. Instead each stub is decoded to find the GOT slot that it jumps
 * through, and the relocation of that slot names it.
 */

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

    imports.present = elf_file_next_section(binary, NULL, SHT_DYNSYM, &imports.symbols) &&
                      elf_file_linked_section(binary, &imports.symbols, &imports.strings) &&
                      symtab_add_strings(table, binary, &imports.strings, &imports.position);
    for (Elf_Scn *section = NULL;
         (section = elf_file_next_section(binary, section, SHT_RELA, &header));) {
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

/* TABLE is finished, before and after. */
static void plt_add_stubs(struct symtab *table, const struct elf_file *binary)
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

bool has_full_symbols(const struct elf_file *file)
{
    GElf_Shdr header;

    return elf_file_next_section(file, NULL, SHT_SYMTAB, &header);
}

static enum symbol_rank rank_of(const GElf_Sym *symbol)
{
    switch (GELF_ST_BIND(symbol->st_info)) {
    case STB_GLOBAL:
        return SYMBOL_GLOBAL;
    case STB_WEAK:
        return SYMBOL_WEAK;
    default:
        return SYMBOL_LOCAL;
    }
}

static bool is_function(struct symtab *table, const GElf_Sym *symbol, uint32_t name)
{
    switch (GELF_ST_TYPE(symbol->st_info)) {
    case STT_FUNC:
    case STT_GNU_IFUNC:
        return true;
    case STT_NOTYPE: /* an assembler's label; Arm's "$x" and "$d" only mark kinds of content */
        return symtab_code_at(table, symbol->st_value) && symtab_name(table, name)[0] != '$';
    default:
        return false;
    }
}

/* In a kernel module each section counts from 0, and only .text has a known place. */
static size_t module_text(const struct elf_file *file, GElf_Shdr *ret_header)
{
    Elf_Scn *text = elf_file_section(file, ".text", ret_header);

    return text ? elf_ndxscn(text) : SHN_UNDEF;
}

void extract_symbol_section(struct symtab *table, const struct elf_file *file, uint32_t type)
{
    bool is_module = file->header.e_type == ET_REL;
    uint64_t thumb_bit = file->header.e_machine == EM_ARM;
    GElf_Shdr header, strings;
    size_t text = is_module ? module_text(file, &header) : SHN_UNDEF;
    struct entries entries;
    uint32_t base;
    GElf_Sym symbol;

    if (!elf_file_next_section(file, NULL, type, &header) ||
        !elf_file_linked_section(file, &header, &strings) ||
        !symtab_add_strings(table, file, &strings, &base))
        return;
    table->is_user_code = !is_module;
    entries_begin(&entries, file, &header);
    while (entries_next_symbol(&entries, &symbol)) {
        if (!symbol.st_name || symbol.st_name >= strings.sh_size || symbol.st_shndx == SHN_UNDEF ||
            symbol.st_shndx == SHN_ABS || (is_module && symbol.st_shndx != text))
            continue;
        if (is_function(table, &symbol, base + symbol.st_name))
            symtab_add(table, symbol.st_value & ~thumb_bit, symbol.st_size, base + symbol.st_name,
                       rank_of(&symbol));
    }
}

static void extract_code_layout(struct symtab *table, const struct elf_file *binary)
{
    GElf_Shdr text;

    if (binary->header.e_type == ET_REL && module_text(binary, &text))
        array_push(&table->code, (struct elf_segment){.size = text.sh_size, .executable = true});
    array_for_each (segment, &binary->segments)
        if (segment->executable)
            array_push(&table->code, *segment);
}

static void extract_mini_debug_info(struct symtab *table, const struct elf_file *binary)
{
    _cleanup_close_ int fd = -1;
    _cleanup_(elf_file_freep) struct elf_file *inner = NULL;
    Elf_Data *packed = elf_file_section_data(
        binary, elf_file_section(binary, ".gnu_debugdata", NULL), ELF_SECTION_MAX_BYTES);

    if (packed && unpack_xz(packed->d_buf, packed->d_size, &fd) >= 0 &&
        elf_file_open(fd, &inner) >= 0)
        extract_symbol_section(table, inner, SHT_SYMTAB);
}

static void extract_go_functions(struct symtab *table, const struct elf_file *binary)
{
    struct go_function function;
    struct go_table go;

    if (!go_table_find(binary, &go))
        return;
    for (size_t i = 0; i < go.count; i++)
        if (go_table_function(&go, i, &function))
            symtab_add_named(table, function.range.start, function.range.end - function.range.start,
                             function.name, SYMBOL_GLOBAL);
}

/* Where the function that begins at SYMBOL must end; its start if it begins none. */
static uint64_t end_of_unsized(const struct symtab *table, const struct elf_file *file,
                               const GElf_Sym *symbol)
{
    uint64_t address = symbol->st_value, end;
    size_t named = sorted_count_up_to(&table->symbols, start, address);
    size_t unnamed = sorted_count_up_to(&table->unnamed, start, address);
    GElf_Shdr section;

    if (symtab_find(table, address) || symtab_find_unnamed(table, address) ||
        !gelf_getshdr(elf_getscn(file->elf, symbol->st_shndx), &section) ||
        !(section.sh_flags & SHF_EXECINSTR) || address - section.sh_addr >= section.sh_size)
        return address;
    end = section.sh_addr + section.sh_size;
    if (named < table->symbols.count)
        end = MIN(end, table->symbols.items[named].start);
    return unnamed < table->unnamed.count ? MIN(end, table->unnamed.items[unnamed].start) : end;
}

static int compare_unsized(const void *a, const void *b)
{
    return COMPARE(((const GElf_Sym *)a)->st_value, ((const GElf_Sym *)b)->st_value);
}

/*
 * Assembly often has neither sizes nor unwind data. A .symtab leaves no function out, so there such
 * a label reaches to whatever comes next.
 */
static void extract_unsized(struct symtab *table, const struct elf_file *file)
{
    _cleanup_(array_done) ARRAY(GElf_Sym) labels = {0};
    uint64_t next = UINT64_MAX, last = UINT64_MAX;
    uint64_t thumb_bit = file->header.e_machine == EM_ARM;
    GElf_Shdr header, strings;
    struct entries entries;
    GElf_Sym symbol;
    uint32_t base;

    if (file->header.e_type == ET_REL || !elf_file_next_section(file, NULL, SHT_SYMTAB, &header) ||
        !elf_file_linked_section(file, &header, &strings))
        return;
    base = table->pieces.items[0].position; /* a .symtab's strings are the first to be added */
    entries_begin(&entries, file, &header);
    while (labels.count < SYMTAB_SYMBOLS_MAX && entries_next_symbol(&entries, &symbol)) {
        if (symbol.st_size || !symbol.st_name || symbol.st_name >= strings.sh_size ||
            !is_function(table, &symbol, base + symbol.st_name))
            continue;
        symbol.st_value &= ~thumb_bit;
        symbol.st_size = end_of_unsized(table, file, &symbol) - symbol.st_value;
        if (symbol.st_size)
            array_push(&labels, symbol);
    }
    array_sort(&labels, compare_unsized);
    array_reverse(&labels);
    array_for_each (label, &labels) {
        next = label->st_value == last ? next : last;
        last = label->st_value;
        symtab_add(table, last, MIN(label->st_size, next - last), base + label->st_name,
                   rank_of(label));
    }
    symtab_finish(table);
}

static void forget_named_ranges(struct symtab *table)
{
    size_t kept = 0;

    array_for_each (range, &table->unnamed) {
        const struct symbol *symbol = symtab_find(table, range->start);

        if (!symbol || range->end - symbol->start > symbol->size)
            table->unnamed.items[kept++] = *range;
    }
    table->unnamed.count = kept;
}

void extract_functions(struct symtab *table, const struct elf_file *binary,
                       const struct elf_file *debug)
{
    const struct elf_file *full = debug && has_full_symbols(debug) ? debug : binary;
    bool has_strings = false;

    extract_code_layout(table, binary);
    elf_file_frame_ranges(binary, ELF_EH_FRAME, &table->unnamed);
    if (has_full_symbols(full)) {
        extract_symbol_section(table, full, SHT_SYMTAB);
        has_strings = table->pieces.count;
    } else {
        extract_mini_debug_info(table, binary);
        extract_go_functions(table, binary);
    }
    extract_symbol_section(table, binary, SHT_DYNSYM);
    symtab_finish(table);
    plt_add_stubs(table, binary);
    if (has_strings)
        extract_unsized(table, full);
    forget_named_ranges(table);
}

void extract_functions_at(struct symtab *table, const struct elf_file *binary,
                          const struct symtab_addresses *addresses)
{
    /* Mostly the symbols say all, and neither the sorting nor the unwind data is needed. */
    if (has_full_symbols(binary)) {
        extract_code_layout(table, binary);
        extract_symbol_section(table, binary, SHT_SYMTAB);
        extract_symbol_section(table, binary, SHT_DYNSYM);
        if (symtab_keep_around(table, addresses)) {
            symtab_finish(table);
            return;
        }
        symtab_done(table);
    }
    extract_functions(table, binary, NULL);
    symtab_keep_around(table, addresses);
}
