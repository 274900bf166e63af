#include "base/cursor.h"
#include "base/intern.h"
#include "base/labels.h"
#include "base/log_limit.h"
#include "base/map.h"
#include "base/radix_sort.h"
#include "base/string_list.h"
#include "base/text.h"

#include "check.h"

#define KEYS 3000

static void a_map_agrees_with_an_array_while_it_grows_and_shrinks(void **state)
{
    static char values[KEYS];
    static bool present[KEYS];
    _cleanup_(map_done) struct map map = {0};
    uint64_t seed = 1;
    size_t count = 0, listed = 0;

    (void)state;
    for (unsigned step = 0; step < 200000; step++) {
        uint64_t key = draw(&seed, KEYS);
        bool add = draw(&seed, 100) < (step / 25000 % 2 ? 1 : 80);
        void *old = add ? map_put(&map, key << 32, &values[key]) : map_remove(&map, key << 32);

        assert_ptr_equal(old, present[key] ? &values[key] : NULL);
        count = count + add - present[key];
        present[key] = add;
        assert_int_equal(map.count, count);
    }
    map_for_each (slot, &map)
        listed += present[slot->key >> 32];
    assert_int_equal(listed, count);
    assert_true(map.capacity < KEYS);
}

struct numbered {
    uint64_t key;
    size_t number;
};

static int compare_numbered(const void *left, const void *right)
{
    const struct numbered *a = left, *b = right;

    return a->key != b->key ? COMPARE(a->key, b->key) : COMPARE(a->number, b->number);
}

static void a_radix_sort_orders_all_items_and_keeps_equal_ones_in_place(void **state)
{
    static const uint64_t masks[] = {0, 3, 0xfff0, 0xf000000000000001, UINT64_MAX};

    (void)state;
    for (size_t round = 0; round < 60; round++) {
        _cleanup_(array_done) ARRAY(struct numbered) ours = {0};
        _cleanup_(array_done) ARRAY(struct numbered) expected = {0};

        for (size_t i = 0; i < round * round; i++) {
            array_push(&ours, (struct numbered){hash_pair(round, i) & masks[round % 5], i});
            array_push(&expected, *array_last(&ours));
        }
        array_sort_by(&ours, key);
        array_sort(&expected, compare_numbered);
        array_push(&ours, (struct numbered){0});
        assert_memory_equal(ours.items, expected.items, expected.count * sizeof(*ours.items));
    }
}

static void interned_bytes_keep_their_number_and_place(void **state)
{
    _cleanup_(intern_done) struct intern intern = {0};
    const char *first;
    char text[32];

    (void)state;
    assert_int_equal(intern_find(&intern, "x", 1), INTERN_ABSENT);
    assert_int_equal(intern_add(&intern, NULL, 0), 0);
    first = intern_data(&intern, intern_add_text(&intern, "first"));
    for (unsigned pass = 0; pass < 2; pass++)
        for (unsigned i = 0; i < KEYS; i++)
            assert_int_equal(intern_add_text(&intern, text_format(text, sizeof(text), "%u", i)),
                             i + 2);
    assert_ptr_equal(intern_data(&intern, 1), first);
    assert_string_equal(first, "first");
    assert_int_equal(intern_find(&intern, "firs", 4), INTERN_ABSENT);
}

static void a_cursor_never_reads_past_its_end(void **state)
{
    struct cursor cursor = cursor_over("\1\2ab\0cd", 7);

    (void)state;
    assert_int_equal(cursor_u16(&cursor), 0x201);
    assert_string_equal(cursor_text(&cursor), "ab");
    assert_false(cursor.overrun);
    assert_null(cursor_text(&cursor));
    assert_true(cursor.overrun);

    cursor = cursor_over("12345678", 8);
    assert_null(cursor_take_array(&cursor, (1ULL << 61) + 1, 8));
    assert_int_equal(cursor_u8(&cursor), 0);
}

static void a_label_that_is_set_again_keeps_its_place(void **state)
{
    _cleanup_(labels_done) struct labels labels = {0};

    (void)state;
    labels_set(&labels, "zone", "old");
    labels_set(&labels, "role", "web");
    labels_set(&labels, "zone", "new");
    assert_int_equal(labels.list.count, 2);
    assert_string_equal(labels.list.items[0].value, "new");
    assert_string_equal(labels_get(&labels, "role"), "web");
    assert_null(labels_get(&labels, "rack"));
}

static void a_string_list_owns_and_sorts_its_strings(void **state)
{
    struct string_list list = {0};
    char text[] = "b";

    (void)state;
    string_list_add(&list, text);
    text[0] = 'a';
    assert_false(string_list_contains(&list, "a"));
    string_list_add(&list, text);
    string_list_sort(&list);
    assert_string_equal(list.items[0], "a");
    assert_true(string_list_contains(&list, "b"));
    string_list_done(&list);
    assert_int_equal(list.count, 0);
}

static void a_log_limit_allows_one_line_in_each_interval(void **state)
{
    struct log_limit limit = {0};

    (void)state;
    assert_true(log_limit_allows(&limit, 0, 10));
    assert_false(log_limit_allows(&limit, 9, 10));
    assert_true(log_limit_allows(&limit, 10, 10));
    assert_false(log_limit_allows(&limit, 19, 10));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array_while_it_grows_and_shrinks),
        cmocka_unit_test(a_radix_sort_orders_all_items_and_keeps_equal_ones_in_place),
        cmocka_unit_test(interned_bytes_keep_their_number_and_place),
        cmocka_unit_test(a_cursor_never_reads_past_its_end),
        cmocka_unit_test(a_label_that_is_set_again_keeps_its_place),
        cmocka_unit_test(a_string_list_owns_and_sorts_its_strings),
        cmocka_unit_test(a_log_limit_allows_one_line_in_each_interval),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
