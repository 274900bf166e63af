#include "query/filter.h"

#include "base/error.h"

#include "check.h"

#define CONTAINER_ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define IN_CONTAINER "/system.slice/docker-" CONTAINER_ID ".scope"

static void test_groups(void **state)
{
    static const struct {
        enum filter_kind kind;
        bool allowed;
        const char *typed, *path, *pod;
    } cases[] = {
        {FILTER_UNIT, true, "redis", "/system.slice/redis.service/child", ""},
        {FILTER_UNIT, false, "redis", "/system.slice/redis2.service", ""},
        {FILTER_UNIT, true, "php8.2-fpm", "/system.slice/php8.2-fpm.service", ""},
        {FILTER_UNIT, true, "docker-*", IN_CONTAINER, ""},
        {FILTER_UNIT, true, "system.slice", IN_CONTAINER, ""},
        {FILTER_CGROUP, true, "a//b/", "/a/b", ""},
        {FILTER_CGROUP, true, "/sys/fs/cgroup/a", "/a/b", ""},
        {FILTER_CGROUP, false, "/a/b", "/a/bc", ""},
        {FILTER_CGROUP, true, "/a/web-*", "/a/web-1/b", ""},
        {FILTER_CGROUP, false, "/*/b", "/a/x/b", ""},
        {FILTER_CGROUP, true, "/a[1]", "/a[1]/b", ""},
        {FILTER_CGROUP, true, "/", "/a", ""},
        {FILTER_CGROUP, false, "/", "", ""},
        {FILTER_CONTAINER, true, "0123456789AB", IN_CONTAINER, ""},
        {FILTER_CONTAINER, true, "containerd://" CONTAINER_ID, IN_CONTAINER, ""},
        {FILTER_CONTAINER, false, "123", IN_CONTAINER, ""},
        {FILTER_CONTAINER, true, "Web1", "/lxc.payload.Web1/init.scope", ""},
        {FILTER_POD, true, "shop/web-*", "/x", "shop/web-1"},
        {FILTER_POD, true, "*/web-1", "/x", "shop/web-1"},
        {FILTER_POD, false, "shop/*", "/x", "shop2/web-1"},
        {FILTER_POD, false, "*/*", "/x", ""},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        _cleanup_(filter_done) struct filter filter = {0};

        assert_int_equal(filter_add(&filter, cases[i].kind, cases[i].typed), 0);
        if (filter_allows_cgroup(&filter, cases[i].path, cases[i].pod) != cases[i].allowed)
            fail_msg("'%s' against '%s'", cases[i].typed, cases[i].path);
    }
}

static void test_names_are_globs_that_also_match_themselves(void **state)
{
    static const struct {
        bool allowed;
        const char *typed, *name;
    } cases[] = {
        {true, "php*", "php-fpm8.2"},
        {false, "php*", "xphp"},
        {true, "kworker*", "kworker/u8:1"},
        {true, "worker-?", "worker-1"},
        {true, "[nr][ge][id][ni][xs]", "redis"},
        {true, "systemd-journald*", "systemd-journal"},
        {true, "job[1]", "job[1]"},
        {true, "[celeryd: main@host]", "[celeryd: main@"},
        {true, "a\\b*", "a\\bc"},
        {false, "php", "php-fpm"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        _cleanup_(filter_done) struct filter filter = {0};

        assert_int_equal(filter_add(&filter, FILTER_COMM, cases[i].typed), 0);
        if (filter_allows_task(&filter, 1, 1, cases[i].name) != cases[i].allowed)
            fail_msg("'%s' against '%s'", cases[i].typed, cases[i].name);
    }
}

static void test_repeats_add_up_and_kinds_narrow(void **state)
{
    _cleanup_(filter_done) struct filter filter = {0};
    _cleanup_free_ char *text = NULL;

    (void)state;
    assert_true(filter_is_empty(&filter));
    assert_int_equal(filter_add(&filter, FILTER_PID, "1,2"), 0);
    assert_int_equal(filter_add(&filter, FILTER_PID, "3"), 0);
    assert_int_equal(filter_add(&filter, FILTER_COMM, "systemd-journald"), 0);
    assert_int_equal(filter_add(&filter, FILTER_CPUS, "0"), 0);
    assert_int_equal(filter_add(&filter, FILTER_CPUS, "2-3"), 0);
    assert_true(filter_allows_task(&filter, 2, 9, "systemd-journal"));
    assert_true(filter_allows_task(&filter, 3, 3, "systemd-journal"));
    assert_false(filter_allows_task(&filter, 4, 3, "systemd-journal"));
    assert_false(filter_allows_task(&filter, 3, 3, "systemd"));
    assert_true(filter_allows_cpu(&filter, 0) && filter_allows_cpu(&filter, 3));
    assert_false(filter_allows_cpu(&filter, 1) || filter_allows_cpu(&filter, UINT32_MAX));
    text = filter_describe(&filter);
    assert_string_equal(text, "--pid 1 --pid 2 --pid 3 --comm systemd-journal --cpus 0,2-3");
}

static void test_bad_values(void **state)
{
    static const struct {
        enum filter_kind kind;
        const char *typed;
    } cases[] = {
        {FILTER_PID, "-1"},  {FILTER_PID, "1,"},    {FILTER_TID, "4294967296"},
        {FILTER_COMM, ""},   {FILTER_CPUS, "3-1"},  {FILTER_CONTAINER, "a/b"},
        {FILTER_POD, "web"}, {FILTER_POD, "a/b/c"}, {FILTER_POD, "shop/"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        _cleanup_(filter_done) struct filter filter = {0};

        assert_int_equal(filter_add(&filter, cases[i].kind, cases[i].typed), -EUSAGE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_groups),
        cmocka_unit_test(test_names_are_globs_that_also_match_themselves),
        cmocka_unit_test(test_repeats_add_up_and_kinds_narrow),
        cmocka_unit_test(test_bad_values),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
