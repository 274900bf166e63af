/*
 * libdw splits a section into entries but does not decode their addresses, and .eh_frame_hdr, which
 * lists them, is missing from static programs.
 */
#include "elf/frames.h"

#include "base/radix_sort.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

#define GNU_COMPRESSED_MAGIC "ZLIB"
#define AUGMENTATION_MAX 16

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

static int next_entry(const struct elf_frames *frames, Dwarf_Off offset, Dwarf_Off *ret_next,
                      Dwarf_CFI_Entry *ret)
{
    return dwarf_next_cfi(frames->file->header.e_ident, frames->data, frames->is_eh_frame, offset,
                          ret_next, ret);
}

static struct frame_cie read_cie(const struct elf_frames *frames, Dwarf_Off offset)
{
    Dwarf_CFI_Entry entry;
    const Dwarf_CIE *cie = &entry.cie;
    Dwarf_Off next;

    if (offset >= frames->data->d_size || next_entry(frames, offset, &next, &entry) != 0 ||
        !dwarf_cfi_cie_p(&entry) || cie->initial_instructions > cie->initial_instructions_end)
        return (struct frame_cie){.address_encoding = DW_EH_PE_omit};
    return (struct frame_cie){
        .instructions =
            cursor_over(cie->initial_instructions,
                        (size_t)(cie->initial_instructions_end - cie->initial_instructions)),
        .code_alignment = cie->code_alignment_factor,
        .return_register = cie->return_address_register,
        .data_alignment = cie->data_alignment_factor,
        .address_encoding = parse_augmentation(frames->file, cie),
        .has_augmentation_data = cie->augmentation[0] == 'z',
        .is_signal = memchr(cie->augmentation, 'S', strnlen(cie->augmentation, AUGMENTATION_MAX)),
    };
}

static bool describe(struct elf_frames *frames, const Dwarf_FDE *fde, struct frame_description *ret)
{
    uint64_t here = frames->address + (uint64_t)(fde->start - (uint8_t *)frames->data->d_buf);
    struct cursor cursor = cursor_over(fde->start, (size_t)(fde->end - fde->start));

    if (fde->CIE_pointer != frames->last_cie_offset) {
        frames->last_cie_offset = fde->CIE_pointer;
        frames->last_cie = read_cie(frames, fde->CIE_pointer);
    }

    uint8_t encoding = frames->last_cie.address_encoding;
    uint64_t start = read_address(frames->file, &cursor, encoding, here);
    uint64_t size = read_value(frames->file, &cursor, encoding);
    const struct elf_segment *segment = elf_file_segment_at(frames->file, start);

    if (frames->last_cie.has_augmentation_data)
        cursor_take(&cursor, cursor_uleb128(&cursor));
    *ret = (struct frame_description){{start, start + size}, frames->last_cie, cursor};
    /* The linker leaves the entries of discarded functions at address 0. */
    return !cursor.overrun && start && size && size <= UINT32_MAX && segment &&
           segment->executable && size <= segment->address + segment->size - start;
}

static bool describe_at(struct elf_frames *frames, uint64_t offset, struct frame_description *ret)
{
    Dwarf_CFI_Entry entry;
    Dwarf_Off next;

    return offset < frames->data->d_size && next_entry(frames, offset, &next, &entry) == 0 &&
           !dwarf_cfi_cie_p(&entry) && describe(frames, &entry.fde, ret);
}

static void add_entry(struct elf_frames *frames, struct elf_range range, uint64_t offset)
{
    array_push(
        &frames->entries,
        (struct frame_entry){range.start, (uint32_t)(range.end - range.start), (uint32_t)offset});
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

/* The old form of a compressed section: the magic, its size in big-endian order, and zlib's data.
 */
static Elf_Data *unpack_gnu_section(const struct elf_file *holder, Elf_Scn *section)
{
    struct cursor head = elf_file_section_cursor(holder, section, ELF_SECTION_MAX_BYTES);
    const void *magic = cursor_take(&head, strlen(GNU_COMPRESSED_MAGIC));

    if (magic && memcmp(magic, GNU_COMPRESSED_MAGIC, strlen(GNU_COMPRESSED_MAGIC)) == 0 &&
        (be64toh(cursor_u64(&head)) > ELF_SECTION_MAX_BYTES || elf_compress_gnu(section, 0, 0) < 0))
        return NULL;
    return elf_file_section_data(holder, section, ELF_SECTION_MAX_BYTES);
}

static void find_eh_frame_in_segment(struct elf_frames *frames)
{
    const struct elf_segment *segment;
    uint64_t skipped;

    frames->address = eh_frame_address(frames->file);
    segment = frames->address ? elf_file_segment_at(frames->file, frames->address) : NULL;
    skipped = segment ? frames->address - segment->address : 0;
    if (segment && segment->size - skipped <= ELF_SECTION_MAX_BYTES)
        frames->data = elf_getdata_rawchunk(frames->file->elf, (int64_t)(segment->offset + skipped),
                                            segment->size - skipped, ELF_T_BYTE);
}

void elf_frames_open(struct elf_frames *frames, const struct elf_file *file,
                     const struct elf_file *holder, enum elf_frame_section kind)
{
    GElf_Shdr header;
    Elf_Scn *section =
        elf_file_section(holder, kind == ELF_EH_FRAME ? ".eh_frame" : ".debug_frame", &header);

    *frames = (struct elf_frames){.file = file,
                                  .is_eh_frame = kind == ELF_EH_FRAME,
                                  .last_cie_offset = UINT64_MAX,
                                  .last_cie.address_encoding = DW_EH_PE_omit};
    if (file->header.e_ident[EI_DATA] != ELFDATA2LSB)
        return;
    if (section) {
        frames->data = elf_file_section_data(holder, section, ELF_SECTION_MAX_BYTES);
        frames->address = header.sh_addr;
    } else if (kind == ELF_EH_FRAME) {
        find_eh_frame_in_segment(frames);
    } else {
        frames->data = unpack_gnu_section(holder, elf_file_section(holder, ".zdebug_frame", NULL));
    }
}

void elf_frames_done(struct elf_frames *frames)
{
    array_free(&frames->entries);
}

/* Of those that begin together, the longest stays. */
static void drop_overlaps(struct elf_frames *frames)
{
    size_t kept = 0;

    array_for_each (entry, &frames->entries) {
        struct frame_entry *last = kept ? &frames->entries.items[kept - 1] : NULL;

        if (!last || entry->start >= last->start + last->size)
            frames->entries.items[kept++] = *entry;
        else if (entry->start == last->start && entry->size > last->size)
            *last = *entry;
    }
    frames->entries.count = kept;
}

void elf_frames_list(struct elf_frames *frames, struct elf_ranges *out)
{
    out->count = frames->entries.count = 0;
    for (Dwarf_Off offset = 0; frames->data && offset < frames->data->d_size;) {
        struct frame_description function;
        Dwarf_CFI_Entry entry;
        Dwarf_Off next = offset;
        int r = next_entry(frames, offset, &next, &entry);

        if (r > 0 || next <= offset)
            break;
        if (r == 0 && !dwarf_cfi_cie_p(&entry) && describe(frames, &entry.fde, &function))
            add_entry(frames, function.range, offset);
        offset = next;
    }
    array_sort_by(&frames->entries, start);
    drop_overlaps(frames);
    array_for_each (entry, &frames->entries)
        array_push(out, (struct elf_range){entry->start, entry->start + entry->size});
}

void elf_file_frame_ranges(const struct elf_file *file, enum elf_frame_section kind,
                           struct elf_ranges *out)
{
    _cleanup_(elf_frames_done) struct elf_frames frames;

    elf_frames_open(&frames, file, file, kind);
    elf_frames_list(&frames, out);
}

static int compare_address(const void *key, const void *item)
{
    const struct frame_entry *entry = item;
    uint64_t address = *(const uint64_t *)key;

    return address < entry->start ? -1 : address - entry->start >= entry->size;
}

bool elf_frames_find(struct elf_frames *frames, uint64_t address, struct frame_description *ret)
{
    const struct frame_entry *entry =
        frames->entries.count ? bsearch(&address, frames->entries.items, frames->entries.count,
                                        sizeof(*entry), compare_address)
                              : NULL;

    return entry && describe_at(frames, entry->offset, ret);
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
static bool add_indexed(struct elf_frames *frames, const struct frame_index *index, size_t row,
                        struct elf_ranges *out)
{
    uint64_t offset = index_value(index, row, INDEX_ENTRY) - frames->address;
    struct frame_description function;

    if (!describe_at(frames, offset, &function) ||
        function.range.start != index_value(index, row, INDEX_FUNCTION) ||
        (out->count && function.range.start < array_last(out)->end))
        return false;
    add_entry(frames, function.range, offset);
    array_push(out, function.range);
    return true;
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

bool elf_frames_list_near(struct elf_frames *frames, const struct elf_ranges *wanted,
                          struct elf_ranges *out)
{
    struct frame_index index;
    size_t row = 0;

    out->count = frames->entries.count = 0;
    if (!frames->data || !find_index(frames->file, &index))
        return false;
    array_for_each (range, wanted) {
        size_t first = MAX(count_before(&index, range->start), 1) - 1;
        size_t end = MIN(count_before(&index, range->end) + 1, index.count);

        if (row < first &&
            !add_skipped(&index, row, index_value(&index, first, INDEX_FUNCTION), out))
            return false;
        for (row = MAX(row, first); row < end; row++)
            if (!add_indexed(frames, &index, row, out))
                return false;
    }
    return row == index.count || add_skipped(&index, row, UINT64_MAX, out);
}
