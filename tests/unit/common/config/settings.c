#include "config/settings.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "messages.h"

#include <linux/perf_event.h>

/* LINE is "key=value key=value". */
static int set(const char *line, struct settings *ret)
{
    _cleanup_free_ char *copy = xstrdup(line);
    struct flag_group group = settings_flags(ret);

    settings_init(ret);
    for (char *rest = copy; rest;) {
        char *value = strsep(&rest, " ");
        const struct flag *flag = flag_find(group.flags, strsep(&value, "="));
        int r;

        assert_non_null(flag);
        r = flag_group_set(&group, flag, value);
        if (r < 0)
            return r;
    }
    return settings_check(ret);
}

static int from_json(const char *text, struct settings *ret)
{
    _cleanup_json_ json_object *object = json_tokener_parse(text);

    return settings_from_json(object, ret);
}

static void the_defaults_are_the_documented_ones(void **state)
{
    _cleanup_json_ json_object *object = NULL;
    struct settings settings;

    (void)state;
    settings_init(&settings);
    object = settings_to_json(&settings);
    assert_string_equal(
        json_format(object),
        "{\"level\":3,\"frequency\":99,\"event\":\"cpu-clock\",\"stacks\":\"unwind\","
        "\"stack_size\":32768,\"idle\":false,\"waits\":true,\"runtimes\":true,"
        "\"flush_interval_us\":10000000,"
        "\"rotate_interval_us\":300000000,\"rotate_size\":67108864,"
        "\"keep_time_us\":604800000000,\"archive_after\":\"auto\"}");
    assert_true(settings_keep_size(&settings) >= 2 * GiB);
}

static void values_are_brought_to_one_form(void **state)
{
    struct settings got;

    (void)state;
    assert_int_equal(set("call-graph=dwarf,1001 ring-size=100K event=CS period=5 unit=a@b", &got),
                     0);
    assert_int_equal(got.stacks, STACKS_UNWIND);
    assert_int_equal(got.stack_size, 1008);
    assert_int_equal(got.ring_size, 128 * KiB);
    assert_int_equal(got.event->config, PERF_COUNT_SW_CONTEXT_SWITCHES);
    assert_int_equal(got.frequency, 0);
    assert_string_equal(got.unit, "a@b.service");

    assert_int_equal(set("cgroup=/sys/fs/cgroup//a/./b/ duration=1h duration=none", &got), 0);
    assert_string_equal(got.cgroup, "/a/b");
    assert_int_equal(got.duration_ns, 0);

    assert_int_equal(set("cgroup=/sys/fs//cgroup/a", &got), 0);
    assert_string_equal(got.cgroup, "/a");
    assert_int_equal(set("cgroup=/sys/fs/cgroup/sys/fs/cgroup/a", &got), -EUSAGE);
}

static void bad_values_are_refused_with_the_remedy(void **state)
{
    static const char *const cases[][2] = {
        {"level=23", "0 to 22"},
        {"level=-1", "0 to 22"},
        {"frequency=0", "from 1"},
        {"pid=", "empty"},
        {"event=cycels", "did you mean cycles?"},
        {"event=cycles,cs", "one session for each"},
        {"stacks=lbr", "unwind, fp or none"},
        {"call-graph=fp,4096", "only dwarf"},
        {"stack-size=64K", "65528"},
        {"cgroup=a/../../etc", "'..'"},
        {"cgroup=a\nb", "not plain text"},
        {"unit=../x", "not the name of a unit"},
        {"flush-interval=0", "10ms"},
        {"frequency=99.5Hz", "whole number"},
        {"frequency=99MHz", "99Hz"},
        {"keep-time=7", "7s or 7d"},
        {"keep-time=0", "nothing or everything"},
        {"keep-time=6M", "6min or 6months"},
        {"keep-time=1Y6M", "1Y6min or 1Y6months"},
        {"keep-time=1.000h", "1000h or 1.0000h"},
        {"keep-size=5000", "5000B, 5000M"},
        {"keep-size=2.048M", "2048M or 2.0480M"},
        {"frequency=9 period=99999", "keep one"},
        {"period=99999 frequency=9", "keep one"},
        {"period=10", "10000 or more"},
        {"pid=1 unit=a", "only one of"},
        {"ring-size=16K", "give 64K or more"},
        {"ring-size=1M flush-size=600K", "give 512K or less"},
    };
    struct settings got;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(set(cases[i][0], &got), cases[i][1]);
}

static void every_setting_survives_json_and_shows_in_a_difference(void **state)
{
    static const char *const cases[][2] = {
        {"level=0", "level 3 -> 0"},
        {"frequency=7", "frequency 99 -> 7"},
        {"period=20000", "frequency 99 -> (unset), period (unset) -> 20000"},
        {"event=faults", "event cpu-clock -> page-faults"},
        {"stacks=none", "stacks unwind -> none"},
        {"stack-size=65528", "stack-size 32K -> 65528"},
        {"cpus=3,0,2", "cpus all -> 0,2-3"},
        {"cgroup=a", "cgroup (unset) -> /a"},
        {"unit=a.slice", "unit (unset) -> a.slice"},
        {"pid=1", "pid (unset) -> 1"},
        {"idle=on", "idle no -> yes"},
        {"duration=1500ms", "duration none -> 1500ms"},
        {"duration=1000001ns", "duration none -> 1ms"},
        {"ring-size=1M", "ring-size auto -> 1M"},
        {"flush-size=1", "flush-size auto -> 1"},
        {"flush-interval=1s", "flush-interval 10s -> 1s"},
        {"rotate-interval=1h", "rotate-interval 5m -> 1h"},
        {"rotate-size=5G", "rotate-size 64M -> 5G"},
        {"keep-time=365d", "keep-time 7d -> 365d"},
        {"keep-size=1T", "keep-size auto -> 1T"},
        {"keep-size=5000B", "keep-size auto -> 5000B"},
        {"keep-size=500Mi", "keep-size auto -> 500M"},
        {"keep-size=1073741824", "keep-size auto -> 1G"},
        {"keep-size=0.125G", "keep-size auto -> 128M"},
        {"keep-time=6months", "keep-time 7d -> 180d"},
        {"keep-time=6MIN", "keep-time 7d -> 6m"},
        {"keep-time=1H30M", "keep-time 7d -> 90m"},
        {"archive-after=90min", "archive-after auto -> 90m"},
        {"archive-after=Never", "archive-after auto -> never"},
        {"archive-after=no", "archive-after auto -> never"},
        {"archive-after=0", "archive-after auto -> 0"},
        {"keep-time=1y", "keep-time 7d -> 365d"},
        {"frequency=49Hz", "frequency 99 -> 49"},
        {"frequency=1.5kHz", "frequency 99 -> 1500"},
    };
    struct settings defaults, sent, received;

    (void)state;
    settings_init(&defaults);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        _cleanup_json_ json_object *object = NULL;
        _cleanup_free_ char *difference = NULL;

        assert_int_equal(set(cases[i][0], &sent), 0);
        object = settings_to_json(&sent);
        assert_int_equal(from_json(json_format(object), &received), 0);
        assert_true(settings_equal(&sent, &received));
        difference = settings_difference(&defaults, &received);
        assert_string_equal(difference, cases[i][1]);
    }
}

static void json_is_not_coerced(void **state)
{
    static const char *const cases[][2] = {
        {"{\"level\":true}", "level: the value must be of type int"},
        {"{\"level\":3.5}", "type int"},
        {"{\"level\":\"3x\"}", "'3x'"},
        {"{\"level\":99999999999999999999}", "0 to 22"},
        {"{\"duration\":5}", "must be text"},
        {"{\"duration_us\":-5}", "duration_us"},
        {"{\"cgroup\":\"a\\u0000b\"}", "NUL"},
        {"{\"levle\":3}", "did you mean level?"},
        {"{\"keep-time\":\"7\"}", "7s or 7d"},
        {"{\"keep_size\":\"5000\"}", "5000B, 5000M"},
        {"[]", "object"},
    };
    struct settings got;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(from_json(cases[i][0], &got), cases[i][1]);
    assert_int_equal(from_json("{\"keep-time\":\"2h\",\"pid\":null}", &got), 0);
    assert_int_equal(got.keep_time_ns, 2 * NS_PER_HOUR);
    /* As a session's state is saved: there a number has one meaning. */
    assert_int_equal(from_json("{\"keep_time_us\":7000000,\"keep_size\":5000}", &got), 0);
    assert_int_equal(got.keep_time_ns, 7 * NS_PER_SEC);
    assert_int_equal(got.keep_size, 5000);
}

static void a_session_name_is_safe_as_a_folder(void **state)
{
    static const char *const bad[] = {
        "",   ".",   "..",   "../x",     "a/b",
        "-a", "a b", "a\nb", "\xc3\xa9", "a23456789012345678901234567890123"};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_refused(session_name_check(bad[i]), "not a valid session name");
    assert_int_equal(session_name_check("Web_1.2-a"), 0);
    assert_int_equal(session_name_check("a2345678901234567890123456789012"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_are_the_documented_ones),
        cmocka_unit_test(values_are_brought_to_one_form),
        cmocka_unit_test(bad_values_are_refused_with_the_remedy),
        cmocka_unit_test(every_setting_survives_json_and_shows_in_a_difference),
        cmocka_unit_test(json_is_not_coerced),
        cmocka_unit_test(a_session_name_is_safe_as_a_folder),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
