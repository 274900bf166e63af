#include "symbols/entries.h"

bool file_is_swapped(const struct elf_file *file)
{
    return (file->header.e_ident[EI_DATA] == ELFDATA2LSB) !=
           (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
}

static bool is_64_bit(const struct elf_file *file)
{
    return file->header.e_ident[EI_CLASS] == ELFCLASS64;
}

void entries_begin(struct entries *entries, const struct elf_file *file, const GElf_Shdr *section)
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
    entries->cursor.swap = file_is_swapped(entries->file);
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

bool entries_next_symbol(struct entries *entries, GElf_Sym *ret)
{
    return refill(entries) && parse_symbol(&entries->cursor, is_64_bit(entries->file), ret);
}

bool entries_next_relocation(struct entries *entries, GElf_Rela *ret)
{
    if (!refill(entries))
        return false;
    ret->r_offset = cursor_u64(&entries->cursor);
    ret->r_info = cursor_u64(&entries->cursor);
    ret->r_addend = (int64_t)cursor_u64(&entries->cursor);
    return !entries->cursor.overrun;
}

bool entries_symbol_at(const struct elf_file *file, const GElf_Shdr *section, uint64_t index,
                       GElf_Sym *ret)
{
    uint8_t bytes[sizeof(Elf64_Sym)];
    size_t size = is_64_bit(file) ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    struct cursor cursor = cursor_over(bytes, size);

    cursor.swap = file_is_swapped(file);
    return index < section->sh_size / size &&
           elf_file_read(file, section->sh_offset + index * size, bytes, size) >= 0 &&
           parse_symbol(&cursor, is_64_bit(file), ret);
}

Elf_Scn *section_next_of_type(const struct elf_file *file, Elf_Scn *section, uint32_t type,
                              GElf_Shdr *ret_header)
{
    while ((section = elf_nextscn(file->elf, section)))
        if (gelf_getshdr(section, ret_header) && ret_header->sh_type == type)
            return section;
    return NULL;
}

bool section_linked(const struct elf_file *file, const GElf_Shdr *header, GElf_Shdr *ret)
{
    Elf_Scn *section = elf_getscn(file->elf, header->sh_link);

    return section && gelf_getshdr(section, ret);
}
