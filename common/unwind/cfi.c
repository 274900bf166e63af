#include "unwind/cfi.h"

#include "base/text.h"
#include "elf/elf.h"

#include <dwarf.h>

/* libdw keeps some 100 bytes for each function that it has seen, until it is restarted. */
#define RANGES_BEFORE_RESTART 64
#define EMPTY_INDEX_BYTES 12
/* Where the kernel's signal frame has the interrupted stack pointer. */
#define SIGNAL_SP_OFFSET 160

struct expression {
    Dwarf_Op *ops;
    size_t count;
};

static bool is_operation(const struct expression *expression, size_t index, unsigned atom)
{
    return index < expression->count && expression->ops[index].atom == atom;
}

static bool parse_base(const Dwarf_Op *op, uint8_t *ret_base, int32_t *ret_offset)
{
    bool extended = op->atom == DW_OP_bregx;
    uint64_t base = extended ? op->number : (uint64_t)op->atom - DW_OP_breg0;
    int64_t offset = (int64_t)(extended ? op->number2 : op->number);

    if (base >= REGISTER_IP || offset != (int32_t)offset)
        return false;
    *ret_base = (uint8_t)base;
    *ret_offset = (int32_t)offset;
    return true;
}

/* sp + offset + (((ip & 15) >= N) << 3), which linkers write for the stubs of lazy binding. */
static bool parse_plt(const struct expression *cfa, struct unwind_rule *rule)
{
    enum {
        THRESHOLD_AT = 4
    };
    static const uint8_t atoms[] = {
        DW_OP_breg7, DW_OP_breg16, DW_OP_lit15, DW_OP_and,  0,
        DW_OP_ge,    DW_OP_lit3,   DW_OP_shl,   DW_OP_plus,
    };

    if (cfa->count != ARRAY_SIZE(atoms) || cfa->ops[1].number != 0)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(atoms); i++)
        if (i != THRESHOLD_AT && cfa->ops[i].atom != atoms[i])
            return false;
    rule->kind = RULE_PLT;
    rule->extra = (uint8_t)(cfa->ops[THRESHOLD_AT].atom - DW_OP_lit0);
    return rule->extra < 16;
}

/* *(sp + offset + 8 * index) + extra */
static bool parse_indexed(const struct expression *cfa, struct unwind_rule *rule)
{
    static const uint8_t tail[] = {DW_OP_lit8, DW_OP_mul, DW_OP_plus, DW_OP_deref,
                                   DW_OP_plus_uconst};
    int32_t index_offset;

    if (cfa->count != 2 + ARRAY_SIZE(tail) || rule->base != REGISTER_SP)
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(tail); i++)
        if (cfa->ops[2 + i].atom != tail[i])
            return false;

    uint64_t extra = cfa->ops[cfa->count - 1].number;
    rule->kind = RULE_INDEXED;
    rule->extra = (uint8_t)extra;
    return parse_base(&cfa->ops[1], &rule->base, &index_offset) && !index_offset &&
           extra <= UINT8_MAX;
}

static bool parse_cfa(Dwarf_Frame *frame, struct unwind_rule *rule)
{
    struct expression cfa;

    if (dwarf_frame_cfa(frame, &cfa.ops, &cfa.count) < 0 || !cfa.count ||
        !parse_base(&cfa.ops[0], &rule->base, &rule->offset))
        return false;
    rule->kind = cfa.count == 1 ? RULE_OFFSET : RULE_INDIRECT;
    if (cfa.count == 1 || (cfa.count == 2 && is_operation(&cfa, 1, DW_OP_deref)))
        return true;
    if (cfa.count == 3 && is_operation(&cfa, 1, DW_OP_deref) &&
        is_operation(&cfa, 2, DW_OP_plus_uconst) && cfa.ops[2].number <= UINT8_MAX) {
        rule->extra = (uint8_t)cfa.ops[2].number;
        return true;
    }
    return parse_plt(&cfa, rule) || parse_indexed(&cfa, rule);
}

/* Where the caller's value of a register is. */
struct location {
    enum {
        LOST,
        UNDEFINED,
        UNCHANGED,
        FROM_CFA,
        FROM_FP,
        IN_REGISTER
    } kind;
    int64_t value;
};

static struct location locate_register(Dwarf_Frame *frame, int number)
{
    Dwarf_Op room[3];
    struct expression place;

    if (dwarf_frame_register(frame, number, room, &place.ops, &place.count) < 0)
        return (struct location){LOST, 0};
    if (!place.count)
        return (struct location){place.ops ? UNDEFINED : UNCHANGED, 0};

    int64_t value = (int64_t)place.ops[place.count - 1].number;
    if (place.count == 1 && is_operation(&place, 0, DW_OP_regx))
        return (struct location){IN_REGISTER, value};
    if (place.count != 2 || !is_operation(&place, 0, DW_OP_call_frame_cfa))
        return (struct location){LOST, 0};
    if (is_operation(&place, 1, DW_OP_plus_uconst))
        return (struct location){FROM_CFA, value};
    return (struct location){is_operation(&place, 1, DW_OP_breg6) ? FROM_FP : LOST, value};
}

static int16_t slot_of(struct location location)
{
    /* libdw 0.188 calls an untouched bx undefined. */
    if (location.kind == UNCHANGED || location.kind == UNDEFINED)
        return SLOT_UNCHANGED;
    if (location.kind == FROM_CFA && location.value > SLOT_LOST && location.value < SLOT_UNCHANGED)
        return (int16_t)location.value;
    return SLOT_LOST;
}

static unsigned saved_code(int16_t slot)
{
    if (slot == SLOT_UNCHANGED)
        return SAVED_UNCHANGED;
    return slot % 8 == 0 && slot <= -16 && slot >= -8 * SAVED_MAX ? (unsigned)(-slot / 8)
                                                                  : SAVED_LOST;
}

static void parse_saved_registers(Dwarf_Frame *frame, struct unwind_rule *rule)
{
    struct location fp = locate_register(frame, REGISTER_FP);

    if (fp.kind == FROM_FP) {
        rule->flags |= RULE_FP_SLOT_FROM_FP;
        fp.kind = FROM_CFA;
    }
    rule->fp_slot = slot_of(fp);
    for (unsigned i = 0; i < SAVED_COUNT; i++)
        rule->saved |=
            (uint16_t)(saved_code(slot_of(locate_register(frame, (int)saved_register(i))))
                       << (SAVED_BITS * i));
}

static struct unwind_rule translate(Dwarf_Frame *frame, int return_register, bool is_signal)
{
    struct location return_address = locate_register(frame, return_register);
    struct unwind_rule rule = {0};

    if (!parse_cfa(frame, &rule))
        return rule_of_kind(RULE_UNSUPPORTED);
    if (is_signal) {
        bool is_the_kernels = rule.kind == RULE_INDIRECT && rule.base == REGISTER_SP &&
                              rule.offset == SIGNAL_SP_OFFSET;
        return rule_of_kind(is_the_kernels ? RULE_SIGNAL : RULE_UNSUPPORTED);
    }
    if (return_address.kind == UNDEFINED)
        return rule_of_kind(RULE_ROOT);

    if (return_address.kind == IN_REGISTER && rule.kind == RULE_OFFSET &&
        (uint64_t)return_address.value < REGISTER_IP) {
        rule.kind = RULE_RETURN_IN_REGISTER;
        rule.extra = (uint8_t)return_address.value;
    } else if (return_address.kind != FROM_CFA || return_address.value != -8) {
        return rule_of_kind(RULE_UNSUPPORTED);
    }
    parse_saved_registers(frame, &rule);
    return rule;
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

void cfi_add_rows(struct cfi_reader *reader, struct elf_range range, struct rows *rows)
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
        rows_add(rows, address, end, translate(frame, return_register, is_signal));
        address = end;
    }
    rows_add(rows, address, range.end, rule_of_kind(RULE_UNSUPPORTED));
}

void cfi_reader_done(struct cfi_reader *reader)
{
    if (!reader->dwarf)
        dwarf_cfi_end(reader->cfi);
    dwarf_end(reader->dwarf);
    elf_file_free(reader->view);
    *reader = (struct cfi_reader){0};
}
