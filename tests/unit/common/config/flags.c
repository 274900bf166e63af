#include "config/flags.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "messages.h"

struct parsed {
    bool verbose, idle;
    const char *output, *since;
    uint64_t limit, span_ns;
    struct arguments arguments;
    char line[128], *argv[16];
};

static int set_plain_switch(void *field, const char *value)
{
    (void)value;
    return flag_switch(field, NULL);
}

static const struct flag flags[] = {
    {"verbose", 'v', NULL, "", flag_switch, offsetof(struct parsed, verbose)},
    {"all", 0, NULL, "", set_plain_switch, offsetof(struct parsed, verbose)},
    {"idle", 0, FLAG_YES_OR_NO, "", flag_switch, offsetof(struct parsed, idle)},
    {"output", 'o', "FILE", "", flag_text, offsetof(struct parsed, output)},
    {"since", 'S', "TIME", "", flag_text, offsetof(struct parsed, since)},
    {"limit", 0, "N", "", flag_count, offsetof(struct parsed, limit)},
    {"time-span", 0, "TIME", "", flag_duration, offsetof(struct parsed, span_ns)},
    {0},
};

static int parse(const char *line, struct parsed *ret)
{
    static const struct usage usage = {"tool", "verb", .max_arguments = 2};
    const struct flag_group groups[] = {{.flags = flags, .target = ret}, {0}};
    int argc = 1;

    *ret = (struct parsed){.argv = {"tool"}};
    strncpy(ret->line, line, sizeof(ret->line) - 1);
    for (char *rest = ret->line; rest;)
        ret->argv[argc++] = strsep(&rest, " ");
    return flags_parse(&usage, groups, argc, ret->argv, &ret->arguments);
}

static void flags_and_arguments_mix(void **state)
{
    struct parsed got;

    (void)state;
    assert_int_equal(parse("a -vo- --since -10m --limit=7 b --time-span 90s", &got), FLAGS_PARSED);
    assert_true(got.verbose);
    assert_string_equal(got.output, "-");
    assert_string_equal(got.since, "-10m");
    assert_int_equal(got.limit, 7);
    assert_int_equal(got.span_ns, 90 * NS_PER_SEC);
    assert_int_equal(got.arguments.count, 2);
    assert_string_equal(got.arguments.items[0], "a");
    assert_string_equal(got.arguments.items[1], "b");
}

static void two_dashes_end_the_flags(void **state)
{
    struct parsed got;

    (void)state;
    assert_int_equal(parse("a -- --verbose", &got), FLAGS_PARSED);
    assert_false(got.verbose);
    assert_int_equal(got.arguments.count, 2);
    assert_string_equal(got.arguments.items[1], "--verbose");
}

static void a_yes_or_no_is_never_taken_for_an_argument(void **state)
{
    static const struct {
        const char *line;
        bool idle;
        size_t arguments;
    } cases[] = {{"--idle", true, 0},       {"--idle no", false, 0}, {"--idle=no", false, 0},
                 {"--idle yes a", true, 1}, {"--idle a", true, 1},   {"--idle -v", true, 0}};
    struct parsed got;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_int_equal(parse(cases[i].line, &got), FLAGS_PARSED);
        assert_int_equal(got.idle, cases[i].idle);
        assert_int_equal(got.arguments.count, cases[i].arguments);
    }
}

static void mistakes_are_named(void **state)
{
    static const char *const cases[][2] = {
        {"--outptu x", "did you mean --output?"},
        {"--verb", "did you mean --verbose?"},
        {"--time_span 1s", "did you mean --time-span?"},
        {"--zzzzzz", "see 'tool verb --help'"},
        {"-vx", "unknown flag -x"},
        {"--output", "--output needs a value"},
        {"-o", "--output needs a value"},
        {"--output=", "--output: the value is empty"},
        {"--limit 0", "--limit: '0' is not a whole number"},
        {"--time-span 0s", "--time-span: '0s'"},
        {"--all=no", "--all takes no value"},
        {"--help=me", "cannot understand '--help=me'"},
        {"a b c", "unexpected argument 'c'"},
    };
    struct parsed got;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(parse(cases[i][0], &got), cases[i][1]);
}

static void a_flag_beats_the_environment_and_that_the_default(void **state)
{
    (void)state;
    setenv("PERFCOMP_SOCKET", "/environment", 1);
    assert_string_equal(flags_socket("/flag"), "/flag");
    assert_string_equal(flags_socket(NULL), "/environment");
    setenv("PERFCOMP_SOCKET", "", 1);
    assert_string_equal(flags_socket(NULL), DEFAULT_SOCKET);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_and_arguments_mix),
        cmocka_unit_test(two_dashes_end_the_flags),
        cmocka_unit_test(a_yes_or_no_is_never_taken_for_an_argument),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(a_flag_beats_the_environment_and_that_the_default),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
