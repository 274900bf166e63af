/* The walk, on made-up stacks in a made-up process. */
#include "fixture.h"

#include "unwind/generated.h"

#include <linux/perf_event.h>

/* The process has a function for each kind of rule, and a mapping for each kind of code. */
enum address {
    ENTRY = 0x1010,  /* nothing pushed yet */
    PUSHED = 0x1110, /* one word pushed, which is not the frame pointer */
    LINKED = 0x1210, /* the usual frame */
    POPPED = 0x1310, /* after `pop %rbp`, which the rules do not mention */
    ROOT = 0x1410,
    SIGNAL = 0x1510,
    UNSUPPORTED = 0x1610,
    FRAMELESS = 0x1710,
    CLONE = 0x1810,
    VFORK = 0x1910,
    GO = 0x1a10, /* two words deep, the upper one the frame pointer */
    NO_RULE = 0x1f10,
    JIT = 0x2010,
    UNREADABLE = 0x3010,
    LOADING = 0x4010,
    NOWHERE = 0x5010,
};

#define STACK 0x7ff000000000ULL
#define AT(word) (STACK + 8ULL * (word))
#define STACK_WORDS 64
enum {
    AX = 0,
    DI = 5,
    FP,
    SP,
    IP
};

struct process {
    struct unwind_table *table;
    uint64_t registers[17], stack[STACK_WORDS], frames[16];
    struct unwind_sample sample;
    struct unwind_result result;
};

static void add_function(struct rows *rows, uint64_t inside, struct unwind_rule rule)
{
    rows_add(rows, inside & ~0xffULL, (inside | 0xff) + 1, rule);
}

static int make_process(void **state)
{
    _cleanup_(rows_done) struct rows rows = {.bias = 0x1000};
    struct unwind_rule linked = {.kind = RULE_OFFSET, .base = REGISTER_FP, .offset = 16};
    struct unwind_rule popped = rule_at_depth(RULE_OFFSET, 0);
    struct unwind_rule vfork = rule_at_depth(RULE_RETURN_IN_REGISTER, -8);
    struct unwind_rule go = rule_at_depth(RULE_OFFSET, 16);
    struct process *process = *state = xnew(struct process);

    linked.fp_slot = popped.fp_slot = go.fp_slot = -16;
    go.flags = RULE_CALLS_WITH_FRAME;
    vfork.extra = REGISTER_DI;
    add_function(&rows, ENTRY, rule_at_depth(RULE_OFFSET, 0));
    add_function(&rows, PUSHED, rule_at_depth(RULE_OFFSET, 8));
    add_function(&rows, LINKED, linked);
    add_function(&rows, POPPED, popped);
    add_function(&rows, ROOT, rule_of_kind(RULE_ROOT));
    add_function(&rows, SIGNAL, rule_of_kind(RULE_SIGNAL));
    add_function(&rows, UNSUPPORTED, rule_of_kind(RULE_UNSUPPORTED));
    add_function(&rows, FRAMELESS, rule_at_depth(RULE_FRAMELESS, 0));
    add_function(&rows, CLONE, rule_at_depth(RULE_AFTER_CLONE, 0));
    add_function(&rows, VFORK, vfork);
    add_function(&rows, GO, go);
    process->table = table_of_rows(&rows);
    return 0;
}

static int free_process(void **state)
{
    unwind_table_free(((struct process *)*state)->table);
    free(*state);
    return 0;
}

static enum unwind_code find_code(void *context, uint64_t address, struct unwind_mapping *ret)
{
    static const enum unwind_code codes[] = {UNWIND_CODE_UNMAPPED, UNWIND_CODE_TABLE,
                                             UNWIND_CODE_ANONYMOUS, UNWIND_CODE_UNREADABLE,
                                             UNWIND_CODE_LOADING};
    uint64_t page = address / 0x1000;

    *ret = (struct unwind_mapping){page * 0x1000, (page + 1) * 0x1000, 0, context, NULL};
    return page < ARRAY_SIZE(codes) ? codes[page] : UNWIND_CODE_UNMAPPED;
}

#define WORDS(...) (const uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / 8

static struct process *sample_at(void **state, uint64_t ip, uint64_t fp, const uint64_t *stack,
                                 size_t words)
{
    struct process *process = *state;

    memset(process->registers, 0, sizeof(process->registers));
    process->registers[IP] = ip;
    process->registers[SP] = STACK;
    process->registers[FP] = fp;
    memcpy(process->stack, stack, 8 * words);
    process->sample = (struct unwind_sample){
        .abi = PERF_SAMPLE_REGS_ABI_64,
        .register_mask = 0xff01ff,
        .registers = process->registers,
        .stack = process->stack,
        .stack_size = 8 * words,
    };
    return process;
}

static void set_chain(struct process *process, const uint64_t *chain, size_t length)
{
    process->sample.chain = chain;
    process->sample.chain_length = length;
}

static void expect(struct process *process, enum unwind_end end, const uint64_t *frames,
                   size_t count)
{
    process->result = unwind_stack(&process->sample, find_code, process->table, process->frames,
                                   ARRAY_SIZE(process->frames));
    assert_string_equal(unwind_end_name(process->result.end), unwind_end_name(end));
    assert_int_equal(process->result.count, count);
    assert_memory_equal(process->frames, frames, 8 * count);
}

static void callers_are_stored_inside_their_calls(void **state)
{
    struct process *process = sample_at(state, ENTRY, AT(4), WORDS(PUSHED, 0, LINKED, 0, 0, ROOT));

    expect(process, UNWIND_END_ROOT, WORDS(ENTRY, PUSHED - 1, LINKED - 1, ROOT - 1));
    assert_false(process->result.guessed);
}

static void a_call_may_be_the_last_instruction(void **state)
{
    uint64_t past_the_root = (ROOT | 0xff) + 1;

    expect(sample_at(state, ENTRY, 0, WORDS(past_the_root)), UNWIND_END_ROOT,
           WORDS(ENTRY, past_the_root - 1));
}

static void a_popped_frame_pointer_is_the_callers(void **state)
{
    expect(sample_at(state, POPPED, AT(1), WORDS(LINKED, 0, ROOT)), UNWIND_END_ROOT,
           WORDS(POPPED, LINKED - 1, ROOT - 1));
}

static void each_way_to_stop_has_its_reason(void **state)
{
    expect(sample_at(state, ENTRY, 0, WORDS(PUSHED)), UNWIND_END_STACK_SIZE,
           WORDS(ENTRY, PUSHED - 1));
    expect(sample_at(state, ENTRY, 0, WORDS(NO_RULE)), UNWIND_END_NO_RULES,
           WORDS(ENTRY, NO_RULE - 1));
    expect(sample_at(state, UNSUPPORTED, 0, WORDS(ROOT)), UNWIND_END_UNSUPPORTED,
           WORDS(UNSUPPORTED));
    expect(sample_at(state, ENTRY, 0, WORDS(UNREADABLE)), UNWIND_END_UNREADABLE,
           WORDS(ENTRY, UNREADABLE - 1));
    expect(sample_at(state, ENTRY, 0, WORDS(LOADING)), UNWIND_END_LOADING,
           WORDS(ENTRY, LOADING - 1));
    expect(sample_at(state, ENTRY, 0, WORDS(NOWHERE)), UNWIND_END_UNMAPPED, WORDS(ENTRY));
    expect(sample_at(state, ENTRY, 0, WORDS(0)), UNWIND_END_UNMAPPED, WORDS(ENTRY));
    expect(sample_at(state, NOWHERE, 0, WORDS(ROOT)), UNWIND_END_UNMAPPED, WORDS(NOWHERE));
    expect(sample_at(state, LINKED, AT(0), WORDS(AT(0), LINKED)), UNWIND_END_BAD_STACK,
           WORDS(LINKED, LINKED - 1));
}

static void a_return_address_of_zero_ends_a_fiber(void **state)
{
    expect(sample_at(state, ENTRY, 0, WORDS(PUSHED, 0, 0)), UNWIND_END_UNMAPPED,
           WORDS(ENTRY, PUSHED - 1));
    expect(sample_at(state, PUSHED, 0, WORDS(0, PUSHED, 0, 0)), UNWIND_END_ROOT,
           WORDS(PUSHED, PUSHED - 1));
}

static void generated_code_without_a_frame_leaves_no_hidden_gap(void **state)
{
    /* It was called from LINKED, whose frame pointer it still has. */
    expect(sample_at(state, JIT, AT(2), WORDS(0, LINKED, 0, ROOT)), UNWIND_END_NO_FRAME,
           WORDS(JIT));
    /* It was called from other generated code, and has pushed nothing yet. */
    expect(sample_at(state, JIT, AT(2), WORDS(JIT + 8, 0, 0, ROOT)), UNWIND_END_NO_FRAME,
           WORDS(JIT, ROOT - 1));
    /* It was called from other generated code, and has only aligned the stack. */
    expect(sample_at(state, PUSHED, AT(4), WORDS(0, JIT, 0, JIT + 8, 0, ROOT)), UNWIND_END_NO_FRAME,
           WORDS(PUSHED, JIT - 1, ROOT - 1));
    /* It has pushed the frame pointer, but not set it. */
    expect(sample_at(state, JIT, AT(2), WORDS(AT(2), JIT + 8, 0, ROOT)), UNWIND_END_ROOT,
           WORDS(JIT, JIT + 7, ROOT - 1));
    /* Trampolines between the frames of an interpreter are all kept. */
    expect(sample_at(state, JIT, AT(2),
                     WORDS(0, LINKED, AT(4), LINKED, AT(8), JIT, 0, LINKED, 0, ROOT)),
           UNWIND_END_NO_FRAME, WORDS(JIT, LINKED - 1, JIT - 1));
}

static void a_short_copy_is_not_blamed_on_its_size(void **state)
{
    struct process *process = sample_at(state, ENTRY, 0, WORDS(PUSHED));

    process->sample.stack_room = 32768;
    expect(process, UNWIND_END_STACK_ABSENT, WORDS(ENTRY, PUSHED - 1));
}

static void a_stack_that_just_fits_is_whole(void **state)
{
    struct process *process = sample_at(state, ENTRY, 0, WORDS(ENTRY, ROOT));
    struct unwind_result result;

    result = unwind_stack(&process->sample, find_code, process->table, process->frames, 3);
    assert_int_equal(result.end, UNWIND_END_ROOT);
    result = unwind_stack(&process->sample, find_code, process->table, process->frames, 2);
    assert_int_equal(result.end, UNWIND_END_DEPTH);
    assert_int_equal(result.count, 2);
}

static void frame_pointers_cross_jit_code_and_rules_resume(void **state)
{
    struct process *process =
        sample_at(state, JIT, AT(1), WORDS(0, AT(3), JIT, 0, PUSHED, 0, ROOT));

    expect(process, UNWIND_END_ROOT, WORDS(JIT, JIT - 1, PUSHED - 1, ROOT - 1));
    assert_true(process->result.guessed);
}

static void what_is_no_frame_pointer_gives_no_frame(void **state)
{
    static const uint64_t bad[] = {0, 42, AT(0) + 4, AT(0) - 16, AT(0) + GiB};

    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        struct process *process = sample_at(state, JIT, bad[i], WORDS(ROOT, ROOT, ROOT));

        set_chain(process, WORDS(JIT, ROOT));
        expect(process, UNWIND_END_NO_RULES, WORDS(JIT));
    }
    /* A pointer to a function is not an address to which a call returns. */
    expect(sample_at(state, JIT, AT(0), WORDS(0, ENTRY, ROOT)), UNWIND_END_NO_RULES, WORDS(JIT));
    expect(sample_at(state, JIT, AT(0), WORDS(AT(0), JIT)), UNWIND_END_NO_RULES,
           WORDS(JIT, JIT - 1));
}

static void a_function_without_a_frame_is_trusted_only_as_the_leaf(void **state)
{
    expect(sample_at(state, FRAMELESS, AT(2), WORDS(ROOT, 0, 0, LINKED)), UNWIND_END_ROOT,
           WORDS(FRAMELESS, ROOT - 1));
    expect(sample_at(state, ENTRY, AT(2), WORDS(FRAMELESS, ROOT, 0, ROOT)), UNWIND_END_NO_RULES,
           WORDS(ENTRY, FRAMELESS - 1));
}

static void the_kernels_chain_continues_linked_frames(void **state)
{
    struct process *process = sample_at(state, ENTRY, AT(1), WORDS(LINKED, AT(9000), LINKED));

    /* The chain lacks the leaf's caller, as it does whenever the leaf has no frame. */
    set_chain(process, WORDS(ENTRY, LINKED, JIT, LINKED + 1, ROOT, NOWHERE));
    expect(process, UNWIND_END_ROOT,
           WORDS(ENTRY, LINKED - 1, LINKED - 1, JIT - 1, LINKED, ROOT - 1));
    /* After a function that keeps no frame pointer, the chain skips frames. */
    set_chain(process, WORDS(ENTRY, LINKED, PUSHED, ROOT));
    expect(process, UNWIND_END_STACK_SIZE, WORDS(ENTRY, LINKED - 1, LINKED - 1, PUSHED - 1));
    set_chain(process, WORDS(ENTRY, LINKED, LINKED));
    expect(process, UNWIND_END_STACK_SIZE, WORDS(ENTRY, LINKED - 1, LINKED - 1, LINKED - 1));
}

static void the_chain_is_joined_past_a_frame_that_go_links_for_a_stub(void **state)
{
    struct process *process = sample_at(state, ENTRY, STACK - 8, WORDS(GO, 0, AT(9000), LINKED));

    set_chain(process, WORDS(ENTRY, GO, LINKED, ROOT));
    expect(process, UNWIND_END_ROOT, WORDS(ENTRY, GO - 1, LINKED - 1, ROOT - 1));
    /* Just before the call, the place of its return address holds anything. */
    process = sample_at(state, GO, STACK - 16, WORDS(0, AT(9000), LINKED));
    set_chain(process, WORDS(GO, PUSHED, LINKED, ROOT));
    expect(process, UNWIND_END_ROOT, WORDS(GO, LINKED - 1, ROOT - 1));
}

static void a_chain_that_went_another_way_is_not_used(void **state)
{
    struct process *process = sample_at(state, LINKED, AT(0), WORDS(AT(9000), LINKED));

    set_chain(process, WORDS(LINKED, PUSHED, ROOT));
    expect(process, UNWIND_END_STACK_SIZE, WORDS(LINKED, LINKED - 1));

    process = sample_at(state, ENTRY, AT(9000), WORDS(PUSHED));
    set_chain(process, WORDS(ENTRY, ROOT));
    expect(process, UNWIND_END_STACK_SIZE, WORDS(ENTRY, PUSHED - 1));
}

/* A handler, with the signal frame above its return address. */
static struct process *sample_in_handler(void **state, uint64_t interrupted_ip,
                                         uint64_t interrupted_sp)
{
    uint64_t stack[32] = {SIGNAL, [1 + 20] = interrupted_sp,
                          [1 + 21] = interrupted_ip, [30] = ROOT};

    return sample_at(state, ENTRY, 0, stack, ARRAY_SIZE(stack));
}

static void a_signal_interrupts_at_an_exact_address(void **state)
{
    uint64_t first_byte = ENTRY & ~0xffULL;

    expect(sample_in_handler(state, first_byte, AT(30)), UNWIND_END_ROOT,
           WORDS(ENTRY, SIGNAL, first_byte, ROOT - 1));
    expect(sample_in_handler(state, SIGNAL, AT(1)), UNWIND_END_BAD_STACK, WORDS(ENTRY, SIGNAL));
}

static void an_alternate_stack_leads_as_far_as_is_known(void **state)
{
    struct process *process = sample_in_handler(state, LINKED, STACK - MiB);

    process->stack[1 + 2] = STACK - 4096;
    process->stack[1 + 4] = 8192;
    process->stack[1 + 15] = process->registers[FP] = STACK - MiB + 64;
    expect(process, UNWIND_END_OTHER_STACK, WORDS(ENTRY, SIGNAL, LINKED));
    set_chain(process, WORDS(ENTRY, ROOT));
    expect(process, UNWIND_END_ROOT, WORDS(ENTRY, SIGNAL, LINKED, ROOT - 1));
}

static void system_calls_that_make_tasks(void **state)
{
    struct process *process = sample_at(state, CLONE, 0, WORDS(ROOT));

    expect(process, UNWIND_END_ROOT, WORDS(CLONE));
    process->registers[AX] = 1234;
    expect(process, UNWIND_END_ROOT, WORDS(CLONE, ROOT - 1));

    process = sample_at(state, VFORK, 0, WORDS(0, ROOT));
    process->registers[DI] = PUSHED;
    expect(process, UNWIND_END_ROOT, WORDS(VFORK, PUSHED - 1, ROOT - 1));
}

static void other_processes_keep_the_kernels_chain(void **state)
{
    struct process *process = sample_at(state, ENTRY, 0, WORDS(ROOT));

    process->sample.abi = PERF_SAMPLE_REGS_ABI_32;
    set_chain(process, WORDS(ENTRY, UNREADABLE, LOADING, NOWHERE, ROOT));
    expect(process, UNWIND_END_FOREIGN, WORDS(ENTRY, UNREADABLE - 1, LOADING - 1));
}

static void any_set_of_registers_will_do(void **state)
{
    struct process *process = sample_at(state, 0, 0, WORDS(0, ROOT));

    process->sample.register_mask = 0x1c0;
    process->sample.registers = (const uint64_t[]){AT(0), STACK, LINKED};
    expect(process, UNWIND_END_ROOT, WORDS(LINKED, ROOT - 1));
    process->sample.register_mask = 0x180;
    process->sample.registers++;
    expect(process, UNWIND_END_UNSUPPORTED, WORDS(LINKED));
}

/* Its frames hold a name, and then the return address. CONTEXT says how the step ends. */
static enum generated_step step_named_frame(void *context, struct generated_frame *frame,
                                            uint64_t *frames, size_t *count, size_t capacity)
{
    enum generated_step step = *(enum generated_step *)context;

    assert_true(*count < capacity);
    if (step == GENERATED_NOT_MINE)
        return step;
    assert_true(generated_read_stack(frame, frame->sp, &frames[(*count)++]));
    assert_true(generated_read_stack(frame, frame->sp + 8, &frame->ip));
    frame->sp += 16;
    return step;
}

static void a_runtime_steps_through_its_own_code(void **state)
{
    struct process *process = sample_at(state, ENTRY, 0, WORDS(JIT, 77, JIT, 78, ROOT));
    enum generated_step step = GENERATED_LEFT;
    struct generated_walker walker = {step_named_frame, &step};

    process->sample.generated = &walker;
    expect(process, UNWIND_END_ROOT, WORDS(ENTRY, 77, 78, ROOT - 1));
    step = GENERATED_LOST;
    expect(process, UNWIND_END_RUNTIME, WORDS(ENTRY, 77));
    step = GENERATED_BEYOND_COPY;
    expect(process, UNWIND_END_STACK_SIZE, WORDS(ENTRY, 77));
    step = GENERATED_NOT_MINE;
    expect(process, UNWIND_END_NO_RULES, WORDS(ENTRY, JIT - 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_are_stored_inside_their_calls),
        cmocka_unit_test(a_call_may_be_the_last_instruction),
        cmocka_unit_test(a_popped_frame_pointer_is_the_callers),
        cmocka_unit_test(each_way_to_stop_has_its_reason),
        cmocka_unit_test(a_return_address_of_zero_ends_a_fiber),
        cmocka_unit_test(generated_code_without_a_frame_leaves_no_hidden_gap),
        cmocka_unit_test(a_short_copy_is_not_blamed_on_its_size),
        cmocka_unit_test(a_stack_that_just_fits_is_whole),
        cmocka_unit_test(frame_pointers_cross_jit_code_and_rules_resume),
        cmocka_unit_test(what_is_no_frame_pointer_gives_no_frame),
        cmocka_unit_test(a_function_without_a_frame_is_trusted_only_as_the_leaf),
        cmocka_unit_test(the_kernels_chain_continues_linked_frames),
        cmocka_unit_test(the_chain_is_joined_past_a_frame_that_go_links_for_a_stub),
        cmocka_unit_test(a_chain_that_went_another_way_is_not_used),
        cmocka_unit_test(a_signal_interrupts_at_an_exact_address),
        cmocka_unit_test(an_alternate_stack_leads_as_far_as_is_known),
        cmocka_unit_test(system_calls_that_make_tasks),
        cmocka_unit_test(other_processes_keep_the_kernels_chain),
        cmocka_unit_test(any_set_of_registers_will_do),
        cmocka_unit_test(a_runtime_steps_through_its_own_code),
    };

    return cmocka_run_group_tests(tests, make_process, free_process);
}
