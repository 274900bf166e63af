#include "unwind/cfi.h"

#include "base/text.h"
#include "elf/elf.h"

#include <dwarf.h>

/* libdw keeps some 100 bytes for each function that it has seen, until it is restarted. */
#define RANGES_BEFORE_RESTART 64
#define EMPTY_INDEX_BYTES 12

bool cfi_parse_base(const Dwarf_Op *op, unsigned limit, uint8_t *ret_base, int32_t *ret_offset)
{
    bool extended = op->atom == DW_OP_bregx;
    uint64_t base = extended ? op->number : (uint64_t)op->atom - DW_OP_breg0;
    int64_t offset = (int64_t)(extended ? op->number2 : op->number);

    if (base >= limit || offset != (int32_t)offset)
        return false;
    *ret_base = (uint8_t)base;
    *ret_offset = (int32_t)offset;
    return true;
}

struct cfi_location cfi_locate_register(Dwarf_Frame *frame, int number)
{
    Dwarf_Op room[3];
    Dwarf_Op *ops;
    size_t count;

    if (dwarf_frame_register(frame, number, room, &ops, &count) < 0)
        return (struct cfi_location){CFI_LOST, 0};
    if (!count)
        return (struct cfi_location){ops ? CFI_UNDEFINED : CFI_UNCHANGED, 0};

    int64_t value = (int64_t)ops[count - 1].number;
    if (count == 1 && ops[0].atom == DW_OP_regx)
        return (struct cfi_location){CFI_IN_REGISTER, value};
    if (count != 2 || ops[0].atom != DW_OP_call_frame_cfa)
        return (struct cfi_location){CFI_LOST, 0};
    if (ops[1].atom == DW_OP_plus_uconst)
        return (struct cfi_location){CFI_FROM_CFA, value};
    return (struct cfi_location){ops[1].atom == DW_OP_breg6 ? CFI_FROM_RBP : CFI_LOST, value};
}

/* libdw reads every debug section that it sees, which may be gigabytes. */
static void hide_other_debug_sections(struct elf_file *view)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(view->elf, section));) {
        GElf_Shdr header;

        if (!gelf_getshdr(section, &header))
            continue;
        const char *name = elf_file_section_name(view, &header);
        if (strstr(name, "debug") && !strstr(name, "debug_frame")) {
            header.sh_type = SHT_NOBITS;
            gelf_update_shdr(section, &header);
        }
    }
}

/* libdw uses .eh_frame_hdr only if it comes before .eh_frame, and gold puts it after. */
static bool put_index_first(struct elf_file *view)
{
    GElf_Shdr index_header, frames_header;
    Elf_Scn *index = elf_file_section(view, ".eh_frame_hdr", &index_header);
    Elf_Scn *frames = elf_file_section(view, ".eh_frame", &frames_header);

    if (!index || !frames || index_header.sh_size <= EMPTY_INDEX_BYTES)
        return false;
    if (elf_ndxscn(index) < elf_ndxscn(frames))
        return true;
    if (!gelf_update_shdr(index, &frames_header) || !gelf_update_shdr(frames, &index_header))
        return false;
    /* Until a section is read, libelf keeps its old place in an image, and elf_end() frees that. */
    return !view->image || (elf_getdata(index, NULL) && elf_getdata(frames, NULL));
}

static int open_view(struct cfi_reader *reader, const struct elf_file *file)
{
    return file->image ? elf_file_from_memory(file->image, file->size, &reader->view)
                       : elf_file_open(file->fd, &reader->view);
}

int cfi_reader_open_eh_frame(struct cfi_reader *reader, const struct elf_file *file,
                             const struct elf_ranges *wanted, struct elf_ranges *ret_ranges)
{
    int r = open_view(reader, file);

    if (r < 0)
        return r;
    reader->is_indexed = put_index_first(reader->view);
    if (!wanted || !reader->is_indexed ||
        !elf_file_frame_ranges_near(reader->view, wanted, ret_ranges))
        elf_file_frame_ranges(reader->view, ELF_EH_FRAME, ret_ranges);
    if (ret_ranges->count)
        reader->cfi = dwarf_getcfi_elf(reader->view->elf);
    return 0;
}

bool cfi_has_debug_frame(const struct elf_file *file)
{
    return elf_file_section(file, ".debug_frame", NULL) ||
           elf_file_section(file, ".zdebug_frame", NULL);
}

int cfi_reader_open_debug_frame(struct cfi_reader *reader, const struct elf_file *file,
                                const struct elf_file *holder, struct elf_ranges *ret_ranges)
{
    if (!cfi_has_debug_frame(holder))
        return 0;

    int r = open_view(reader, holder);
    if (r < 0)
        return r;

    struct elf_file *view = reader->view;
    Elf_Scn *section = elf_file_section(view, ".debug_frame", NULL);
    if (section && !elf_file_section_data(view, section, ELF_SECTION_MAX_BYTES))
        return 0;
    /* Those of a debug file are empty. */
    view->segments.count = 0;
    array_for_each (segment, &file->segments)
        array_push(&view->segments, *segment);
    hide_other_debug_sections(view);
    /* This unpacks a .zdebug_frame. */
    reader->dwarf = dwarf_begin_elf(view->elf, DWARF_C_READ, NULL);
    reader->cfi = dwarf_getcfi(reader->dwarf);
    if (reader->cfi)
        elf_file_frame_ranges(view, ELF_DEBUG_FRAME, ret_ranges);
    return 0;
}

void cfi_read_rows(struct cfi_reader *reader, struct elf_range range, cfi_row_handler *handle,
                   void *context)
{
    uint64_t address = range.start;

    /* Without the index, a restarted libdw would scan the section from its beginning. */
    if (reader->is_indexed && ++reader->ranges_read % RANGES_BEFORE_RESTART == 0) {
        dwarf_cfi_end(reader->cfi);
        reader->cfi = dwarf_getcfi_elf(reader->view->elf);
    }
    while (reader->cfi && address < range.end) {
        _cleanup_free_ Dwarf_Frame *frame = NULL;
        Dwarf_Addr end = 0;
        bool is_signal = false;

        if (dwarf_cfi_addrframe(reader->cfi, address, &frame) != 0)
            break;
        /* The start that libdw 0.188 gives is stale after DW_CFA_restore_state. */
        int return_register = dwarf_frame_info(frame, NULL, &end, &is_signal);
        if (return_register < 0 || end <= address)
            break;
        end = MIN(end, range.end);
        handle(context, &(struct cfi_row){{address, end}, frame, return_register, is_signal});
        address = end;
    }
    if (address < range.end)
        handle(context, &(struct cfi_row){.range = {address, range.end}});
}

void cfi_reader_done(struct cfi_reader *reader)
{
    if (!reader->dwarf)
        dwarf_cfi_end(reader->cfi);
    dwarf_end(reader->dwarf);
    elf_file_free(reader->view);
    *reader = (struct cfi_reader){0};
}
