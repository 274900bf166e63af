#include "elf/go.h"

#include "base/text.h"

#define FLAG_TOP_FRAME 1
#define FLAG_WRITES_SP 2
/* More than any function's alignment. */
#define TEXT_SLACK_BYTES 64
/* In the runtime's `moduledata`, which begins with the address of the table. */
#define MODULE_TEXT_OFFSET 176

static unsigned version_of(struct cursor *header)
{
    uint32_t magic = cursor_u32(header);
    uint16_t zero = cursor_u16(header);
    uint8_t instruction_size = cursor_u8(header), pointer_size = cursor_u8(header);

    if (zero || !instruction_size || instruction_size > 4 || pointer_size != 8)
        return 0;
    return magic == 0xfffffffa ? 16 : magic == 0xfffffff0 ? 18 : magic == 0xfffffff1 ? 20 : 0;
}

static struct cursor cursor_from(struct cursor whole, uint64_t offset)
{
    cursor_take(&whole, offset);
    return whole;
}

static uint64_t read_word(const struct go_table *table, struct cursor *cursor)
{
    return table->version == 16 ? cursor_u64(cursor) : cursor_u32(cursor);
}

/* The index has two words a function, its start and its record, and then the end of the last. */
static struct cursor index_entry(const struct go_table *table, size_t index)
{
    return cursor_from(table->functions, (uint64_t)index * (table->version == 16 ? 16 : 8));
}

/* As it will be when the program is loaded at its link-time address; 0 if that is not known. */
static uint64_t pointer_at(const struct elf_file *file, uint64_t address)
{
    const struct elf_segment *segment = elf_file_segment_at(file, address);
    uint64_t value = 0;

    if (segment &&
        elf_file_read(file, segment->offset + (address - segment->address), &value,
                      sizeof(value)) >= 0 &&
        value)
        return value;

    Elf_Data *data = elf_file_section_data(file, elf_file_section(file, ".rela.dyn", NULL),
                                           ELF_SECTION_MAX_BYTES);
    GElf_Rela relocation;

    for (int i = 0; data && gelf_getrela(data, i, &relocation); i++)
        if (relocation.r_offset == address)
            return (uint64_t)relocation.r_addend;
    return 0;
}

/* For a header that leaves the start of the code to a relocation, or does not give it at all. */
static uint64_t find_text_start(const struct elf_file *file, const struct go_table *table,
                                uint64_t table_address, uint64_t field_address)
{
    uint64_t relocated = pointer_at(file, field_address);
    struct cursor last = index_entry(table, table->count);
    uint64_t code_size = read_word(table, &last);
    GElf_Shdr text, module;

    if (relocated)
        return relocated;
    /* Go 1.26 and later. */
    if (elf_file_section(file, ".go.module", &module) &&
        pointer_at(file, module.sh_addr) == table_address)
        return pointer_at(file, module.sh_addr + MODULE_TEXT_OFFSET);
    /* The section begins with Go's code only if it holds nothing else. */
    if (elf_file_section(file, ".text", &text) && text.sh_size - code_size < TEXT_SLACK_BYTES)
        return text.sh_addr;
    return 0;
}

static bool parse_header(const struct elf_file *file, struct cursor whole, uint64_t address,
                         struct go_table *ret)
{
    struct cursor header = whole;
    struct go_table table = {.version = version_of(&header)};

    if (!table.version)
        return false;
    table.count = cursor_u64(&header);
    cursor_u64(&header); /* the number of source files */
    uint64_t text_start_at = address + (whole.left - header.left);
    if (table.version != 16)
        table.text_start = cursor_u64(&header);
    table.names = cursor_from(whole, cursor_u64(&header));
    cursor_take(&header, 16); /* compilation units and source files */
    table.values = cursor_from(whole, cursor_u64(&header));
    table.functions = cursor_from(whole, cursor_u64(&header));
    if (header.overrun || !table.names.left || !table.values.left || !table.count ||
        table.count >= table.functions.left / 16)
        return false;
    if (table.version != 16 && !table.text_start &&
        !(table.text_start = find_text_start(file, &table, address, text_start_at)))
        return false;
    *ret = table;
    return true;
}

static bool search_section(const struct elf_file *file, const char *name, bool anywhere,
                           struct go_table *ret)
{
    GElf_Shdr header;
    Elf_Data *data =
        elf_file_section_data(file, elf_file_section(file, name, &header), ELF_SECTION_MAX_BYTES);
    size_t limit = !data ? 0 : anywhere ? data->d_size : 1;

    for (size_t offset = 0; offset < limit; offset += 8) {
        struct cursor rest = cursor_from(cursor_over(data->d_buf, data->d_size), offset);

        if (parse_header(file, rest, header.sh_addr + offset, ret))
            return true;
    }
    return false;
}

bool go_table_find(const struct elf_file *file, struct go_table *ret)
{
    if (search_section(file, ".gopclntab", false, ret) ||
        search_section(file, ".data.rel.ro.gopclntab", false, ret))
        return true;
    /* A C linker merges the table of a position-independent program with other data. */
    return elf_file_section(file, ".go.buildinfo", NULL) &&
           search_section(file, ".data.rel.ro", true, ret);
}

bool go_table_function(const struct go_table *table, size_t index, struct go_function *ret)
{
    struct cursor entry = index_entry(table, index);
    uint64_t start = table->text_start + read_word(table, &entry);
    struct cursor record = cursor_from(table->functions, read_word(table, &entry));
    uint64_t end = table->text_start + read_word(table, &entry);

    read_word(table, &record); /* the start again */
    struct cursor name_at = cursor_from(table->names, cursor_u32(&record));
    const char *name = cursor_text(&name_at);
    cursor_take(&record, 8); /* argument size, deferred return */
    uint32_t depths_at = cursor_u32(&record);
    cursor_take(&record, table->version == 20 ? 21 : 17); /* source positions, function id */
    uint8_t flags = cursor_u8(&record);

    if (index >= table->count || entry.overrun || record.overrun || !name || start >= end)
        return false;
    *ret = (struct go_function){
        .range = {start, end},
        .name = name,
        /* Go 1.16 has no flags. */
        .is_top_frame = (flags & FLAG_TOP_FRAME) || streq(name, "runtime.goexit"),
        .switches_stack = flags & FLAG_WRITES_SP,
        .stack_depths = depths_at ? cursor_from(table->values, depths_at) : (struct cursor){0},
    };
    return true;
}
