#include "capture.h"

#include "base/text.h"
#include "views/table.h"

#include "check.h"

static void assert_table(const char *const *names, size_t width, const char *expected)
{
    _cleanup_(capture_done) struct capture capture = {0};
    _cleanup_(table_done) struct table table = {0};

    table_add_column(&table, "N", COLUMN_NUMBER, 0);
    table_add_column(&table, "NAME", COLUMN_NAME, 0);
    table_add_column(&table, "EXTRA", COLUMN_TEXT, 1);
    for (size_t i = 0; names[i]; i++) {
        table_add_cell(&table, STYLE_PLAIN, i ? "7" : "123");
        table_add_cell(&table, STYLE_KERNEL, names[i]);
        table_add_cell(&table, STYLE_PLAIN, i ? "" : "x");
    }
    table_print(&table, capture_begin(&capture, width));
    assert_string_equal(capture_text(&capture), expected);
}

static void aligns_by_columns_not_bytes(void **state)
{
    (void)state;
    assert_table((const char *[]){"日本語", "abcdefgh", NULL}, 0,
                 "  N  NAME      EXTRA\n"
                 "123  日本語    x\n"
                 "  7  abcdefgh\n");
}

static void keeps_control_characters_off_the_terminal(void **state)
{
    (void)state;
    assert_table((const char *[]){"a\033[2J\xff", NULL}, 0,
                 "  N  NAME          EXTRA\n"
                 "123  a\\x1b[2J\\xff  x\n");
}

static void drops_columns_before_it_ruins_names(void **state)
{
    (void)state;
    assert_table((const char *[]){"namespace::inner::Class::method", NULL}, 26,
                 "  N  NAME\n"
                 "123  namespace::i...method\n");
}

static void shortened_names_stay_distinct(void **state)
{
    _cleanup_(capture_done) struct capture capture = {0};
    _cleanup_(table_done) struct table table = {0};
    char first[64], second[64];

    (void)state;
    table_add_column(&table, "NAME", COLUMN_NAME, 0);
    for (int i = 0; i < 2; i++) {
        _cleanup_free_ char *name = xasprintf("f<%020000d%020000d>", i, 0);

        table_add_cell(&table, STYLE_PLAIN, name);
    }
    table_print(&table, capture_begin(&capture, 40));
    assert_int_equal(sscanf(capture_text(&capture), "NAME %63s %63s", first, second), 2);
    assert_int_equal(strlen(first), 40);
    assert_string_not_equal(first, second);
}

static void shortening_never_splits_a_character(void **state)
{
    const char *text = "é日a本éé語😀z日本e\u0301語";

    (void)state;
    for (size_t width = 0; width <= terminal_text_width(text); width++) {
        _cleanup_free_ char *shortened = terminal_shorten(text, width);
        _cleanup_free_ char *printable = text_printable(shortened);

        assert_string_equal(printable, shortened);
        assert_in_range(terminal_text_width(shortened), width - MIN(width, 1), width);
    }
}

static void bars_suit_the_character_set(void **state)
{
    _cleanup_free_ char *fine = terminal_bar(&(struct terminal){.unicode = true}, 0.625, 4);
    _cleanup_free_ char *plain = terminal_bar(&(struct terminal){0}, 7.0, 4);

    (void)state;
    assert_string_equal(fine, "██▌");
    assert_string_equal(plain, "####");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(aligns_by_columns_not_bytes),
        cmocka_unit_test(keeps_control_characters_off_the_terminal),
        cmocka_unit_test(drops_columns_before_it_ruins_names),
        cmocka_unit_test(shortened_names_stay_distinct),
        cmocka_unit_test(shortening_never_splits_a_character),
        cmocka_unit_test(bars_suit_the_character_set),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
