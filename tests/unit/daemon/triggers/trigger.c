#include "base/text.h"
#include "triggers/incident.h"
#include "triggers/rule.h"

#include "check.h"

/* Each digit is a step's use in tenths. The result has a '!' for each step that fires. */
static void expect_firing(const char *use, const char *expected)
{
    const struct trigger_rule rule = {.above = 0.5, .for_ns = 5 * NS_PER_SEC};
    struct gauge_reading reading = {0};
    struct watch watch = {0};
    char fired[64] = "";

    assert_false(watch_update(&watch, &rule, reading, 1));
    for (size_t i = 0; use[i]; i++) {
        bool is_due;

        reading.whole += 10;
        reading.part = use[i] == '<' ? 0 : reading.part + (uint64_t)(use[i] - '0');
        /* Each reading comes a little early. */
        is_due = watch_update(&watch, &rule, reading, (i + 1) * (watch_step_ns(&rule) - 1000));
        watch.is_answered |= is_due;
        fired[i] = is_due ? '!' : '.';
    }
    assert_string_equal(fired, expected);
}

static void only_an_unbroken_stretch_fires_and_only_once(__attribute__((unused)) void **state)
{
    expect_firing("5555555555", "..........");
    expect_firing("9999199990", "..........");
    expect_firing("0066666666666", "......!......");
    expect_firing("999999099999", "....!......!");
    /* Counters that fall, as when a CPU goes offline, neither fire nor break the stretch. */
    expect_firing("1111<11111", "..........");
    expect_firing("999<99", ".....!");
}

static void the_kernels_files_are_understood(__attribute__((unused)) void **state)
{
    struct gauge_reading reading;

    assert_true(gauge_parse(TRIGGER_CPU_USE, "cpu  1 2 4 8 16 32 64 128 256 512\n", 0, &reading));
    assert_int_equal(reading.part, 1 + 2 + 4 + 32 + 64);
    assert_int_equal(reading.whole, 255);
    assert_true(gauge_parse(TRIGGER_IO_PRESSURE,
                            "some avg10=0.50 avg60=0.00 avg300=0.00 total=123\nfull total=4\n",
                            NS_PER_SEC, &reading));
    assert_int_equal(reading.part, 123);
    assert_int_equal(reading.whole, 1000000);
    assert_false(gauge_parse(TRIGGER_CPU_USE, "cpu  1 2 3\ncpu0", 0, &reading));
    assert_false(gauge_parse(TRIGGER_MEMORY_PRESSURE, "", 0, &reading));
}

static void a_stored_incident_cannot_name_another_folder(__attribute__((unused)) void **state)
{
    struct trigger_rule rule = trigger_rule_for_session("web");
    struct incident incident = incident_make(&rule, "why"), copy;
    _cleanup_json_ json_object *object = incident_to_json(&incident);
    _cleanup_json_ json_object *again = NULL;
    _cleanup_free_ char *path = incident_path(&incident, "/store", 1);

    assert_true(incident_from_json(object, &copy));
    again = incident_to_json(&copy);
    assert_string_equal(json_format(again), json_format(object));
    assert_true(incident_name_is_ours(text_after_prefix(path, "/store/incidents/")));
    json_set_text(object, "name", "20260301T031200Z-/../../x");
    assert_false(incident_from_json(object, &copy));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_an_unbroken_stretch_fires_and_only_once),
        cmocka_unit_test(the_kernels_files_are_understood),
        cmocka_unit_test(a_stored_incident_cannot_name_another_folder),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
