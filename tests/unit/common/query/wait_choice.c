#include "query/wait_choice.h"

#include "base/alloc.h"
#include "base/error.h"

#include "check.h"

static void check_words(struct wait_choice choice, const char *kinds, const char *expected)
{
    _cleanup_free_ char *words = NULL;

    if (kinds)
        assert_int_equal(wait_choice_add_kinds(&choice, kinds), 0);
    words = wait_choice_describe(&choice);
    assert_string_equal(words, expected);
}

static void test_a_choice_is_described_as_it_is_typed(void **state)
{
    (void)state;
    check_words((struct wait_choice){0}, NULL, "");
    check_words((struct wait_choice){.time = TIME_WAITS}, NULL, "--waits");
    check_words((struct wait_choice){.time = TIME_WALL}, NULL, "--wall");
    check_words((struct wait_choice){0}, "Lock,disk", "--wait-kind disk,lock");
    check_words((struct wait_choice){.time = TIME_WALL}, "all,lock", "--wall --wait-kind all");
}

static void test_an_unknown_kind_is_refused(void **state)
{
    struct wait_choice choice = {0};

    (void)state;
    assert_int_equal(wait_choice_add_kinds(&choice, "locks"), -EUSAGE);
    assert_string_equal(error_text(-EUSAGE), "unknown kind of wait 'locks'; did you mean 'lock'?");
    assert_int_equal(wait_choice_add_kinds(&choice, "lock,"), -EUSAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_choice_is_described_as_it_is_typed),
        cmocka_unit_test(test_an_unknown_kind_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
