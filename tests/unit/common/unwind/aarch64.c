/* aarch64, on any machine: rules from instructions, and the walk on made-up stacks. */
#include "fixture.h"

#include "unwind/aarch64/flow.h"
#include "unwind/unwind.h"

#include <linux/perf_event.h>

#define SAVE_RECORD 0xa9be7bfdU /* stp x29, x30, [sp, #-32]! */
#define LINK_RECORD 0x910003fdU /* mov x29, sp */
#define LOAD_RECORD 0xa8c27bfdU /* ldp x29, x30, [sp], #32 */
#define CALL 0xd63f0000U        /* blr x0 */
#define SWITCH 0xd61f0020U      /* br x1 */
#define RETURN 0xd65f03c0U
#define SIGN 0xd503233fU      /* paciasp */
#define ALLOCATE 0xcb2163ffU  /* sub sp, sp, x1 */
#define RELEASE 0x910003bfU   /* mov sp, x29 */
#define INCREMENT 0x91000400U /* add x0, x0, #1 */

/* A letter for each instruction: Leaf, record Saved, record linKed, Unsupported, or None. */
static void expect_flow(const uint32_t *words, const char *expected)
{
    struct aarch64_code code = {(const uint8_t *)words, strlen(expected), 0x1000};
    struct unwind_rule entry = aarch64_leaf_rule(RULE_INFERRED);
    _cleanup_free_ struct unwind_rule *rules = aarch64_follow_flow(&code, &entry, false);
    char found[32] = {0};

    for (size_t i = 0; i < code.count; i++) {
        const struct unwind_rule *rule = &rules[i];

        if (rule->kind != RULE_INFERRED)
            found[i] = rule->kind == RULE_NONE ? 'N' : 'U';
        else if (memcmp(rule, &entry, sizeof(entry)) == 0)
            found[i] = 'L';
        else if (rule->offset == 32 && rule->fp_slot == 0 && rule->return_slot == 1)
            found[i] = rule->base == REGISTER_FP ? 'K' : 'S';
        else
            found[i] = '?';
    }
    assert_string_equal(found, expected);
}

#define CODE(...) ((const uint32_t[]){__VA_ARGS__})

static void frames_are_followed_through_the_code(void **state)
{
    (void)state;
    expect_flow(CODE(SIGN, SAVE_RECORD, LINK_RECORD, CALL, LOAD_RECORD, RETURN), "LLSKKL");
    expect_flow(CODE(SAVE_RECORD, LINK_RECORD, ALLOCATE, CALL, RELEASE, LOAD_RECORD, RETURN),
                "LSKKKKL");
    expect_flow(CODE(SAVE_RECORD, LINK_RECORD, SWITCH, INCREMENT, LOAD_RECORD, RETURN), "LSKKKL");
    expect_flow(CODE(ALLOCATE, INCREMENT, RETURN), "LUU");
}

static void what_follows_a_call_that_never_returns_is_another_function(void **state)
{
    (void)state;
    expect_flow(CODE(SAVE_RECORD, LINK_RECORD, CALL, INCREMENT, RETURN), "LSKLL");
    expect_flow(CODE(SAVE_RECORD, LINK_RECORD, CALL, SAVE_RECORD, CALL, LOAD_RECORD, RETURN),
                "LSKLSSL");
    expect_flow(CODE(SAVE_RECORD, LINK_RECORD, ALLOCATE, CALL, SAVE_RECORD, LOAD_RECORD, RETURN),
                "LSKKLSL");
}

static void rules_that_come_too_early_do_not_mislead(void **state)
{
    struct aarch64_code code = {(const uint8_t *)CODE(INCREMENT, SAVE_RECORD, LOAD_RECORD, RETURN),
                                4, 0x1000};
    struct unwind_rule early = aarch64_leaf_rule(RULE_OFFSET);

    (void)state;
    early.offset = 32;

    _cleanup_free_ struct unwind_rule *rules = aarch64_follow_flow(&code, &early, false);
    for (size_t i = 0; i < code.count; i++) {
        assert_int_equal(rules[i].kind, RULE_INFERRED);
        assert_int_equal(rules[i].offset, i == 2 ? 32 : 0);
    }
}

/* The functions of the made-up process, as offsets in its binary. */
enum {
    LEAF = 0x010,
    FRAMED = 0x110,
    ROOT = 0x210,
    JIT = 0x1010,
};

struct process {
    uint64_t base;
    struct unwind_table *table;
    uint64_t registers[REGISTERS_MAX], stack[16], frames[8];
};

static struct unwind_table *make_table(enum unwind_arch arch)
{
    _cleanup_(rows_done) struct rows rows = {.arch = arch};
    struct unwind_rule framed = {.kind = RULE_OFFSET,
                                 .base = REGISTER_SP,
                                 .offset = 32,
                                 .return_slot = 1,
                                 .flags = RULE_CALLS_WITH_FRAME};

    rows_add(&rows, 0, 0x100, aarch64_leaf_rule(RULE_OFFSET));
    rows_add(&rows, 0x100, 0x200, framed);
    rows_add(&rows, 0x200, 0x300, rule_of_kind(RULE_ROOT));
    return table_of_rows(&rows);
}

static enum unwind_code find_code(void *context, uint64_t address, struct unwind_mapping *ret)
{
    const struct process *process = context;
    uint64_t page = (address - process->base) / 0x1000, start = process->base + page * 0x1000;

    *ret = (struct unwind_mapping){start, start + 0x1000, 0, process->table, NULL};
    return page == 0 ? UNWIND_CODE_TABLE : page == 1 ? UNWIND_CODE_ANONYMOUS : UNWIND_CODE_UNMAPPED;
}

/* EXPECTED holds offsets, and ends with 0. */
static void expect_walk(struct process *process, enum unwind_arch table_arch, enum unwind_end end,
                        const uint32_t *expected)
{
    _cleanup_(unwind_table_freep) struct unwind_table *table = make_table(table_arch);
    struct unwind_sample sample = {.arch = UNWIND_ARCH_AARCH64,
                                   .abi = PERF_SAMPLE_REGS_ABI_64,
                                   .register_mask = 0x1ffffffff,
                                   .registers = process->registers,
                                   .stack = process->stack,
                                   .stack_size = sizeof(process->stack)};

    process->table = table;

    struct unwind_result result =
        unwind_stack(&sample, find_code, process, process->frames, ARRAY_SIZE(process->frames));
    assert_string_equal(unwind_end_name(result.end), unwind_end_name(end));
    for (size_t i = 0; i < result.count; i++)
        assert_int_equal(process->frames[i] - process->base, expected[i]);
    assert_int_equal(expected[result.count], 0);
    process->table = NULL;
}

/* At offset AT, with a frame of FRAMED on top of the stack, which ROOT called. */
static struct process process_at(unsigned address_bits, uint64_t at, uint64_t signature)
{
    struct process process = {.base = 0xaULL << (address_bits - 4)};

    process.registers[AARCH64_PC] = process.base + at;
    process.registers[AARCH64_SP] = process.registers[AARCH64_FP] = 0xfULL << (address_bits - 4);
    process.registers[AARCH64_LR] = (process.base + FRAMED) | signature;
    process.stack[1] = (process.base + ROOT) | signature;
    return process;
}

/* Kernels with pages of 64 KiB have 42 or 48 bits, and those with 16 KiB have 47 or 48. */
static void signatures_come_off_in_every_size_of_address_space(void **state)
{
    static const unsigned sizes[] = {39, 42, 47, 48};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        for (uint64_t signature = 0; signature < 1ULL << (55 - sizes[i]);
             signature += 1 + signature / 8) {
            struct process process = process_at(sizes[i], LEAF, signature << sizes[i]);

            expect_walk(&process, UNWIND_ARCH_AARCH64, UNWIND_END_ROOT,
                        CODE(LEAF, FRAMED - 1, ROOT - 1, 0));
        }
    }
}

static void a_link_register_that_no_call_can_have_left_is_no_frame(void **state)
{
    struct process process = process_at(48, LEAF, 0);

    (void)state;
    process.registers[AARCH64_LR] = process.base + LEAF + 8;
    expect_walk(&process, UNWIND_ARCH_AARCH64, UNWIND_END_BAD_STACK, CODE(LEAF, 0));
}

static void generated_code_is_whole_only_if_it_has_saved_the_link_register(void **state)
{
    struct process process = process_at(48, JIT, 0);
    uint64_t sp = process.registers[AARCH64_SP];

    (void)state;
    expect_walk(&process, UNWIND_ARCH_AARCH64, UNWIND_END_NO_FRAME, CODE(JIT, 0));

    /* Its record is at the bottom of a frame of four words. */
    process.stack[0] = sp + 32;
    process.stack[1] = process.base + FRAMED;
    process.stack[5] = process.base + ROOT;
    expect_walk(&process, UNWIND_ARCH_AARCH64, UNWIND_END_ROOT, CODE(JIT, FRAMED - 1, ROOT - 1, 0));

    /* Left by a call that has returned, or by a caller whose frame this is. */
    process.registers[AARCH64_LR] = process.base + JIT + 64;
    expect_walk(&process, UNWIND_ARCH_AARCH64, UNWIND_END_NO_FRAME,
                CODE(JIT, FRAMED - 1, ROOT - 1, 0));
}

static void rules_of_another_architecture_are_not_followed(void **state)
{
    struct process process = process_at(48, LEAF, 0);

    (void)state;
    expect_walk(&process, UNWIND_ARCH_X86_64, UNWIND_END_UNREADABLE, CODE(LEAF, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_are_followed_through_the_code),
        cmocka_unit_test(what_follows_a_call_that_never_returns_is_another_function),
        cmocka_unit_test(rules_that_come_too_early_do_not_mislead),
        cmocka_unit_test(signatures_come_off_in_every_size_of_address_space),
        cmocka_unit_test(a_link_register_that_no_call_can_have_left_is_no_frame),
        cmocka_unit_test(generated_code_is_whole_only_if_it_has_saved_the_link_register),
        cmocka_unit_test(rules_of_another_architecture_are_not_followed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
