/*
 * libdw can follow a skeleton to its .dwo file, but only at the recorded path, whatever lies there,
 * and before 0.191 not into a package. So it is given a view instead: an ELF object in memory whose
 * sections are this one unit's parts of the two files. Nothing is copied but its addresses.
 */
#include "symbols/split_dwarf.h"

#include "base/cursor.h"
#include "base/text.h"
#include "symbols/entries.h"

#include <dwarf.h>

enum view_section {
    VIEW_INFO,
    VIEW_ABBREV,
    VIEW_STR_OFFSETS,
    VIEW_RNGLISTS,
    VIEW_STR,
    VIEW_ADDR,
    VIEW_RANGES,
    VIEW_NAMES,
    VIEW_SECTIONS,
};

static const char section_names[VIEW_SECTIONS][24] = {
    ".debug_info", ".debug_abbrev", ".debug_str_offsets", ".debug_rnglists",
    ".debug_str",  ".debug_addr",   ".debug_ranges",      ".shstrtab",
};

/* The columns of a package's index. Before DWARF 5 the last means something else, and is unused. */
static const uint32_t index_columns[] = {
    [VIEW_INFO] = 1, [VIEW_ABBREV] = 3, [VIEW_STR_OFFSETS] = 6, [VIEW_RNGLISTS] = 8};

DEFINE_CLEANUP(struct split_unit *, split_unit_free)

static struct cursor contents(const struct elf_file *file, Elf_Scn *section)
{
    Elf_Data *data = elf_file_section_data(file, section, DWARF_SECTION_MAX_BYTES);
    struct cursor cursor = cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0);

    cursor.swap = file_is_swapped(file);
    return cursor;
}

static struct cursor named_contents(const struct elf_file *file, const char *name)
{
    return contents(file, elf_file_section(file, name, NULL));
}

static struct cursor slice(struct cursor whole, uint64_t offset, uint64_t size)
{
    cursor_take(&whole, offset);
    whole.left = (size_t)MIN(whole.left, size);
    return whole;
}

static uint32_t u32_at(struct cursor table, uint64_t index)
{
    cursor_take_array(&table, index, sizeof(uint32_t));
    return cursor_u32(&table);
}

/* Narrows SECTIONS to what a package's INDEX lists for the unit ID. */
static bool narrow_to_unit(struct cursor index, uint64_t id, struct cursor *sections)
{
    uint64_t columns = u32_at(index, 1), units = u32_at(index, 2), slots = u32_at(index, 3);
    uint64_t row = 0;
    struct cursor ids = slice(index, 16, 8 * slots), rows = slice(index, 16 + 8 * slots, 4 * slots);
    struct cursor table = slice(index, 16 + 12 * slots, UINT64_MAX);

    for (uint64_t slot = 0; ids.left && !row; slot++)
        if (cursor_u64(&ids) == id)
            row = u32_at(rows, slot);
    for (uint64_t column = 0; row && column < MIN(columns, 16); column++)
        for (size_t i = 0; i < ARRAY_SIZE(index_columns); i++)
            if (u32_at(table, column) == index_columns[i])
                sections[i] = slice(sections[i], u32_at(table, row * columns + column),
                                    u32_at(table, (units + row) * columns + column));
    return row;
}

/* Range lists count from the base address, which libdw takes for 0 without a skeleton. */
static struct cursor rebased_addresses(struct split_unit *unit, const struct elf_file *binary,
                                       const struct skeleton_unit *skeleton)
{
    struct cursor table = slice(named_contents(binary, ".debug_addr"), skeleton->addresses_start,
                                skeleton->addresses_end - skeleton->addresses_start);
    size_t width = skeleton->address_size == 8 ? 8 : 4, size = 0;
    bool is_big_endian = binary->header.e_ident[EI_DATA] == ELFDATA2MSB;

    unit->addresses = xmalloc(table.left + 1);
    for (; table.left >= width; size += width) {
        uint64_t address = width == 8 ? cursor_u64(&table) : cursor_u32(&table);

        address -= skeleton->base_address;
        for (size_t i = 0; i < width; i++)
            unit->addresses[size + (is_big_endian ? width - 1 - i : i)] =
                (uint8_t)(address >> 8 * i);
    }
    return cursor_over(unit->addresses, size);
}

static bool add_section(Elf *view, enum view_section kind, struct cursor bytes)
{
    Elf_Scn *section = elf_newscn(view);
    Elf_Data *data = section ? elf_newdata(section) : NULL;
    GElf_Shdr header = {
        .sh_name = (GElf_Word)(kind * sizeof(section_names[0])),
        .sh_type = kind == VIEW_NAMES ? SHT_STRTAB : SHT_PROGBITS,
        .sh_size = bytes.left,
    };

    if (!data)
        return false;
    data->d_buf = (void *)bytes.at;
    data->d_size = bytes.left;
    return gelf_update_shdr(section, &header);
}

static bool open_view(struct split_unit *unit, const struct elf_file *part,
                      const struct cursor *sections, uint64_t id)
{
    GElf_Ehdr header = part->header;
    uint64_t found_id;
    uint8_t type;

    /* Only elf_update() would write to the file. */
    unit->view = elf_begin(part->fd, ELF_C_WRITE, NULL);
    if (!unit->view || !gelf_newehdr(unit->view, header.e_ident[EI_CLASS]))
        return false;
    for (enum view_section kind = 0; kind < VIEW_SECTIONS; kind++)
        if (!add_section(unit->view, kind, sections[kind]))
            return false;
    header.e_shstrndx = VIEW_NAMES + 1;
    if (gelf_update_ehdr(unit->view, &header))
        unit->dwarf = dwarf_begin_elf(unit->view, DWARF_C_READ, NULL);
    for (Dwarf_CU *each = NULL;
         unit->dwarf && dwarf_get_units(unit->dwarf, each, &each, NULL, NULL, NULL, NULL) == 0;)
        if (dwarf_cu_info(each, NULL, &type, &unit->die, NULL, &found_id, NULL, NULL) == 0 &&
            type == DW_UT_split_compile && found_id == id)
            return true;
    return false;
}

static struct split_unit *open_in_section(const struct elf_file *binary,
                                          const struct skeleton_unit *skeleton,
                                          const struct elf_file *part, Elf_Scn *info)
{
    _cleanup_(split_unit_freep) struct split_unit *unit = xnew(struct split_unit);
    struct cursor index = named_contents(part, ".debug_cu_index");
    struct cursor sections[VIEW_SECTIONS] = {
        [VIEW_INFO] = contents(part, info),
        [VIEW_ABBREV] = named_contents(part, ".debug_abbrev.dwo"),
        [VIEW_STR_OFFSETS] = named_contents(part, ".debug_str_offsets.dwo"),
        [VIEW_RNGLISTS] = named_contents(part, ".debug_rnglists.dwo"),
        [VIEW_STR] = named_contents(part, ".debug_str.dwo"),
        [VIEW_ADDR] = rebased_addresses(unit, binary, skeleton),
        [VIEW_RANGES] =
            slice(named_contents(binary, ".debug_ranges"), skeleton->ranges_start, UINT64_MAX),
        [VIEW_NAMES] = cursor_over(section_names, sizeof(section_names)),
    };

    if (index.left && !narrow_to_unit(index, skeleton->id, sections))
        return NULL;
    return open_view(unit, part, sections, skeleton->id) ? take_ptr(&unit) : NULL;
}

struct split_unit *split_unit_open(const struct elf_file *binary,
                                   const struct skeleton_unit *skeleton,
                                   const struct elf_file *part)
{
    struct split_unit *unit = NULL;
    GElf_Shdr header;

    /* Type units may each have a section of that name too. */
    for (Elf_Scn *section = NULL; !unit && (section = elf_nextscn(part->elf, section));)
        if (gelf_getshdr(section, &header) &&
            streq(elf_file_section_name(part, &header), ".debug_info.dwo"))
            unit = open_in_section(binary, skeleton, part, section);
    return unit;
}

void split_unit_free(struct split_unit *unit)
{
    if (!unit)
        return;
    dwarf_end(unit->dwarf);
    elf_end(unit->view);
    free(unit->addresses);
    free(unit);
}
