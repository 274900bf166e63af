/*
 * Call-frame information on aarch64 leaves two things to the instructions. It does not say whether
 * x29 points at the frame record. And that of LLVM before 15, and of much assembly, holds only at
 * calls: in a prologue or an epilogue it leads to a wrong caller.
 */
#include "unwind/aarch64/flow.h"
#include "unwind/makers.h"

/* A longer function keeps its rules as they are. */
#define FUNCTION_MAX_BYTES (4 * MiB)
#define STUB_BYTES 16
#define SYSTEM_CALL_CLONE 220U
#define SYSTEM_CALL_CLONE3 435U
#define COMPARE_X0_WITH_ZERO 0xf100001fU

struct described_row {
    uint64_t end;
    struct unwind_rule rule;
};

struct function {
    ARRAY(struct described_row) rows;
    bool is_signal;
    struct aarch64_code code;
};

static int16_t slot_of(struct cfi_location location, int32_t cfa_offset)
{
    if (location.kind == CFI_UNCHANGED)
        return SLOT_UNCHANGED;
    if (location.kind != CFI_FROM_CFA)
        return SLOT_LOST;
    return slot_at((int64_t)location.value + cfa_offset);
}

static struct unwind_rule translate(const struct cfi_row *row)
{
    struct unwind_rule rule = aarch64_leaf_rule(RULE_OFFSET);
    const struct cfi_state *state = row->state;

    if (!state || row->is_signal || row->return_register != AARCH64_LR)
        return rule_of_kind(RULE_UNSUPPORTED);

    struct cfi_location link = state->registers[AARCH64_LR];
    if (link.kind == CFI_UNDEFINED)
        return rule_of_kind(RULE_ROOT);
    if (state->cfa_count != 1 || !cfi_parse_base(state->cfa, AARCH64_PC, &rule.base, &rule.offset))
        return rule_of_kind(RULE_UNSUPPORTED);
    /* longjmp and setcontext pass their buffer off as the CFA. */
    if (rule.base != AARCH64_SP && rule.offset <= 0)
        return rule_of_kind(RULE_UNSUPPORTED);
    rule.base = aarch64_register(rule.base);
    rule.fp_slot = slot_of(state->registers[AARCH64_FP], rule.offset);
    if (link.kind == CFI_IN_REGISTER && (uint64_t)link.value < AARCH64_SP)
        rule.extra = aarch64_register((unsigned)link.value);
    else
        rule.return_slot = slot_of(link, rule.offset);
    if (rule.base == REGISTER_FP && rule.fp_slot == 0 && has_frame_record(&rule))
        rule.flags = RULE_CALLS_WITH_FRAME;
    return rule;
}

static void keep_row(void *context, const struct cfi_row *row)
{
    struct function *function = context;

    function->is_signal |= row->is_signal;
    array_push(&function->rows, (struct described_row){row->range.end, translate(row)});
}

/*
 * The stub of lazy binding pushes two words before it jumps to glibc's resolver, whose rules leave
 * them out of its frame. The return address then seems to lie above the CFA.
 */
static void count_words_of_stub(struct function *function)
{
    bool is_resolver = false;

    array_for_each (row, &function->rows)
        is_resolver |= row->rule.base == REGISTER_SP && is_on_stack(row->rule.return_slot) &&
                       8LL * row->rule.return_slot == row->rule.offset + 8LL;
    if (!is_resolver)
        return;
    array_for_each (row, &function->rows) {
        if (row->rule.kind != RULE_OFFSET || row->rule.offset > INT32_MAX - STUB_BYTES)
            continue;
        row->rule.offset += STUB_BYTES;
        if (row->rule.base == REGISTER_SP && !row->rule.offset)
            row->rule = aarch64_leaf_rule(RULE_OFFSET);
    }
}

/* ROW is an earlier instruction's. */
static const struct described_row *row_at(const struct function *function,
                                          const struct described_row *row, size_t at)
{
    while (row->end <= address_at(&function->code, at) && row < array_last(&function->rows))
        row++;
    return row;
}

/* Whether the rules miss what an instruction does between BEFORE and AFTER. */
static bool is_missed(const struct operation *operation, const struct unwind_rule *before,
                      const struct unwind_rule *after)
{
    bool moves_sp = operation->sp_change || operation->kind == OPERATION_LOSE_SP ||
                    operation->kind == OPERATION_SP_FROM_FP;
    bool has_same_cfa = before->base == after->base && before->offset == after->offset;

    if (before->kind != RULE_OFFSET)
        return false;
    if (operation->writes_lr && before->return_slot == SLOT_UNCHANGED &&
        before->extra == AARCH64_LR)
        return true;
    return has_same_cfa &&
           (before->base == REGISTER_SP ? moves_sp
                                        : before->base == REGISTER_FP && operation->writes_fp);
}

struct survey {
    bool is_incomplete, links_record;
    size_t after_clone; /* the first instruction that a new thread runs, or 0 */
};

static bool is_clone(const struct aarch64_code *code, size_t at)
{
    uint32_t choice = instruction_at(code, at - 1);

    /* The child of vfork goes on with the parent's stack, and that code does not test for it. */
    return instruction_at(code, at) == INSTRUCTION_SYSTEM_CALL &&
           (choice == INSTRUCTION_CHOOSE_CALL(SYSTEM_CALL_CLONE) ||
            choice == INSTRUCTION_CHOOSE_CALL(SYSTEM_CALL_CLONE3)) &&
           instruction_at(code, at + 1) == COMPARE_X0_WITH_ZERO;
}

static struct survey survey_code(const struct function *function)
{
    const struct described_row *row = function->rows.items;
    struct survey survey = {0};

    for (size_t at = 0; at < function->code.count; at++) {
        struct operation operation = aarch64_decode(instruction_at(&function->code, at));
        const struct unwind_rule *rule = &row->rule;

        row = row_at(function, row, at + 1);
        survey.is_incomplete |= is_missed(&operation, rule, &row->rule);
        survey.links_record |= operation.kind == OPERATION_SET_FP && rule->base == REGISTER_SP &&
                               has_frame_record(rule) && operation.value == 8 * rule->fp_slot;
        if (rule->return_slot == SLOT_UNCHANGED && is_clone(&function->code, at))
            survey.after_clone = at + 1;
    }
    return survey;
}

static void add_as_described(const struct function *function, const struct survey *survey,
                             struct rows *rows)
{
    uint64_t start = function->code.address;
    uint64_t child = address_at(&function->code, survey->after_clone);

    array_for_each (row, &function->rows) {
        struct unwind_rule rule = row->rule;

        if (survey->links_record && rule.kind == RULE_OFFSET && has_frame_record(&rule))
            rule.flags |= RULE_CALLS_WITH_FRAME;
        /* Both threads compare and branch. */
        if (survey->after_clone && child >= start && child < row->end) {
            rows_add(rows, start, child, rule);
            rows_add(rows, child, MIN(child + 2ULL * INSTRUCTION_BYTES, row->end),
                     aarch64_leaf_rule(RULE_AFTER_CLONE));
        }
        rows_add(rows, start, row->end, rule);
        start = row->end;
    }
}

static void add_as_followed(const struct function *function, struct rows *rows)
{
    const struct aarch64_code *code = &function->code;
    const struct described_row *row = function->rows.items;
    _cleanup_free_ struct unwind_rule *rules = aarch64_follow_flow(code, &row->rule, false);

    for (size_t at = 0; at < code->count; at++) {
        enum operation_kind kind = aarch64_decode(instruction_at(code, at)).kind;
        struct unwind_rule rule = rules[at];

        row = row_at(function, row, at);
        bool is_described_call = (kind == OPERATION_CALL || kind == OPERATION_INDIRECT_CALL) &&
                                 is_on_stack(row->rule.return_slot);
        if (row->rule.kind == RULE_ROOT || (is_described_call && rule.kind != RULE_INFERRED))
            rule = row->rule;
        else if (rule.kind == RULE_INFERRED)
            rule.kind = RULE_OFFSET;
        else
            rule = rule_of_kind(RULE_UNSUPPORTED);
        rows_add(rows, address_at(code, at), address_at(code, at + 1), rule);
    }
}

void aarch64_add_cfi_rows(const struct elf_file *file, struct elf_frames *frames,
                          struct elf_range range, struct rows *rows)
{
    uint64_t size = range.end - range.start;
    _cleanup_free_ uint8_t *bytes = size <= FUNCTION_MAX_BYTES ? xmalloc(size) : NULL;
    struct function function = {.code = {bytes, size / INSTRUCTION_BYTES, range.start}};

    if (!bytes || elf_file_read(file, range.start - rows->bias, bytes, size) < 0)
        function.code.count = 0;
    cfi_read_rows(frames, range, keep_row, &function);
    count_words_of_stub(&function);

    struct survey survey = survey_code(&function);
    if (function.is_signal && aarch64_find_signal_return(&function.code) < function.code.count)
        rows_add(rows, range.start, range.end, rule_of_kind(RULE_SIGNAL));
    else if (survey.is_incomplete && function.rows.items[0].rule.kind == RULE_OFFSET)
        add_as_followed(&function, rows);
    else
        add_as_described(&function, &survey, rows);
    array_free(&function.rows);
}
