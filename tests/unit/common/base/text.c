#include "base/text.h"

#include "base/alloc.h"
#include "base/build_id.h"
#include "base/clock.h"
#include "base/cpuset.h"
#include "base/error.h"
#include "base/json.h"
#include "base/units.h"

#include "check.h"

struct quantity {
    const char *text;
    uint64_t value;
};

static void sizes_are_read_as_people_type_them(void **state)
{
    static const struct quantity good[] = {
        {"512K", 512 * KiB},  {"64M", 64 * MiB}, {"64MB", 64 * MiB}, {"1.5GiB", 1536 * MiB},
        {"2 g", 2 * GiB},     {"4096", 4096},    {".5k", 512},       {"0", 0},
        {"500Mi", 500 * MiB}, {"2Gi", 2 * GiB},
    };
    static const char *const bad[] = {"", "M", "-1", "1,5G", "5X", "1M2", "9999999T", "1e3"};
    uint64_t value;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_int_equal(parse_size(good[i].text, &value), 0);
        assert_int_equal(value, good[i].value);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(parse_size(bad[i], &value), -EUSAGE);
}

static void durations_are_read_as_people_type_them(void **state)
{
    static const struct quantity good[] = {
        {"500ms", 500 * NS_PER_MS}, {"90s", 90 * NS_PER_SEC},   {"5m", 5 * NS_PER_MIN},
        {"5min", 5 * NS_PER_MIN},   {"1h30m", 90 * NS_PER_MIN}, {"1h 30 min", 90 * NS_PER_MIN},
        {"7d", 7 * NS_PER_DAY},     {"0.1s", 100 * NS_PER_MS},  {"10", 10 * NS_PER_SEC},
    };
    static const char *const bad[] = {"", "s", "-5m", "1h30", "5 parsecs", "999999d", "5 5"};
    uint64_t value;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_int_equal(parse_duration(good[i].text, &value), 0);
        assert_int_equal(value, good[i].value);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(parse_duration(bad[i], &value), -EUSAGE);
}

static void exact_forms_read_back_the_same(void **state)
{
    uint64_t seed = 1, value;

    (void)state;
    for (unsigned i = 0; i < 2000; i++) {
        uint64_t size = draw(&seed, 5000) << draw(&seed, 45);
        uint64_t ns = draw(&seed, 5000) * (i % 2 ? NS_PER_MIN : 1 + draw(&seed, 1000));

        assert_int_equal(parse_size(format_size_exact(size).text, &value), 0);
        assert_int_equal(value, size);
        assert_int_equal(parse_duration(format_duration_exact(ns).text, &value), 0);
        assert_int_equal(value, ns);
    }
}

static void rounded_forms_are_short(void **state)
{
    (void)state;
    assert_string_equal(format_size(1536 * KiB).text, "1.5 MiB");
    assert_string_equal(format_size(12).text, "12 B");
    assert_string_equal(format_duration(0).text, "0s");
    assert_string_equal(format_duration(125 * NS_PER_MIN).text, "2h 5m");
    assert_string_equal(format_duration(NS_PER_SEC - 1).text, "1s");
    assert_string_equal(format_count(1234567).text, "1,234,567");
}

static void outside_text_cannot_steer_a_terminal(void **state)
{
    static const char *const cases[][2] = {
        {"caf\xc3\xa9 \xf0\x9f\x94\xa5", "caf\xc3\xa9 \xf0\x9f\x94\xa5"},
        {"a\n\x1b[2J", "a\\x0a\\x1b[2J"},
        {"\xc2\x9b", "\\xc2\\x9b"},          /* the 8-bit form of an escape */
        {"\xc0\xaf", "\\xc0\\xaf"},          /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"}, /* a surrogate */
        {"cut \xe2\x82", "cut \\xe2\\x82"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        _cleanup_free_ char *printable = text_printable(cases[i][0]);

        assert_string_equal(printable, cases[i][1]);
    }
}

static const char *nearest_command(const char *typed)
{
    static const char *const words[] = {"start", "stop", "status", "snapshot"};
    struct suggestion suggestion = {.typed = typed};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        suggestion_offer(&suggestion, words[i]);
    return suggestion.nearest;
}

static void only_near_words_are_suggested(void **state)
{
    (void)state;
    assert_string_equal(nearest_command("strat"), "start");
    assert_string_equal(nearest_command("snap"), "snapshot");
    assert_string_equal(nearest_command("STOP"), "stop");
    assert_null(nearest_command("xyzzy"));
}

static void cpu_lists_keep_their_holes(void **state)
{
    static const char *const bad[] = {"", "3-1", "0,", "a", "4096", "1--2"};
    _cleanup_free_ char *text = NULL;
    struct cpuset set = {{0}};

    (void)state;
    assert_int_equal(cpuset_parse("0, 2-3,63-65,4095\n", &set), 0);
    text = cpuset_format(&set);
    assert_string_equal(text, "0,2-3,63-65,4095");
    assert_int_equal(cpuset_count(&set), 7);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(cpuset_parse(bad[i], &set), -EUSAGE);
}

static void json_may_hold_any_language(void **state)
{
    const char *good = "{\"é\":\"名\"}", *bad[] = {"{\"é\":1,}", "{\"a\":\"\xc3\"}", "{é:1}"};
    _cleanup_json_ json_object *object = NULL;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(json_parse_object(bad[i], strlen(bad[i]), 4, &object), -EBADMSG);
    assert_int_equal(json_parse_object(good, strlen(good), 4, &object), 0);
    assert_string_equal(json_get_text(object, "é"), "名");
}

static void json_is_strict_coming_in_and_valid_going_out(void **state)
{
    static const char *const bad[] = {"[]", "{} x", "{\"a\":1,}", "{\"a\":", "{\"a\":[[[[1]]]]}"};
    static const char good[] = "{\"n\":\"12\",\"z\":\"a\\u0000b\"}";
    _cleanup_json_ json_object *object = NULL;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(json_parse_object(bad[i], strlen(bad[i]), 4, &object), -EBADMSG);
    assert_int_equal(json_parse_object(good, strlen(good), 4, &object), 0);
    assert_int_equal(json_get_int(object, "n"), 0);
    assert_null(json_get_text(object, "z"));
    json_set_text(object, "n", "\xff");
    json_set_double(object, "z", __builtin_nan(""));
    assert_string_equal(json_format(object), "{\"n\":\"\\\\xff\",\"z\":0}");
}

static void a_build_id_is_found_among_notes(void **state)
{
    static const char notes[] = "\4\0\0\0\1\0\0\0\3\0\0\0Xen\0x\0\0\0"
                                "\4\0\0\0\2\0\0\0\3\0\0\0GNU\0\xab\1";
    struct build_id id, parsed;

    (void)state;
    assert_false(build_id_from_notes(notes, sizeof(notes) - 2, &id));
    assert_true(build_id_from_notes(notes, sizeof(notes) - 1, &id));
    assert_string_equal(build_id_hex(&id).text, "ab01");
    assert_true(build_id_from_hex("AB01", &parsed));
    assert_true(build_id_equal(&id, &parsed));
    assert_false(build_id_from_hex("ab0", &parsed));
}

static void an_error_gathers_context_and_is_not_lent_to_another(void **state)
{
    (void)state;
    error_record(-ENOSPC, "the disk is full");
    assert_int_equal(fail_context(-ENOSPC, "cannot write %s", "x"), -ENOSPC);
    assert_string_equal(error_text(-ENOSPC), "cannot write x: the disk is full");
    assert_string_equal(error_text(-ENOENT), strerror(ENOENT));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(durations_are_read_as_people_type_them),
        cmocka_unit_test(exact_forms_read_back_the_same),
        cmocka_unit_test(rounded_forms_are_short),
        cmocka_unit_test(outside_text_cannot_steer_a_terminal),
        cmocka_unit_test(only_near_words_are_suggested),
        cmocka_unit_test(cpu_lists_keep_their_holes),
        cmocka_unit_test(json_may_hold_any_language),
        cmocka_unit_test(json_is_strict_coming_in_and_valid_going_out),
        cmocka_unit_test(a_build_id_is_found_among_notes),
        cmocka_unit_test(an_error_gathers_context_and_is_not_lent_to_another),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
