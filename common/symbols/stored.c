#include "symbols/stored.h"

#include "base/error.h"
#include "base/output.h"
#include "symbols/entries.h"
#include "symbols/extract.h"

#define FUNCTIONS_SECTION ".perfcomp.functions"

/* One .text for each executable segment follows these. */
enum {
    NOTE = 1,
    STRINGS,
    SYMBOLS,
    FUNCTIONS,
    SECTION_NAMES,
    FIRST_TEXT
};

struct writer {
    FILE *stream; /* output_commit() reports its errors */
    uint64_t size, max_bytes;
    ARRAY(Elf64_Shdr) sections;
    struct buffer section_names;
};

static void writer_done(struct writer *writer)
{
    array_free(&writer->sections);
    buffer_done(&writer->section_names);
}

static void put(struct writer *writer, const void *data, size_t size)
{
    writer->size += size;
    if (writer->size <= writer->max_bytes)
        (void)fwrite(data, 1, size, writer->stream);
}

static void pad(struct writer *writer, size_t step)
{
    put(writer, &(uint64_t){0}, ALIGN_UP(writer->size, step) - writer->size);
}

static void add_section(struct writer *writer, const char *name, Elf64_Shdr header)
{
    header.sh_name = (uint32_t)writer->section_names.size;
    buffer_append(&writer->section_names, name, strlen(name) + 1);
    array_push(&writer->sections, header);
}

static void begin_section(struct writer *writer, const char *name, Elf64_Shdr header)
{
    pad(writer, 8);
    header.sh_offset = writer->size;
    add_section(writer, name, header);
}

static void end_section(struct writer *writer)
{
    Elf64_Shdr *header = array_last(&writer->sections);

    header->sh_size = writer->size - header->sh_offset;
}

static void put_segments(struct writer *writer, const struct symtab *table)
{
    array_for_each (code, &table->code) {
        Elf64_Phdr header = {.p_type = PT_LOAD,
                             .p_flags = PF_R | PF_X,
                             .p_offset = code->offset,
                             .p_vaddr = code->address,
                             .p_paddr = code->address,
                             .p_memsz = code->size,
                             .p_align = 1};

        put(writer, &header, sizeof(header));
    }
}

static void put_build_id(struct writer *writer, const struct build_id *id)
{
    Elf64_Nhdr note = {.n_namesz = 4, .n_descsz = id->size, .n_type = NT_GNU_BUILD_ID};

    begin_section(writer, ".note.gnu.build-id",
                  (Elf64_Shdr){.sh_type = SHT_NOTE, .sh_addralign = 4});
    if (!id->is_content_key) {
        put(writer, &note, sizeof(note));
        put(writer, "GNU", 4);
        put(writer, id->bytes, id->size);
        pad(writer, 4);
    }
    end_section(writer);
}

static int compare_names(const void *a, const void *b)
{
    return COMPARE(((const struct symbol *)a)->name, ((const struct symbol *)b)->name);
}

/* Copies the names in the order of their sources, and makes the symbols refer to the copies. */
static void put_strings(struct writer *writer, struct symtab *table)
{
    uint64_t start;

    begin_section(writer, ".strtab", (Elf64_Shdr){.sh_type = SHT_STRTAB});
    start = writer->size;
    put(writer, "", 1);
    array_sort(&table->symbols, compare_names);
    array_for_each (symbol, &table->symbols) {
        const char *name = symtab_name(table, symbol->name);

        if (writer->size > writer->max_bytes)
            break;
        symbol->name = *name ? (writer->size - start) & SYMTAB_POSITION_MAX : 0;
        if (*name)
            put(writer, name, strlen(name) + 1);
    }
    symtab_finish(table);
    end_section(writer);
}

static void put_symbols(struct writer *writer, const struct symtab *table)
{
    begin_section(writer, ".symtab",
                  (Elf64_Shdr){.sh_type = SHT_SYMTAB,
                               .sh_link = STRINGS,
                               .sh_info = 1,
                               .sh_addralign = 8,
                               .sh_entsize = sizeof(Elf64_Sym)});
    put(writer, &(Elf64_Sym){0}, sizeof(Elf64_Sym));
    array_for_each (symbol, &table->symbols) {
        ptrdiff_t segment = symtab_code_at(table, symbol->start) - table->code.items;
        Elf64_Sym entry = {.st_name = symbol->name,
                           .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                           .st_shndx = (uint16_t)(FIRST_TEXT + segment),
                           .st_value = symbol->start,
                           .st_size = symbol->size};

        if (symbol->name)
            put(writer, &entry, sizeof(entry));
    }
    end_section(writer);
}

static void put_unnamed_functions(struct writer *writer, const struct symtab *table)
{
    begin_section(writer, FUNCTIONS_SECTION, (Elf64_Shdr){.sh_type = SHT_PROGBITS});
    array_for_each (range, &table->unnamed) {
        const struct elf_segment *code = symtab_code_at(table, range->start);
        uint64_t offset = code ? range->start - code->address + code->offset : UINT64_MAX;
        uint32_t entry[2] = {(uint32_t)offset, (uint32_t)(range->end - range->start)};

        if (offset <= UINT32_MAX)
            put(writer, entry, sizeof(entry));
    }
    end_section(writer);
}

static void put_section_names(struct writer *writer, const struct symtab *table)
{
    begin_section(writer, ".shstrtab", (Elf64_Shdr){.sh_type = SHT_STRTAB});
    /* Not SHT_NOBITS: perf would then take the section of that number from the real binary. */
    array_for_each (code, &table->code)
        add_section(writer, ".text",
                    (Elf64_Shdr){.sh_type = SHT_PROGBITS,
                                 .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
                                 .sh_addr = code->address,
                                 .sh_offset = code->offset});
    writer->sections.items[SECTION_NAMES].sh_size = writer->section_names.size;
    put(writer, writer->section_names.data, writer->section_names.size);
}

static Elf64_Ehdr file_header(const struct symtab *table, uint16_t machine)
{
    return (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                    __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? ELFDATA2LSB : ELFDATA2MSB,
                    EV_CURRENT},
        .e_type = ET_DYN,
        .e_machine = machine,
        .e_version = EV_CURRENT,
        .e_phoff = sizeof(Elf64_Ehdr),
        .e_ehsize = sizeof(Elf64_Ehdr),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = (uint16_t)table->code.count,
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = (uint16_t)(FIRST_TEXT + table->code.count),
        .e_shstrndx = SECTION_NAMES,
    };
}

static int put_file(struct writer *writer, struct symtab *table, const struct stored_target *target)
{
    Elf64_Ehdr header = file_header(table, target->machine);

    add_section(writer, "", (Elf64_Shdr){0});
    put(writer, &header, sizeof(header));
    put_segments(writer, table);
    put_build_id(writer, &target->id);
    put_strings(writer, table);
    put_symbols(writer, table);
    put_unnamed_functions(writer, table);
    put_section_names(writer, table);
    pad(writer, 8);
    header.e_shoff = writer->size;
    put(writer, writer->sections.items, writer->sections.count * sizeof(Elf64_Shdr));
    if (writer->size > writer->max_bytes)
        return fail(-EDQUOT, "its symbols do not fit into the store; raise max-size");
    if (fseek(writer->stream, 0, SEEK_SET) < 0 ||
        fwrite(&header, sizeof(header), 1, writer->stream) != 1)
        return fail_errno("cannot write its symbols");
    return 0;
}

int stored_write(struct symtab *table, const struct stored_target *target, uint64_t *ret_bytes)
{
    _cleanup_(output_done) struct output output = {0};
    _cleanup_(writer_done) struct writer writer = {0};
    int r = symbol_store_begin_file(target->store_fd, &target->id, target->kind, &output);

    if (r < 0)
        return r;
    writer.stream = output.stream;
    writer.max_bytes = MIN(target->max_bytes, SYMTAB_POSITION_MAX);
    writer.max_bytes -= MIN(writer.max_bytes, SYMBOL_ENTRY_OVERHEAD_BYTES);
    r = put_file(&writer, table, target);
    if (r < 0)
        return r;
    *ret_bytes = writer.size + SYMBOL_ENTRY_OVERHEAD_BYTES;
    return symbol_store_commit_file(&output, target->is_partial);
}

bool is_stored_symtab(const struct elf_file *file)
{
    return elf_file_section(file, FUNCTIONS_SECTION, NULL);
}

bool is_stored_header(const Elf64_Ehdr *header)
{
    return header->e_ident[EI_CLASS] == ELFCLASS64 && header->e_type == ET_DYN &&
           !header->e_entry && header->e_shstrndx == SECTION_NAMES &&
           header->e_shnum == FIRST_TEXT + header->e_phnum;
}

static void read_unnamed_functions(struct symtab *table, const struct elf_file *file)
{
    Elf_Data *data = elf_file_section_data(file, elf_file_section(file, FUNCTIONS_SECTION, NULL),
                                           ELF_SECTION_MAX_BYTES);
    struct cursor cursor = data ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);

    cursor.swap = file_is_swapped(file);
    while (cursor.left >= 8) {
        uint32_t offset = cursor_u32(&cursor), size = cursor_u32(&cursor);
        const struct elf_segment *code = symtab_code_at_offset(table, offset);
        uint64_t start = code ? offset - code->offset + code->address : 0;

        if (code)
            array_push(&table->unnamed, (struct elf_range){start, start + size});
    }
}

void stored_read(struct symtab *table, const struct elf_file *file)
{
    GElf_Phdr header;

    for (int i = 0; i < ELF_SEGMENTS_MAX && gelf_getphdr(file->elf, i, &header); i++)
        array_push(&table->code, (struct elf_segment){.address = header.p_vaddr,
                                                      .offset = header.p_offset,
                                                      .size = header.p_memsz,
                                                      .executable = true});
    extract_symbol_section(table, file, SHT_SYMTAB);
    read_unnamed_functions(table, file);
    symtab_finish(table);
}
