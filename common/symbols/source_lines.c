#include "symbols/source_lines.h"

#include "base/cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "elf/elf.h"
#include "symbols/inline_table.h"
#include "symbols/sorted.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <endian.h>

/*
 * The half of a compilation unit that -gsplit-dwarf leaves in a .dwo file, or that dwp(1) moves
 * into a package. It describes the unit's inlined calls. One thread at a time.
 */

/* No section of debug information is read if it is larger than this. */
#define DWARF_SECTION_MAX_BYTES (4 * GiB)

/* What the binary's own half of the unit says. */
struct skeleton_unit {
    uint64_t id;
    uint64_t base_address;
    uint8_t address_size;
    uint64_t addresses_start, addresses_end; /* its part of .debug_addr */
    uint64_t ranges_start;                   /* and, before DWARF 5, of .debug_ranges */
};

/* Addresses under `die` count from the skeleton's base address. */
struct split_unit {
    Dwarf_Die die;
    Dwarf *dwarf;
    Elf *view;
    struct view_image *image;
    uint8_t *addresses;
};

/*
 * libdw can follow a skeleton to its .dwo file, but only at the recorded path, whatever lies there,
 * and before 0.191 not into a package. So it is given a view instead: an ELF object in memory whose
 * sections are this one unit's parts of the two files. Nothing is copied but its addresses.
 */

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

static void split_unit_free(struct split_unit *unit)
{
    if (!unit)
        return;
    dwarf_end(unit->dwarf);
    elf_end(unit->view);
    free(unit->image);
    free(unit->addresses);
    free(unit);
}
DEFINE_CLEANUP(struct split_unit *, split_unit_free)

static struct cursor named_contents(const struct elf_file *file, const char *name)
{
    return elf_file_section_cursor(file, elf_file_section(file, name, NULL),
                                   DWARF_SECTION_MAX_BYTES);
}

/* Before elfutils 0.189, libdw reads past a section of strings whose last one has no end. */
static struct cursor whole_strings(struct cursor strings)
{
    const uint8_t *last = strings.left ? memrchr(strings.at, 0, strings.left) : NULL;

    strings.left = last ? (size_t)(last - strings.at) + 1 : 0;
    return strings;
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

/* An ELF file whose sections all hold just their names. */
struct view_image {
    Elf64_Ehdr header;
    Elf64_Shdr sections[1 + VIEW_SECTIONS];
    char names[sizeof(section_names)];
};

static bool to_file_order(void *bytes, size_t size, Elf_Type type, unsigned order)
{
    Elf_Data data = {.d_buf = bytes, .d_size = size, .d_type = type, .d_version = EV_CURRENT};

    return elf64_xlatetof(&data, &data, order);
}

static bool fill_image(struct view_image *image, uint8_t order)
{
    image->header = (Elf64_Ehdr){
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, order, EV_CURRENT},
        .e_version = EV_CURRENT,
        .e_shoff = offsetof(struct view_image, sections),
        .e_shentsize = sizeof(Elf64_Shdr),
        .e_shnum = ARRAY_SIZE(image->sections),
        .e_shstrndx = 1 + VIEW_NAMES,
    };
    for (enum view_section kind = 0; kind < VIEW_SECTIONS; kind++)
        image->sections[1 + kind] = (Elf64_Shdr){
            .sh_name = (Elf64_Word)(kind * sizeof(section_names[0])),
            .sh_type = kind == VIEW_NAMES ? SHT_STRTAB : SHT_PROGBITS,
            .sh_offset = offsetof(struct view_image, names),
            .sh_size = sizeof(image->names),
        };
    memcpy(image->names, section_names, sizeof(image->names));
    return to_file_order(&image->header, sizeof(image->header), ELF_T_EHDR, order) &&
           to_file_order(image->sections, sizeof(image->sections), ELF_T_SHDR, order);
}

static bool set_contents(Elf_Scn *section, struct cursor bytes)
{
    /* libdw takes one or the other, depending on its version. */
    Elf_Data *data = elf_getdata(section, NULL), *raw = elf_rawdata(section, NULL);

    if (!data || !raw)
        return false;
    data->d_buf = raw->d_buf = (void *)bytes.at;
    data->d_size = raw->d_size = bytes.left;
    return true;
}

static bool open_view(struct split_unit *unit, const struct elf_file *part,
                      const struct cursor *sections, uint64_t id)
{
    uint64_t found_id;
    uint8_t type;

    unit->image = xnew(struct view_image);
    if (!fill_image(unit->image, part->header.e_ident[EI_DATA]))
        return false;
    unit->view = elf_memory((char *)unit->image, sizeof(*unit->image));
    for (enum view_section kind = 0; kind < VIEW_NAMES; kind++)
        if (!set_contents(elf_getscn(unit->view, 1 + kind), sections[kind]))
            return false;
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
        [VIEW_INFO] = elf_file_section_cursor(part, info, DWARF_SECTION_MAX_BYTES),
        [VIEW_ABBREV] = named_contents(part, ".debug_abbrev.dwo"),
        [VIEW_STR_OFFSETS] = named_contents(part, ".debug_str_offsets.dwo"),
        [VIEW_RNGLISTS] = named_contents(part, ".debug_rnglists.dwo"),
        [VIEW_STR] = whole_strings(named_contents(part, ".debug_str.dwo")),
        [VIEW_ADDR] = rebased_addresses(unit, binary, skeleton),
        [VIEW_RANGES] =
            slice(named_contents(binary, ".debug_ranges"), skeleton->ranges_start, UINT64_MAX),
    };

    if (index.left && !narrow_to_unit(index, skeleton->id, sections))
        return NULL;
    return open_view(unit, part, sections, skeleton->id) ? take_ptr(&unit) : NULL;
}

/* NULL unless PART holds the other half of SKELETON. BINARY and PART must outlive the result. */
static struct split_unit *split_unit_open(const struct elf_file *binary,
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

#define UNIT_RANGES_MAX (16U << 20)
#define NESTING_MAX 256
#define ORIGINS_MAX 16

/* Code of a function that is not inlined. There may be several such parts. */
struct function_range {
    uint64_t start, end;
    Dwarf_Die die;
};

struct unit {
    Dwarf_Die die;
    bool awaits_split; /* it is a skeleton, whose other half is yet to be sought */
    struct skeleton_unit skeleton;
    struct split_unit *split;
    struct opened_elf split_file; /* unless that is the package */
    bool has_listed_functions;
    ARRAY(struct function_range) functions; /* sorted */
};

struct unit_range {
    uint64_t start, end;
    size_t unit;
};

struct source_lines {
    const struct elf_file *file;
    char *binary_path, *file_path;
    struct dwarf_search search;

    Dwarf *dwarf;
    ARRAY(struct unit) units;
    /* libdw's own index is .debug_aranges, which clang and Go do not write. */
    ARRAY(struct unit_range) ranges;

    struct opened_elf shared_file; /* what dwz moved out of several debug files */
    Dwarf *shared;
    struct opened_elf package;
    bool lacks_units;
    bool is_for_calls_alone;
};

/* The inlined calls around an address, outermost first. */
struct inlined_calls {
    ARRAY(Dwarf_Die) list;
    uint64_t base_address; /* from which the addresses of the entries count */
};

DEFINE_CLEANUP(struct source_lines *, source_lines_free)

bool has_source_lines(const struct elf_file *file)
{
    GElf_Shdr header;

    return (elf_file_section(file, ".debug_line", &header) ||
            elf_file_section(file, ".zdebug_line", &header)) &&
           header.sh_type != SHT_NOBITS;
}

/* What follows ".debug_" in a section's name, or NULL. */
static const char *dwarf_section_kind(const struct elf_file *file, const GElf_Shdr *header)
{
    const char *name = elf_file_section_name(file, header);

    return text_after_prefix(name, ".debug_") ?: text_after_prefix(name, ".zdebug_");
}

static bool describes_calls(const char *kind)
{
    static const char *const kinds[] = {"info", "types",  "abbrev",   "str", "line_str",
                                        "addr", "ranges", "rnglists", "sup", "cu_index"};

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (text_after_prefix(kind, kinds[i]))
            return true;
    return false;
}

static uint64_t section_memory(const struct elf_file *file, Elf_Scn *section,
                               const GElf_Shdr *header)
{
    uint64_t size = MIN(header->sh_size, file->size), old_form[2] = {0};
    GElf_Chdr packed;

    /* The older form of compression begins with "ZLIB", and a big-endian size. */
    if (elf_file_section_name(file, header)[1] == 'z' &&
        elf_file_read(file, header->sh_offset - 4, old_form, sizeof(old_form)) >= 0)
        return MIN(be64toh(old_form[1]), DWARF_SECTION_MAX_BYTES);
    if (!(header->sh_flags & SHF_COMPRESSED))
        return file->is_mapped ? 0 : size;
    /* libelf reads the whole section for its header. */
    if (size > ELF_SECTION_MAX_BYTES / 4 || !gelf_getchdr(section, &packed))
        return DWARF_SECTION_MAX_BYTES;
    return MIN(packed.ch_size, DWARF_SECTION_MAX_BYTES);
}

uint64_t inlined_calls_memory(const struct elf_file *file)
{
    uint64_t bytes = 0;
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        const char *kind =
            gelf_getshdr(section, &header) ? dwarf_section_kind(file, &header) : NULL;

        if (kind && describes_calls(kind) && header.sh_type != SHT_NOBITS &&
            bytes < DWARF_SECTION_MAX_BYTES)
            bytes += section_memory(file, section, &header);
    }
    return bytes;
}

/* Once libdw has unpacked the sections. */
static void keep_whole_strings(const struct elf_file *file)
{
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        const char *kind =
            gelf_getshdr(section, &header) ? dwarf_section_kind(file, &header) : NULL;
        bool has_strings =
            kind && (streq(kind, "str") || streq(kind, "str.dwo") || streq(kind, "line_str"));
        Elf_Data *data = has_strings ? elf_getdata(section, NULL) : NULL;

        if (data && data->d_buf)
            data->d_size = whole_strings(cursor_over(data->d_buf, data->d_size)).left;
    }
}

/* libdw would read and unpack every section that it knows, unless that seems to be stripped. */
static Dwarf *open_dwarf(const struct source_lines *lines, const struct elf_file *file)
{
    GElf_Shdr header;
    Dwarf *dwarf;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        const char *kind =
            gelf_getshdr(section, &header) ? dwarf_section_kind(file, &header) : NULL;

        if (kind && lines->is_for_calls_alone && !describes_calls(kind)) {
            header.sh_type = SHT_NOBITS;
            gelf_update_shdr(section, &header);
        } else if (kind && (header.sh_flags & SHF_COMPRESSED)) {
            elf_file_section_data(file, section, DWARF_SECTION_MAX_BYTES);
        }
    }
    dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    if (dwarf)
        keep_whole_strings(file);
    return dwarf;
}

/* NAME as seen from the folder that holds NEIGHBOUR. The caller frees it. */
static char *path_beside(const char *neighbour, const char *name)
{
    const char *slash = strrchr(neighbour, '/');

    if (name[0] == '/' || !slash)
        return xstrdup(name);
    return xasprintf("%.*s/%s", (int)(slash - neighbour), neighbour, name);
}

/* DWARF 5's form of the link to a shared file. Both files have it, with the same checksum. */
static const char *read_supplement_link(const struct elf_file *file, struct build_id *ret_id)
{
    Elf_Scn *section = elf_file_section(file, ".debug_sup", NULL);
    struct cursor cursor = elf_file_section_cursor(file, section, 64 * KiB);
    const char *name = cursor_take(&cursor, 3) ? cursor_text(&cursor) : NULL;
    uint8_t size = cursor_u8(&cursor);
    const void *checksum = cursor_take(&cursor, size);

    if (cursor.overrun || !size)
        return NULL;
    *ret_id = build_id_from(checksum, size);
    return name;
}

static bool is_shared_file(const struct elf_file *file, void *wanted)
{
    struct build_id id = file->build_id;
    const char *link = read_supplement_link(file, &id);

    return (!link || !*link) && build_id_equal(&id, wanted);
}

/* False if the DWARF refers to a shared file that cannot be found. */
static bool attach_shared_file(struct source_lines *lines)
{
    _cleanup_free_ char *path = NULL;
    struct build_id id;
    const char *name;
    const void *bytes;
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(lines->dwarf, &name, &bytes);

    if (size > 0)
        id = build_id_from(bytes, (size_t)size);
    else if (!(name = read_supplement_link(lines->file, &id)))
        return size == 0;
    path = path_beside(lines->file_path, name);
    if (!lines->search.find(lines->search.context,
                            &(struct dwarf_part){path, id, is_shared_file, &id},
                            &lines->shared_file))
        return false;
    lines->shared = open_dwarf(lines, lines->shared_file.file);
    dwarf_setalt(lines->dwarf, lines->shared);
    return lines->shared;
}

static uint64_t number_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;

    return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? value : 0;
}

static void add_unit(struct source_lines *lines, Dwarf_CU *handle)
{
    struct unit_range range = {.unit = lines->units.count};
    struct unit unit = {0};
    struct skeleton_unit *skeleton = &unit.skeleton;
    ptrdiff_t next = 0;
    Dwarf_Addr base;
    uint8_t type;

    if (dwarf_cu_info(handle, NULL, &type, &unit.die, NULL, &skeleton->id, &skeleton->address_size,
                      NULL) != 0)
        return;
    unit.awaits_split = type == DW_UT_skeleton;
    if (dwarf_lowpc(&unit.die, &base) == 0)
        skeleton->base_address = base;
    skeleton->addresses_start = number_attribute(&unit.die, DW_AT_addr_base) |
                                number_attribute(&unit.die, DW_AT_GNU_addr_base);
    skeleton->ranges_start = number_attribute(&unit.die, DW_AT_GNU_ranges_base);
    /* Code that the linker dropped is left at address 0. */
    while (lines->ranges.count < UNIT_RANGES_MAX &&
           (next = dwarf_ranges(&unit.die, next, &base, &range.start, &range.end)) > 0)
        if (range.start && range.start < range.end)
            array_push(&lines->ranges, range);
    array_push(&lines->units, unit);
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct unit_range *)a)->start, ((const struct unit_range *)b)->start);
}

static struct source_lines *open_units(const struct elf_file *file, const char *binary_path,
                                       struct dwarf_search search, bool is_for_calls_alone)
{
    _cleanup_(source_lines_freep) struct source_lines *lines = xnew(struct source_lines);
    _cleanup_free_ char *link = xasprintf("/proc/self/fd/%d", file->fd);

    lines->file = file;
    lines->binary_path = xstrdup(binary_path);
    lines->file_path = realpath(link, NULL) ?: xstrdup(binary_path);
    lines->search = search;
    lines->is_for_calls_alone = is_for_calls_alone;
    lines->dwarf = open_dwarf(lines, file);
    if (!lines->dwarf || !attach_shared_file(lines))
        return NULL;
    for (Dwarf_CU *unit = NULL;
         dwarf_get_units(lines->dwarf, unit, &unit, NULL, NULL, NULL, NULL) == 0;)
        add_unit(lines, unit);
    array_sort(&lines->ranges, compare_ranges);
    return lines->ranges.count ? take_ptr(&lines) : NULL;
}

struct source_lines *source_lines_open(const struct elf_file *file, const char *binary_path,
                                       struct dwarf_search search)
{
    return open_units(file, binary_path, search, false);
}

struct source_lines *inlined_calls_open(const struct elf_file *file, const char *binary_path,
                                        struct dwarf_search search)
{
    return open_units(file, binary_path, search, true);
}

void source_lines_free(struct source_lines *lines)
{
    if (!lines)
        return;
    array_for_each (unit, &lines->units) {
        array_free(&unit->functions);
        split_unit_free(unit->split);
        opened_elf_done(&unit->split_file);
    }
    dwarf_end(lines->dwarf);
    dwarf_end(lines->shared);
    opened_elf_done(&lines->shared_file);
    opened_elf_done(&lines->package);
    array_free(&lines->units);
    array_free(&lines->ranges);
    free(lines->binary_path);
    free(lines->file_path);
    free(lines);
}

bool source_lines_lack_units(const struct source_lines *lines)
{
    return lines->lacks_units;
}

static int skip_attribute(Dwarf_Attribute *attribute, void *context)
{
    (void)attribute, (void)context;
    return DWARF_CB_OK;
}

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;

    if (!dwarf_attr(die, name, &attribute))
        return NULL;
    /* libdw checks that a string within a unit ends only when it skips it. */
    if (attribute.form == DW_FORM_string && dwarf_getattrs(die, skip_attribute, NULL, 0) != 1)
        return NULL;
    return dwarf_formstring(&attribute);
}

struct split_search {
    struct source_lines *lines;
    struct unit *unit;
};

static bool holds_split_unit(const struct elf_file *part, void *context)
{
    struct split_search *search = context;

    search->unit->split = split_unit_open(search->lines->file, &search->unit->skeleton, part);
    return search->unit->split;
}

/* Frees PATH. */
static bool find_split_unit_at(struct split_search *search, char *path, struct opened_elf *ret)
{
    const struct dwarf_search *files = &search->lines->search;
    struct dwarf_part part = {.path = path, .is_right = holds_split_unit, .context = search};
    bool found = files->find(files->context, &part, ret);

    free(path);
    return found;
}

static bool find_in_package(struct split_search *search)
{
    struct source_lines *lines = search->lines;

    if (lines->package.file)
        return holds_split_unit(lines->package.file, search);
    return find_split_unit_at(search, xasprintf("%s.dwp", lines->binary_path), &lines->package) ||
           find_split_unit_at(search, xasprintf("%s.dwp", lines->file_path), &lines->package);
}

static bool find_dwo_file(struct split_search *search)
{
    struct unit *unit = search->unit;
    const char *name = text_attribute(&unit->die, DW_AT_dwo_name)
                           ?: text_attribute(&unit->die, DW_AT_GNU_dwo_name);
    const char *folder = text_attribute(&unit->die, DW_AT_comp_dir),
               *near = search->lines->file_path;
    _cleanup_free_ char *built_in = xasprintf("%s/", folder ? folder : ".");

    if (!name ||
        !(find_split_unit_at(search, path_beside(built_in, name), &unit->split_file) ||
          find_split_unit_at(search, path_beside(near, name), &unit->split_file) ||
          find_split_unit_at(search, path_beside(near, basename(name)), &unit->split_file)))
        return false;
    /* A program may have thousands of them, and all that is needed has been read. */
    close_fd(&unit->split_file.file->fd);
    return true;
}

/* The entry under which the unit's functions are described. */
static Dwarf_Die *unit_root(struct source_lines *lines, struct unit *unit)
{
    struct split_search search = {lines, unit};
    struct skeleton_unit *skeleton = &unit->skeleton;

    if (unit->awaits_split) {
        unit->awaits_split = false;
        skeleton->addresses_end = UINT64_MAX;
        array_for_each (other, &lines->units)
            if (other->skeleton.addresses_start > skeleton->addresses_start)
                skeleton->addresses_end =
                    MIN(skeleton->addresses_end, other->skeleton.addresses_start);
        if (!find_in_package(&search) && !find_dwo_file(&search))
            lines->lacks_units = true;
    }
    return unit->split ? &unit->split->die : &unit->die;
}

static bool holds_functions(int tag)
{
    return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
           tag == DW_TAG_structure_type || tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block;
}

static bool covers(Dwarf_Die *die, uint64_t address, uint64_t base)
{
    Dwarf_Addr start;

    return dwarf_haspc(die, address - base) > 0 &&
           (dwarf_lowpc(die, &start) != 0 || start + base != 0);
}

/* True once a scope under PARENT covers ADDRESS. A lambda's code is described inside its parent. */
/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it */
static bool descend(Dwarf_Die *parent, uint64_t address, unsigned depth,
                    struct inlined_calls *calls)
{
    Dwarf_Die child;

    if (depth == NESTING_MAX || dwarf_child(parent, &child) != 0)
        return false;
    do {
        int tag = dwarf_tag(&child);

        if (tag != DW_TAG_inlined_subroutine && !holds_functions(tag))
            continue;
        if (covers(&child, address, calls->base_address)) {
            if (tag == DW_TAG_inlined_subroutine)
                array_push(&calls->list, child);
            descend(&child, address, depth + 1, calls);
            return true;
        }
        if (holds_functions(tag) && descend(&child, address, depth + 1, calls))
            return true;
    } while (dwarf_siblingof(&child, &child) == 0);
    return false;
}

/* Moves DIE to the entry that it completes. libdw 0.188 cannot follow DWARF 5's shared ones. */
static bool move_to_origin(const struct source_lines *lines, Dwarf_Die *die)
{
    Dwarf_Attribute link;
    struct cursor offset;

    if (!dwarf_attr(die, DW_AT_abstract_origin, &link) &&
        !dwarf_attr(die, DW_AT_specification, &link))
        return false;
    if (link.form != DW_FORM_ref_sup4)
        return dwarf_formref_die(&link, die);
    offset = cursor_over(link.valp, sizeof(uint32_t));
    offset.swap = elf_file_is_swapped(lines->file);
    return lines->shared && dwarf_offdie(lines->shared, cursor_u32(&offset), die);
}

static const char *function_name(const struct source_lines *lines, Dwarf_Die die)
{
    const char *mangled, *plain = NULL;

    for (unsigned steps = 0; !(mangled = text_attribute(&die, DW_AT_linkage_name)); steps++) {
        plain = plain ?: text_attribute(&die, DW_AT_name);
        if (steps == ORIGINS_MAX || !move_to_origin(lines, &die))
            return plain;
    }
    return mangled;
}

static void move_to_call_site(Dwarf_Die *unit, Dwarf_Die *call, struct source_frame *frame)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file, line;
    Dwarf_Files *files;

    frame->file = NULL;
    frame->line = 0;
    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &file) == 0 &&
        dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &line) == 0 &&
        dwarf_getsrcfiles(unit, &files, NULL) == 0) {
        frame->file = dwarf_filesrc(files, (size_t)file, NULL, NULL);
        frame->line = (uint32_t)line;
    }
}

size_t source_lines_find(struct source_lines *lines, uint64_t address, struct source_frame *frames,
                         size_t max)
{
    size_t after = sorted_count_up_to(&lines->ranges, start, address), count = 0;
    struct unit_range *range = after ? &lines->ranges.items[after - 1] : NULL;
    struct unit *unit = range && address < range->end ? &lines->units.items[range->unit] : NULL;
    Dwarf_Line *row = unit ? dwarf_getsrc_die(&unit->die, address) : NULL;
    _cleanup_(array_done) struct inlined_calls calls = {0};
    struct source_frame frame = {0};
    int line;

    if (!row || dwarf_lineno(row, &line) != 0)
        return 0;
    frame.directory = text_attribute(&unit->die, DW_AT_comp_dir);
    frame.file = dwarf_linesrc(row, NULL, NULL);
    frame.line = (uint32_t)line;
    Dwarf_Die *root = unit_root(lines, unit);
    calls.base_address = unit->split ? unit->skeleton.base_address : 0;
    descend(root, address, 0, &calls);
    while (calls.list.count) {
        Dwarf_Die *call = &calls.list.items[--calls.list.count];

        frame.function = function_name(lines, *call);
        if (frame.function && count + 1 < max)
            frames[count++] = frame;
        move_to_call_site(&unit->die, call, &frame);
    }
    frame.function = NULL;
    frames[count++] = frame;
    return count;
}

/* All inlined calls in a stretch of code, which takes one visit to each of its functions. */

struct call_walk {
    const struct source_lines *lines;
    struct inline_builder builder;
    uint64_t region_address; /* that the region's first byte has, or would have */
    uint64_t base_address;   /* of the unit's entries */
    struct elf_range wanted;
};

/* False after the last. *NEXT begins as 0. */
static bool next_range(Dwarf_Die *die, uint64_t base_address, ptrdiff_t *next, Dwarf_Addr *base,
                       struct elf_range *ret)
{
    *next = dwarf_ranges(die, *next, base, &ret->start, &ret->end);
    *ret = (struct elf_range){ret->start + base_address, ret->end + base_address};
    return *next > 0;
}

static uint64_t base_address_of(const struct unit *unit)
{
    return unit->split ? unit->skeleton.base_address : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it */
static void list_functions(struct unit *unit, Dwarf_Die *parent, unsigned depth)
{
    Dwarf_Die child;

    if (depth == NESTING_MAX || dwarf_child(parent, &child) != 0)
        return;
    do {
        int tag = dwarf_tag(&child);
        struct elf_range range = {0};
        Dwarf_Addr base;

        /* Linkers leave dropped code at address 0 or 1. */
        for (ptrdiff_t next = 0; tag == DW_TAG_subprogram &&
                                 unit->functions.count < UNIT_RANGES_MAX &&
                                 next_range(&child, base_address_of(unit), &next, &base, &range);)
            if (range.start > 1 && range.start < range.end)
                array_push(&unit->functions,
                           (struct function_range){range.start, range.end, child});
        if (holds_functions(tag))
            list_functions(unit, &child, depth + 1);
    } while (dwarf_siblingof(&child, &child) == 0);
}

static struct elf_range overlap(struct elf_range a, uint64_t start, uint64_t end)
{
    return (struct elf_range){MAX(a.start, start), MIN(a.end, end)};
}

/* False if DIE has no wanted code. *CALL is its caller before, and itself afterwards. */
static bool add_call(struct call_walk *walk, Dwarf_Die *die, uint32_t *call)
{
    struct elf_range range = {0};
    uint32_t caller = *call;
    bool is_wanted = false;
    Dwarf_Addr base;

    for (ptrdiff_t next = 0; next_range(die, walk->base_address, &next, &base, &range);) {
        struct elf_range part = overlap(walk->wanted, range.start, range.end);

        if (part.start >= part.end)
            continue;
        if (!is_wanted) {
            const char *name = function_name(walk->lines, *die);

            *call = name ? inline_builder_add_call(&walk->builder, caller, name) : caller;
            is_wanted = true;
        }
        if (*call != caller)
            inline_builder_cover(&walk->builder, *call,
                                 (uint32_t)(part.start - walk->region_address),
                                 (uint32_t)(part.end - walk->region_address));
    }
    return is_wanted;
}

/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it */
static void add_calls_under(struct call_walk *walk, Dwarf_Die *parent, uint32_t caller,
                            unsigned depth, unsigned call_depth)
{
    Dwarf_Die child;

    if (depth == NESTING_MAX || call_depth == INLINE_DEPTH_MAX || dwarf_child(parent, &child) != 0)
        return;
    do {
        int tag = dwarf_tag(&child);
        uint32_t call = caller;

        if (tag == DW_TAG_lexical_block ||
            (tag == DW_TAG_inlined_subroutine && add_call(walk, &child, &call)))
            add_calls_under(walk, &child, call, depth + 1, call_depth + (call != caller));
    } while (dwarf_siblingof(&child, &child) == 0);
}

static int compare_functions(const void *a, const void *b)
{
    const struct function_range *first = a, *second = b;

    return COMPARE(first->start, second->start) ?: COMPARE(first->die.addr, second->die.addr);
}

/* Of functions that the linker folded into one, the last speaks for all. */
static void add_calls_of_unit(struct call_walk *walk, struct source_lines *lines, struct unit *unit,
                              struct elf_range wanted)
{
    Dwarf_Die *root = unit_root(lines, unit);

    if (!unit->has_listed_functions) {
        unit->has_listed_functions = true;
        list_functions(unit, root, 0);
        array_sort(&unit->functions, compare_functions);
    }
    walk->base_address = base_address_of(unit);
    for (size_t i = sorted_count_up_to(&unit->functions, start, wanted.end - 1);
         i-- > 0 && wanted.start < wanted.end;) {
        struct function_range *function = &unit->functions.items[i];

        walk->wanted = overlap(wanted, function->start, function->end);
        if (walk->wanted.start < walk->wanted.end)
            add_calls_under(walk, &function->die, 0, 0, 0);
        wanted.end = function->start;
    }
}

static void add_calls_in(struct call_walk *walk, struct source_lines *lines,
                         struct elf_range wanted)
{
    for (size_t i = sorted_count_up_to(&lines->ranges, start, wanted.end - 1);
         i-- > 0 && wanted.start < wanted.end;) {
        const struct unit_range *range = &lines->ranges.items[i];
        struct elf_range part = overlap(wanted, range->start, range->end);

        if (part.start < part.end)
            add_calls_of_unit(walk, lines, &lines->units.items[range->unit], part);
        wanted.end = range->start;
    }
}

void inlined_calls_encode(struct source_lines *lines, const struct elf_segment *segments,
                          size_t segment_count, uint32_t region, struct buffer *out)
{
    uint64_t first = region * INLINE_REGION_BYTES;
    struct call_walk walk = {.lines = lines};

    for (size_t i = 0; i < segment_count; i++) {
        const struct elf_segment *code = &segments[i];
        struct elf_range offsets = overlap((struct elf_range){first, first + INLINE_REGION_BYTES},
                                           code->offset, code->offset + code->size);
        uint64_t bias = code->address - code->offset;

        walk.region_address = first + bias;
        if (code->executable && offsets.start < offsets.end)
            add_calls_in(&walk, lines,
                         (struct elf_range){offsets.start + bias, offsets.end + bias});
    }
    inline_builder_encode(&walk.builder, out);
    inline_builder_done(&walk.builder);
}
