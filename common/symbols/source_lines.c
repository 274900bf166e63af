#include "symbols/source_lines.h"

#include "symbols/sorted.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#define UNIT_RANGES_MAX (16U << 20)
#define NESTING_MAX 256

struct unit_range {
    uint64_t start, end;
    Dwarf_Die unit;
};

/* libdw's own index is .debug_aranges, which clang and Go do not write. */
struct source_lines {
    Dwarf *dwarf;
    ARRAY(struct unit_range) ranges;
};

/* The inlined calls around an address, outermost first. */
struct inlined_calls {
    ARRAY(Dwarf_Die) list;
};

bool has_source_lines(const struct elf_file *file)
{
    GElf_Shdr header;

    return (elf_file_section(file, ".debug_line", &header) ||
            elf_file_section(file, ".zdebug_line", &header)) &&
           header.sh_type != SHT_NOBITS;
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct unit_range *)a)->start, ((const struct unit_range *)b)->start);
}

struct source_lines *source_lines_open(const struct elf_file *file)
{
    Dwarf *dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    struct source_lines *lines;
    struct unit_range range;
    Dwarf_Addr base;

    if (!dwarf)
        return NULL;
    lines = xnew(struct source_lines);
    lines->dwarf = dwarf;
    for (Dwarf_CU *unit = NULL;
         dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &range.unit, NULL) == 0;) {
        ptrdiff_t next = 0;

        /* Code that the linker dropped is left at address 0. */
        while (lines->ranges.count < UNIT_RANGES_MAX &&
               (next = dwarf_ranges(&range.unit, next, &base, &range.start, &range.end)) > 0)
            if (range.start && range.start < range.end)
                array_push(&lines->ranges, range);
    }
    array_sort(&lines->ranges, compare_ranges);
    return lines;
}

void source_lines_free(struct source_lines *lines)
{
    if (!lines)
        return;
    dwarf_end(lines->dwarf);
    array_free(&lines->ranges);
    free(lines);
}

static bool holds_functions(int tag)
{
    return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
           tag == DW_TAG_structure_type || tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block;
}

static bool covers(Dwarf_Die *die, uint64_t address)
{
    Dwarf_Addr start;

    return dwarf_haspc(die, address) > 0 && (dwarf_lowpc(die, &start) != 0 || start != 0);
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
        if (covers(&child, address)) {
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

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;

    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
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
    Dwarf_Line *row =
        range && address < range->end ? dwarf_getsrc_die(&range->unit, address) : NULL;
    _cleanup_(array_done) struct inlined_calls calls = {0};
    struct source_frame frame = {0};
    int line;

    if (!row || dwarf_lineno(row, &line) != 0)
        return 0;
    frame.directory = text_attribute(&range->unit, DW_AT_comp_dir);
    frame.file = dwarf_linesrc(row, NULL, NULL);
    frame.line = (uint32_t)line;
    descend(&range->unit, address, 0, &calls);
    while (calls.list.count) {
        Dwarf_Die *call = &calls.list.items[--calls.list.count];

        frame.function = text_attribute(call, DW_AT_linkage_name);
        if (!frame.function)
            frame.function = text_attribute(call, DW_AT_name);
        if (frame.function && count + 1 < max)
            frames[count++] = frame;
        move_to_call_site(&range->unit, call, &frame);
    }
    frame.function = NULL;
    frames[count++] = frame;
    return count;
}
