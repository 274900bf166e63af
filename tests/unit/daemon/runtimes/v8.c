/* What the walker makes of a V8 that changes between a sample and its reading, in each version. */
#include "made_up_v8.h"

#include "base/buffer.h"
#include "check.h"

#define CALLERS "outer:2 main:1 "
#define WHOLE "leaf:4 inner:3 " CALLERS

/* Declares V8. */
#define for_each_version(v8)                         \
    for (size_t version = 0; version < 4; version++) \
        for (struct made_up_v8 * (v8) = v8_make_up(version); v8; v8_free(v8), (v8) = NULL)

static void expect_end(struct made_up_v8 *v8, uint64_t time_ns, enum generated_step step,
                       const char *names)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    enum generated_step taken = v8_walk(v8, time_ns);

    for (size_t i = 0; i < v8->count; i++) {
        uint64_t frame = v8->frames[i];

        if (is_runtime_frame(frame) && runtime_frame_function(frame) == RUNTIME_FUNCTION_UNNAMED)
            buffer_append_text(&text, "? ");
        else if (is_runtime_frame(frame))
            buffer_printf(&text, "%s:%u ", runtime_function_name(v8->process, frame),
                          runtime_frame_line(frame));
    }
    assert_string_equal(buffer_text(&text), names);
    assert_int_equal(taken, step);
}

static void expect(struct made_up_v8 *v8, uint64_t time_ns, const char *names)
{
    expect_end(v8, time_ns, GENERATED_LEFT, names);
}

/* New functions get the addresses of the old, of their closures and of their code. */
static void replace_script(struct made_up_v8 *v8)
{
    uint64_t script = v8_make_script(v8, "new.js", 8);

    v8_collect(v8);
    v8_name_function(v8, &v8->main, "A", script);
    v8_name_function(v8, &v8->outer, "B", script);
    v8_name_function(v8, &v8->inner, "C", script);
    v8_name_function(v8, &v8->leaf, "D", script);
}

static void each_instruction_of_a_frames_life_finds_the_caller(void **state)
{
    static const struct {
        size_t offset, sp, fp;
    } places[] = {
        {0, V8_INNER_FP + 1, V8_OUTER_FP}, {1, V8_INNER_FP, V8_OUTER_FP},      {11, 1, V8_INNER_FP},
        {14, V8_INNER_FP, V8_INNER_FP},    {15, V8_INNER_FP + 1, V8_OUTER_FP},
    };

    (void)state;
    for_each_version(v8)
    {
        expect(v8, v8_tick(), WHOLE);
        for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
            v8_interrupt(v8, v8->inner.start + places[i].offset, places[i].sp, places[i].fp);
            expect(v8, v8_tick(), "inner:3 " CALLERS);
        }
    }
}

static void a_builtin_without_a_frame_hides_no_caller(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        v8->stack[1] = v8->inner.start + V8_INNER_RETURN;
        v8_interrupt(v8, V8_STUB, 1, V8_INNER_FP);
        expect(v8, v8_tick(), "Builtins_Stub:0 " WHOLE);

        v8->registers[REGISTER_CX] = v8->stack[1];
        v8->stack[1] = 0;
        v8_interrupt(v8, V8_STUB + 2, 1, V8_INNER_FP);
        expect(v8, v8_tick(), "Builtins_Stub:0 " WHOLE);

        v8->registers[REGISTER_CX] = 0;
        expect_end(v8, v8_tick(), GENERATED_LOST, "Builtins_Stub:0 ");
    }
}

static void a_deoptimised_caller_keeps_its_place(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        /* A builtin with a frame: leave, ret. */
        v8_put_bytes(v8, V8_STUB, "\xc9\xc3", 2);
        v8->stack[0] = v8_on_stack(V8_INNER_FP);
        v8->stack[1] = v8->inner.start + V8_INNER_EXIT;
        v8_interrupt(v8, V8_STUB, 0, 0);
        expect(v8, v8_tick(), "Builtins_Stub:0 " WHOLE);
    }
}

static void a_function_is_found_without_its_closure(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        v8->stack[V8_MAIN_FP - 2] = v8->leaf.closure;
        v8_interrupt(v8, V8_HANDLER, V8_MAIN_FP - 6, V8_MAIN_FP);
        expect(v8, v8_tick(), "main:1 ");
    }
}

static void new_code_in_the_place_of_old_does_not_lend_its_name(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        uint64_t time_ns = v8_tick();

        replace_script(v8);
        expect(v8, time_ns, "? ? ? ");
        expect(v8, v8_tick(), "D:4 C:3 B:2 A:1 ");
        expect(v8, time_ns, "? ? ? ");
    }
}

static void old_code_does_not_lend_its_name_to_new(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        expect(v8, v8_tick(), WHOLE);
        replace_script(v8);
        expect(v8, v8_tick(), "D:4 C:3 B:2 A:1 ");
    }
}

static void remains_of_freed_code_are_not_taken_to_stay(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        uint64_t time_ns;

        expect(v8, v8_tick(), WHOLE);
        time_ns = v8_tick();
        v8_collect(v8);
        expect(v8, time_ns, WHOLE);
        v8_name_function(v8, &v8->inner, "C", v8_make_script(v8, "new.js", 8));
        expect(v8, v8_tick(), "leaf:4 C:3 " CALLERS);
    }
}

static void nothing_new_is_believed_during_a_collection(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        uint64_t time_ns = v8_tick();

        v8_put(v8, V8_TRACER + 8, 2ULL << 32 | 1);
        v8_put_time(v8, v8->layout.at.tracer_started, v8_tick());
        expect(v8, time_ns, "? ? ? ");
    }
}

static void a_closure_of_an_old_script_vouches_for_its_code(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        uint64_t time_ns;

        v8_interrupt(v8, V8_HANDLER, V8_MAIN_FP - 6, V8_MAIN_FP);
        expect(v8, v8_tick(), "main:1 ");
        v8_interrupt(v8, v8->inner.start + V8_INNER_CALL, 1, V8_INNER_FP);
        time_ns = v8_tick();
        v8_collect(v8);
        v8->stack[V8_INNER_FP - 2] = v8->leaf.closure;
        expect(v8, time_ns, "? " CALLERS);
        v8->stack[V8_INNER_FP - 2] = v8->inner.closure;
        expect(v8, time_ns, WHOLE);
    }
}

static void a_later_isolate_at_the_same_address_is_another(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        uint64_t time_ns;

        expect(v8, v8_tick(), WHOLE);
        time_ns = v8_tick();
        /* The numbers of its scripts and functions are the same. */
        v8_put(v8, V8_HEAP + v8->layout.at.heap_born, v8_milliseconds(v8_tick()));
        v8_name_function(v8, &v8->inner, "C", v8->script);
        expect(v8, time_ns, WHOLE);
        expect(v8, v8_tick(), "leaf:4 C:3 " CALLERS);
    }
}

static void a_process_that_has_ended_is_named_from_what_was_read(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        expect(v8, v8_tick(), WHOLE);
        v8->has_ended = true;
        expect(v8, v8_tick(), WHOLE);
        expect(v8, v8_tick() + 10 * NS_PER_SEC, "? ? ? ");
        v8->stack[V8_INNER_FP - 2] = v8->leaf.closure;
        expect(v8, v8_tick(), "? " CALLERS);
    }
}

static void cycles_and_huge_strings_end_in_a_mark(void **state)
{
    (void)state;
    for_each_version(v8)
    {
        uint64_t name = v8_make(v8, MADE_STRING, 32), joined = v8_make(v8, MADE_MAP, 24);

        /* A string that is itself twice. */
        v8_put_u32(v8, joined + 11, 1);
        v8_set(v8, name, 0, joined);
        v8_set(v8, name, 16, name);
        v8_set(v8, name, 24, name);
        v8_set(v8, v8->leaf.scope, version == 3 ? 48 : 32, name);
        v8_set(v8, v8_word_in(v8->memory, v8->script + 7 - V8_BASE), 8, v8_smi(UINT32_MAX));
        v8->stack[V8_OUTER_FP] = v8_on_stack(V8_OUTER_FP);
        /* At first the source may just be moving. */
        expect_end(v8, v8_tick(), GENERATED_LOST, "? ? Builtins_Stub:0 ");
        expect_end(v8, v8_tick(), GENERATED_LOST, "? inner:0 outer:0 Builtins_Stub:0 ");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_instruction_of_a_frames_life_finds_the_caller),
        cmocka_unit_test(a_builtin_without_a_frame_hides_no_caller),
        cmocka_unit_test(a_deoptimised_caller_keeps_its_place),
        cmocka_unit_test(a_function_is_found_without_its_closure),
        cmocka_unit_test(new_code_in_the_place_of_old_does_not_lend_its_name),
        cmocka_unit_test(old_code_does_not_lend_its_name_to_new),
        cmocka_unit_test(remains_of_freed_code_are_not_taken_to_stay),
        cmocka_unit_test(nothing_new_is_believed_during_a_collection),
        cmocka_unit_test(a_closure_of_an_old_script_vouches_for_its_code),
        cmocka_unit_test(a_later_isolate_at_the_same_address_is_another),
        cmocka_unit_test(a_process_that_has_ended_is_named_from_what_was_read),
        cmocka_unit_test(cycles_and_huge_strings_end_in_a_mark),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
