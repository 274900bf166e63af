/* What the walker makes of a JVM that changes between a sample and its reading. */
#include "made_up_jvm.h"

#include "base/buffer.h"
#include "check.h"

#include <errno.h>

#define WHOLE "app.Main.inner:300 app.Main.outer:302 app.Main.main:302 "

static struct made_up_jvm *start(void **state, bool is_permanent)
{
    struct made_up_jvm *jvm = *state = xnew(struct made_up_jvm);

    jvm_make_up(jvm, is_permanent);
    assert_int_equal(jvm_attach(jvm), 0);
    return jvm;
}

static int stop(void **state)
{
    jvm_detach(*state);
    free(*state);
    return 0;
}

static void expect(struct made_up_jvm *jvm, uint64_t time_ns, enum generated_step step,
                   const char *names)
{
    _cleanup_(buffer_done) struct buffer text = {0};

    assert_int_equal(jvm_walk(jvm, time_ns), step);
    for (size_t i = 0; i < jvm->count; i++) {
        uint64_t frame = jvm->frames[i];

        if (is_runtime_frame(frame) && runtime_frame_function(frame) == RUNTIME_FUNCTION_UNNAMED)
            buffer_append_text(&text, "? ");
        else if (is_runtime_frame(frame))
            buffer_printf(&text, "%s:%u ", runtime_function_name(jvm->process, frame),
                          runtime_frame_line(frame));
    }
    assert_string_equal(buffer_text(&text), names);
    if (step == GENERATED_LEFT)
        assert_int_equal(jvm->frame.ip, JVM_NATIVE);
}

static void replace_with_twins(struct made_up_jvm *jvm, bool is_permanent)
{
    jvm_put_method(jvm, JVM_OUTER, "Twin", "outer", is_permanent);
    jvm_put_method(jvm, JVM_INNER, "Twin", "inner", is_permanent);
    jvm_put_nmethod(jvm, 2);
}

static void each_instruction_of_a_frames_life_finds_the_caller(void **state)
{
    static const struct {
        uint64_t ip, word;
    } places[] = {{JVM_ENTRY, 3},        {JVM_ENTRY + 1, 2},    {JVM_EPILOGUE, 0},
                  {JVM_EPILOGUE + 4, 2}, {JVM_EPILOGUE + 5, 3}, {JVM_EPILOGUE + 9, 3}};
    struct made_up_jvm *jvm = start(state, true);

    expect(jvm, monotonic_ns(), GENERATED_LEFT, WHOLE);
    jvm->registers[REGISTER_FP] = jvm->stack[2];
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        jvm->registers[REGISTER_IP] = places[i].ip;
        jvm->registers[REGISTER_SP] = JVM_STACK + 8 * places[i].word;
        expect(jvm, monotonic_ns(), GENERATED_LEFT, "app.Main.outer:0 app.Main.main:302 ");
    }
}

static void a_deoptimised_caller_keeps_its_place(void **state)
{
    struct made_up_jvm *jvm = start(state, true);

    /* Without a frame of its own yet, under a frame whose first word holds the return address. */
    memmove(&jvm->stack[1], &jvm->stack[0], 4 * sizeof(uint64_t));
    jvm->stack[0] = JVM_NMETHOD + 0x190;
    jvm->stack[1] = JVM_ENTRY + 0x20;
    jvm->registers[REGISTER_IP] = JVM_ENTRY;
    expect(jvm, monotonic_ns(), GENERATED_LEFT, "app.Main.outer:0 " WHOLE);
    jvm->stack[0] = JVM_ENTRY + 0x1f;
    expect(jvm, monotonic_ns(), GENERATED_LOST, "app.Main.outer:0 ");
}

static void a_class_in_anothers_place_does_not_lend_its_name(void **state)
{
    struct made_up_jvm *jvm = start(state, false);
    uint64_t before_ns = monotonic_ns();

    jvm->memory[JVM_UNLOADS]++;
    jvm_put_method(jvm, JVM_MAIN, "Twin", "main", false);
    replace_with_twins(jvm, false);
    expect(jvm, before_ns, GENERATED_LOST, "? ");
    expect(jvm, monotonic_ns(), GENERATED_LEFT, "Twin.inner:300 Twin.outer:302 Twin.main:302 ");

    before_ns = monotonic_ns();
    jvm->memory[JVM_UNLOADS]++;
    jvm_put_method(jvm, JVM_MAIN, "Third", "main", false);
    expect(jvm, before_ns, GENERATED_LEFT, "Twin.inner:300 Twin.outer:302 ? ");
}

static void a_class_that_is_read_after_its_unloading_does_not_keep_its_place(void **state)
{
    struct made_up_jvm *jvm = start(state, false);

    expect(jvm, monotonic_ns(), GENERATED_LEFT, WHOLE);

    uint64_t before_ns = monotonic_ns();
    jvm->memory[JVM_UNLOADS]++;
    expect(jvm, before_ns, GENERATED_LEFT, WHOLE);
    jvm_put_method(jvm, JVM_MAIN, "Twin", "main", false);
    expect(jvm, monotonic_ns(), GENERATED_LEFT,
           "app.Main.inner:300 app.Main.outer:302 Twin.main:302 ");
}

static void an_unloaded_loader_is_not_taken_for_the_boot_loader(void **state)
{
    struct made_up_jvm *jvm = start(state, false);

    jvm_put(jvm, JVM_LOADERS + 7 * 8, 0, 8);
    expect(jvm, monotonic_ns(), GENERATED_LEFT, WHOLE);
    jvm->memory[JVM_UNLOADS]++;
    jvm_put_method(jvm, JVM_MAIN, "Twin", "main", false);
    expect(jvm, monotonic_ns(), GENERATED_LEFT, "app.Main.inner:300 app.Main.outer:302 ? ");
    expect(jvm, monotonic_ns(), GENERATED_LEFT,
           "app.Main.inner:300 app.Main.outer:302 Twin.main:302 ");
}

static void code_in_doubt_is_confirmed_by_a_call_of_its_own(void **state)
{
    struct made_up_jvm *jvm = start(state, true);
    uint64_t before_ns = monotonic_ns();

    jvm->memory[JVM_COLLECTIONS]++;
    expect(jvm, before_ns, GENERATED_LOST, "? ");
    /* A leaf at the method's entry, called from its own site. */
    memmove(&jvm->stack[1], &jvm->stack[0], 4 * sizeof(uint64_t));
    jvm->stack[0] = JVM_ENTRY + 0x20;
    jvm->registers[REGISTER_IP] = JVM_ENTRY;
    expect(jvm, before_ns, GENERATED_LOST, "? ");
    jvm_put_bytes(jvm, JVM_ENTRY + 0x1b, "\xe8\xe0\xff\xff\xff");
    expect(jvm, before_ns, GENERATED_LEFT, "app.Main.outer:0 " WHOLE);
}

static void new_code_whose_frame_does_not_fit_is_not_named(void **state)
{
    struct made_up_jvm *jvm = start(state, true);

    jvm->stack[3] = 42;
    expect(jvm, monotonic_ns(), GENERATED_LOST, "? ");
}

static void code_that_is_first_seen_after_a_collection_is_not_trusted(void **state)
{
    struct made_up_jvm *jvm = start(state, true);
    uint64_t before_ns = monotonic_ns();

    jvm->memory[JVM_COLLECTIONS]++;
    expect(jvm, before_ns, GENERATED_LOST, "? ");
    expect(jvm, monotonic_ns(), GENERATED_LEFT, WHOLE);
    before_ns = monotonic_ns();
    jvm->memory[JVM_COLLECTIONS]++;
    expect(jvm, before_ns, GENERATED_LEFT, WHOLE);
}

static void code_that_a_sweeper_has_just_replaced_is_not_trusted(void **state)
{
    struct made_up_jvm *jvm = *state = xnew(struct made_up_jvm);

    jvm_make_up(jvm, true);
    jvm->layout.version = 17;
    jvm_put_bytes(jvm, JVM_NMETHOD + 0x210, "\xff\x00\x01\x06\x01\x02\x02");
    assert_int_equal(jvm_attach(jvm), 0);
    assert_int_equal(jvm_walk(jvm, monotonic_ns()), GENERATED_LEFT);

    uint64_t before_ns = monotonic_ns();
    jvm_put(jvm, JVM_NMETHOD + 32, 2, 4);
    expect(jvm, before_ns, GENERATED_LOST, "? ");
}

static void a_jvm_that_has_ended_is_named_from_what_was_read(void **state)
{
    struct made_up_jvm *jvm = start(state, true);

    expect(jvm, monotonic_ns(), GENERATED_LEFT, WHOLE);
    jvm->has_ended = true;
    expect(jvm, monotonic_ns(), GENERATED_LEFT, WHOLE);
    expect(jvm, monotonic_ns() + NS_PER_MIN, GENERATED_LOST, "? ");
}

static void names_are_the_same_in_every_run(void **state)
{
    struct made_up_jvm *jvm = start(state, true);

    jvm_put_method(jvm, JVM_MAIN, "a/B$$Lambda$14+0x00007f2000c0", "run", true);
    jvm_put_method(jvm, JVM_OUTER, "a/Form$MH+0x00007f2000c4", "invoke", true);
    jvm_put_method(jvm, JVM_INNER, "B", "\xed\xa0\xb5\xed\xb1\xa5y", true);
    expect(jvm, monotonic_ns(), GENERATED_LEFT,
           "B.\xf0\x9d\x91\xa5y:300 a.Form$MH.invoke:302 a.B$$Lambda.run:302 ");
}

static void cycles_end_the_walk(void **state)
{
    struct made_up_jvm *jvm = start(state, true);

    jvm->stack[16] = JVM_STACK + 8 * 16;
    jvm->stack[17] = JVM_INTERPRETER + 0x80;
    expect(jvm, monotonic_ns(), GENERATED_LOST, WHOLE);
    jvm_put_nmethod(jvm, 2);
    jvm_put(jvm, JVM_NMETHOD + 0x211, 5, 1);
    expect(jvm, monotonic_ns(), GENERATED_LOST, "? ");
}

static void a_jvm_that_is_starting_is_tried_again(void **state)
{
    struct made_up_jvm *jvm = *state = xnew(struct made_up_jvm);

    jvm_make_up(jvm, true);
    jvm_put(jvm, jvm->layout.statics.thread_count, 1, 4);
    assert_int_equal(jvm_attach(jvm), -EAGAIN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_instruction_of_a_frames_life_finds_the_caller, stop),
        cmocka_unit_test_teardown(a_deoptimised_caller_keeps_its_place, stop),
        cmocka_unit_test_teardown(a_class_in_anothers_place_does_not_lend_its_name, stop),
        cmocka_unit_test_teardown(a_class_that_is_read_after_its_unloading_does_not_keep_its_place,
                                  stop),
        cmocka_unit_test_teardown(an_unloaded_loader_is_not_taken_for_the_boot_loader, stop),
        cmocka_unit_test_teardown(code_in_doubt_is_confirmed_by_a_call_of_its_own, stop),
        cmocka_unit_test_teardown(new_code_whose_frame_does_not_fit_is_not_named, stop),
        cmocka_unit_test_teardown(code_that_is_first_seen_after_a_collection_is_not_trusted, stop),
        cmocka_unit_test_teardown(code_that_a_sweeper_has_just_replaced_is_not_trusted, stop),
        cmocka_unit_test_teardown(a_jvm_that_has_ended_is_named_from_what_was_read, stop),
        cmocka_unit_test_teardown(names_are_the_same_in_every_run, stop),
        cmocka_unit_test_teardown(cycles_end_the_walk, stop),
        cmocka_unit_test_teardown(a_jvm_that_is_starting_is_tried_again, stop),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
