/*
 * Which code the call-frame sections describe. libdw splits a section into entries but does not
 * decode their addresses, and .eh_frame_hdr, which lists them, is missing from static programs.
 */

#include "base/radix_sort.h"
#include "elf/elf.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

struct frame_section {
    const struct elf_file *file;
    Elf_Data *data;
    uint64_t address;
    bool is_eh_frame;
    /* Neighbouring entries nearly always share their CIE. */
    Dwarf_Off last_cie;
    uint8_t last_encoding;
};

static uint64_t read_value(const struct elf_file *file, struct cursor *cursor, uint8_t encoding)
{
    switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
        return file->header.e_ident[EI_CLASS] == ELFCLASS32 ? cursor_u32(cursor)
                                                            : cursor_u64(cursor);
    case DW_EH_PE_uleb128:
        return cursor_uleb128(cursor);
    case DW_EH_PE_udata2:
        return cursor_u16(cursor);
    case DW_EH_PE_udata4:
        return cursor_u32(cursor);
    case DW_EH_PE_sdata2:
        return (uint64_t)(int16_t)cursor_u16(cursor);
    case DW_EH_PE_sdata4:
        return (uint64_t)(int32_t)cursor_u32(cursor);
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return cursor_u64(cursor);
    default:
        cursor->overrun = true;
        return 0;
    }
}

/* HERE is the link-time address of the value itself. */
static uint64_t read_address(const struct elf_file *file, struct cursor *cursor, uint8_t encoding,
                             uint64_t here)
{
    uint64_t value = read_value(file, cursor, encoding);

    if ((encoding & 0xf0) == DW_EH_PE_pcrel)
        return here + value;
    if (encoding & 0xf0)
        cursor->overrun = true;
    return value;
}

static uint8_t parse_augmentation(const struct elf_file *file, const Dwarf_CIE *cie)
{
    if (cie->augmentation[0] != 'z')
        return DW_EH_PE_absptr;

    struct cursor data = cursor_over(cie->augmentation_data, cie->augmentation_data_size);
    for (const char *letter = cie->augmentation + 1; *letter && !data.overrun; letter++) {
        if (*letter == 'R')
            return data.left ? cursor_u8(&data) : DW_EH_PE_omit;
        if (*letter == 'L')
            cursor_u8(&data);
        else if (*letter == 'P')
            read_value(file, &data, cursor_u8(&data));
        else if (*letter != 'S' && *letter != 'B')
            return DW_EH_PE_omit;
    }
    return data.overrun ? DW_EH_PE_omit : DW_EH_PE_absptr;
}

static int next_entry(const struct frame_section *section, Dwarf_Off offset, Dwarf_Off *ret_next,
                      Dwarf_CFI_Entry *ret)
{
    return dwarf_next_cfi(section->file->header.e_ident, section->data, section->is_eh_frame,
                          offset, ret_next, ret);
}

static uint8_t address_encoding(struct frame_section *section, Dwarf_Off cie)
{
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;

    if (cie >= section->data->d_size)
        return DW_EH_PE_omit;
    if (cie != section->last_cie) {
        bool found = next_entry(section, cie, &next, &entry) == 0 && dwarf_cfi_cie_p(&entry);

        section->last_cie = cie;
        section->last_encoding =
            found ? parse_augmentation(section->file, &entry.cie) : DW_EH_PE_omit;
    }
    return section->last_encoding;
}

static void add_range(struct frame_section *section, const Dwarf_FDE *fde, struct elf_ranges *out)
{
    uint8_t encoding = address_encoding(section, fde->CIE_pointer);
    uint64_t here = section->address + (uint64_t)(fde->start - (uint8_t *)section->data->d_buf);
    struct cursor cursor = cursor_over(fde->start, (size_t)(fde->end - fde->start));
    uint64_t start = read_address(section->file, &cursor, encoding, here);
    uint64_t size = read_value(section->file, &cursor, encoding);
    const struct elf_segment *segment = elf_file_segment_at(section->file, start);

    /* The linker leaves the entries of discarded functions at address 0. */
    if (cursor.overrun || !start || !size || !segment || !segment->executable ||
        size > segment->address + segment->size - start)
        return;
    array_push(out, (struct elf_range){start, start + size});
}

/* Without section headers, PT_GNU_EH_FRAME tells where .eh_frame begins. */
static uint64_t eh_frame_address(const struct elf_file *file)
{
    for (int i = 0; i < file->header.e_phnum; i++) {
        GElf_Phdr header;
        uint8_t bytes[12];

        if (!gelf_getphdr(file->elf, i, &header) || header.p_type != PT_GNU_EH_FRAME ||
            elf_file_read(file, header.p_offset, bytes, sizeof(bytes)) < 0)
            continue;

        struct cursor cursor = cursor_over(bytes + 4, sizeof(bytes) - 4);
        uint64_t address = read_address(file, &cursor, bytes[1], header.p_vaddr + 4);
        return cursor.overrun ? 0 : address;
    }
    return 0;
}

static void find_section(struct frame_section *section)
{
    const struct elf_file *file = section->file;
    GElf_Shdr header;
    Elf_Scn *named =
        elf_file_section(file, section->is_eh_frame ? ".eh_frame" : ".debug_frame", &header);

    if (!named && !section->is_eh_frame)
        named = elf_file_section(file, ".zdebug_frame", &header);
    if (named) {
        section->data = elf_file_section_data(file, named, ELF_SECTION_MAX_BYTES);
        section->address = header.sh_addr;
    } else if (section->is_eh_frame && (section->address = eh_frame_address(file))) {
        const struct elf_segment *segment = elf_file_segment_at(file, section->address);
        uint64_t skipped = segment ? section->address - segment->address : 0;

        if (segment && segment->size - skipped <= ELF_SECTION_MAX_BYTES)
            section->data = elf_getdata_rawchunk(file->elf, (int64_t)(segment->offset + skipped),
                                                 segment->size - skipped, ELF_T_BYTE);
    }
}

/* Of those that begin together, the longest stays. */
static void drop_overlaps(struct elf_ranges *ranges)
{
    size_t kept = 0;

    array_for_each (range, ranges) {
        struct elf_range *last = kept ? &ranges->items[kept - 1] : NULL;

        if (!last || range->start >= last->end)
            ranges->items[kept++] = *range;
        else if (range->start == last->start)
            last->end = MAX(last->end, range->end);
    }
    ranges->count = kept;
}

void elf_file_frame_ranges(const struct elf_file *file, enum elf_frame_section kind,
                           struct elf_ranges *out)
{
    struct frame_section section = {
        .file = file,
        .is_eh_frame = kind == ELF_EH_FRAME,
        .last_cie = UINT64_MAX,
    };

    out->count = 0;
    if (file->header.e_ident[EI_DATA] == ELFDATA2LSB)
        find_section(&section);
    for (Dwarf_Off offset = 0; section.data && offset < section.data->d_size;) {
        Dwarf_CFI_Entry entry;
        Dwarf_Off next = offset;
        int r = next_entry(&section, offset, &next, &entry);

        if (r > 0 || next <= offset)
            break;
        if (r == 0 && !dwarf_cfi_cie_p(&entry))
            add_range(&section, &entry.fde, out);
        offset = next;
    }
    array_sort_by(out, start);
    drop_overlaps(out);
}

/* The table of .eh_frame_hdr: for each function, its address and that of its entry. */
struct frame_index {
    uint64_t address;
    const uint8_t *pairs;
    size_t count;
};

enum index_column {
    INDEX_FUNCTION,
    INDEX_ENTRY,
    INDEX_COLUMNS,
};

static uint64_t index_value(const struct frame_index *index, size_t row, enum index_column column)
{
    int32_t value;

    memcpy(&value, index->pairs + (row * INDEX_COLUMNS + column) * sizeof(value), sizeof(value));
    return index->address + (uint64_t)value;
}

/* Every linker writes this one form. */
static bool find_index(const struct elf_file *file, struct frame_index *index)
{
    static const uint8_t form[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                   DW_EH_PE_datarel | DW_EH_PE_sdata4};
    GElf_Shdr header;
    Elf_Data *data = elf_file_section_data(file, elf_file_section(file, ".eh_frame_hdr", &header),
                                           ELF_SECTION_MAX_BYTES);

    if (!data || data->d_size < sizeof(form) || memcmp(data->d_buf, form, sizeof(form)) != 0)
        return false;

    struct cursor cursor = cursor_over(data->d_buf, data->d_size);
    cursor_take(&cursor, sizeof(form) + sizeof(int32_t));
    index->address = header.sh_addr;
    index->count = cursor_u32(&cursor);
    index->pairs = cursor_take_array(&cursor, index->count, INDEX_COLUMNS * sizeof(int32_t));
    return !cursor.overrun && index->count;
}

/* How many functions begin before ADDRESS. */
static size_t count_before(const struct frame_index *index, uint64_t address)
{
    size_t low = 0;

    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (index_value(index, middle, INDEX_FUNCTION) < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* False unless the entry is sound, is what the index says, and follows the one before it. */
static bool add_indexed(struct frame_section *section, const struct frame_index *index, size_t row,
                        struct elf_ranges *out)
{
    uint64_t offset = index_value(index, row, INDEX_ENTRY) - section->address;
    uint64_t reached = out->count ? array_last(out)->end : 0;
    size_t count = out->count;
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;

    if (offset >= section->data->d_size || next_entry(section, offset, &next, &entry) != 0 ||
        dwarf_cfi_cie_p(&entry))
        return false;
    add_range(section, &entry.fde, out);
    return out->count > count && array_last(out)->start >= reached &&
           array_last(out)->start == index_value(index, row, INDEX_FUNCTION);
}

/* Stands for the functions from row FIRST up to the address END. */
static bool add_skipped(const struct frame_index *index, size_t first, uint64_t end,
                        struct elf_ranges *out)
{
    uint64_t start = index_value(index, first, INDEX_FUNCTION);

    if (start >= end || (out->count && start < array_last(out)->end))
        return false;
    array_push(out, (struct elf_range){start, end});
    return true;
}

bool elf_file_frame_ranges_near(const struct elf_file *file, const struct elf_ranges *wanted,
                                struct elf_ranges *out)
{
    struct frame_section section = {.file = file, .is_eh_frame = true, .last_cie = UINT64_MAX};
    struct frame_index index;
    size_t row = 0;

    out->count = 0;
    find_section(&section);
    if (!section.data || !find_index(file, &index))
        return false;
    array_for_each (range, wanted) {
        size_t first = MAX(count_before(&index, range->start), 1) - 1;
        size_t end = MIN(count_before(&index, range->end) + 1, index.count);

        if (row < first &&
            !add_skipped(&index, row, index_value(&index, first, INDEX_FUNCTION), out))
            return false;
        for (row = MAX(row, first); row < end; row++)
            if (!add_indexed(&section, &index, row, out))
                return false;
    }
    return row == index.count || add_skipped(&index, row, UINT64_MAX, out);
}
