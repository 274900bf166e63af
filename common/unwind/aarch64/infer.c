/* Splits code without call-frame information into functions, and follows each. */
#include "unwind/aarch64/flow.h"
#include "unwind/makers.h"

#define CLEAR_FP 0xd280001dU /* mov x29, #0 */

/* A library's entry address means nothing, so the code must look like the start of a process. */
static bool starts_process(const struct aarch64_code *code, uint64_t address)
{
    size_t at = (address - code->address) / INSTRUCTION_BYTES;

    /* A landing pad for branch targets may come first. */
    return at < code->count &&
           (instruction_at(code, at) == CLEAR_FP || instruction_at(code, at + 1) == CLEAR_FP);
}

static void find_starts(struct inference *inference, const struct aarch64_code *code,
                        struct function_starts *starts)
{
    struct elf_range range = {code->address, address_at(code, code->count)};
    uint64_t entry = inference->file->header.e_entry;

    /* The targets of calls are what a stripped file has in place of symbols. */
    for (size_t at = 0; at < code->count; at++) {
        struct operation operation = aarch64_decode(instruction_at(code, at));

        if (operation.kind == OPERATION_CALL)
            function_starts_add(starts, range, address_at(code, at) + (uint64_t)operation.value,
                                FLOW_CALLED);
    }
    if (starts_process(code, entry))
        function_starts_add(starts, range, entry, FLOW_PROCESS);
    inference_complete_starts(inference, range, starts);
}

static void add_function(const struct aarch64_code *code, enum flow_entry entry, uint64_t end,
                         struct rows *rows)
{
    struct unwind_rule leaf = aarch64_leaf_rule(RULE_INFERRED);
    _cleanup_free_ struct unwind_rule *rules =
        aarch64_follow_flow(code, entry == FLOW_UNKNOWN ? NULL : &leaf, entry == FLOW_STUBS);
    size_t at = 0;

    /* It runs straight up to its first call or jump, with no caller. */
    for (bool goes_on = entry == FLOW_PROCESS; goes_on && at < code->count; at++) {
        goes_on = aarch64_decode(instruction_at(code, at)).kind < OPERATION_CALL;
        rules[at] = rule_of_kind(RULE_ROOT);
    }
    for (at = 0; at < code->count; at++)
        rows_add(rows, address_at(code, at), MIN(address_at(code, at + 1), end), rules[at]);
}

static bool is_padding(const struct aarch64_code *code)
{
    for (size_t at = 0; at < code->count; at++)
        if (instruction_at(code, at) &&
            aarch64_decode(instruction_at(code, at)).kind != OPERATION_PADDING)
            return false;
    return true;
}

static struct aarch64_code part_of(const struct aarch64_code *code, uint64_t start, uint64_t end)
{
    size_t first = (start - code->address) / INSTRUCTION_BYTES;

    return (struct aarch64_code){code->bytes + INSTRUCTION_BYTES * first,
                                 (end - code->address) / INSTRUCTION_BYTES - first,
                                 address_at(code, first)};
}

void aarch64_add_inferred_rows(struct inference *inference, const uint8_t *bytes,
                               struct elf_range range, bool is_plt, struct rows *rows)
{
    struct aarch64_code code = {bytes, (range.end - range.start) / INSTRUCTION_BYTES, range.start};
    _cleanup_(array_done) struct function_starts starts = {0};

    /* It gets the rule of a function's first and last instructions, with which its row merges. */
    if (is_padding(&code)) {
        rows_add(rows, range.start, range.end, aarch64_leaf_rule(RULE_OFFSET));
        return;
    }
    if (is_plt) {
        add_function(&code, FLOW_STUBS, range.end, rows);
        return;
    }
    find_starts(inference, &code, &starts);

    size_t found = aarch64_find_signal_return(&code);
    uint64_t trampoline = found < code.count ? address_at(&code, found) : UINT64_MAX;
    for (size_t i = 0; i < starts.count; i++) {
        uint64_t end = i + 1 < starts.count ? starts.items[i + 1].address : range.end;
        struct aarch64_code function = part_of(&code, starts.items[i].address, end);

        /* Handlers return to its first instruction, and callers are looked up a byte earlier. */
        if (trampoline >= function.address && trampoline <= end) {
            struct aarch64_code before = part_of(&code, function.address, trampoline);

            add_function(&before, starts.items[i].entry, trampoline - 1, rows);
            rows_add(rows, trampoline - 1, address_at(&code, found + 2), rule_of_kind(RULE_SIGNAL));
        }
        add_function(&function, starts.items[i].entry, end, rows);
    }
}
