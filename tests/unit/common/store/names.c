#include "base/file.h"
#include "store/segment_name.h"
#include "synthetic.h"

#include "check.h"

#define SECONDS_A_DAY 86400
#define DAYS_UNTIL_2500 193579
#define SEQUENCES 12

static void test_only_our_exact_names_are_segments(void **state)
{
    static const char *const others[] = {
        "notes.txt",
        "20260301T031200Z-000042.perf.data.old",
        "20260301T031200Z-42.perf.data",
        "20260301T031200Z-000000.open",
        "20260231T031200Z-000042.open",
        "20260301T031200Z--00042.open",
        "20260301T031200Z-99999999999999999999.open",
        " 20260301T031200Z-000042.open",
        "20260229T031200Z-000042.open",
        "21000229T031200Z-000042.open",
        "20260001T031200Z-000042.open",
        "20260300T031200Z-000042.open",
        "20261232T031200Z-000042.open",
        "20261301T031200Z-000042.open",
        "20260301T241200Z-000042.open",
        "20260301T036000Z-000042.open",
        "20260301T031260Z-000042.open",
        "19691231T235959Z-000042.open",
        "20260301T031200Z-0000042.open",
        "2026",
    };
    struct segment_name name;

    (void)state;
    assert_true(segment_name_parse("20260301T031200Z-1000042.open", &name));
    assert_int_equal(name.start_sec, 1772334720);
    assert_int_equal(name.sequence, 1000042);
    assert_true(name.is_open);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        assert_false(segment_name_parse(others[i], &name));
}

static void test_every_day_reads_back_as_the_c_library_wrote_it(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int64_t day = 0; day < DAYS_UNTIL_2500; day++) {
        int64_t time = day * SECONDS_A_DAY + (int64_t)draw(&seed, SECONDS_A_DAY);
        struct segment_name written = {.start_sec = time, .sequence = 1}, read;

        assert_true(segment_name_parse(segment_name_format(&written).text, &read));
        assert_int_equal(read.start_sec, time);
    }
}

static void touch(const char *folder, struct segment_name name)
{
    _cleanup_free_ char *path = segment_name_path(folder, &name);
    _cleanup_close_ int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    assert_true(fd >= 0);
}

/* With holes and open twins in some folders, and with neither in others. */
static void check_listing(uint64_t seed)
{
    _cleanup_(scratch_removep) char *folder = scratch_make();
    _cleanup_(segment_names_done) struct segment_names names = {0};
    uint64_t first = 1 + draw(&seed, 1000), expected[SEQUENCES];
    size_t count = 0;

    for (uint64_t sequence = first; sequence < first + SEQUENCES; sequence++) {
        struct segment_name name = {.start_sec = (int64_t)draw(&seed, 1000), .sequence = sequence};

        if (draw(&seed, SEQUENCES) == 0)
            continue;
        expected[count++] = sequence;
        touch(folder, name);
        name.is_open = true;
        if (draw(&seed, SEQUENCES) == 0)
            touch(folder, name);
    }
    must(segment_names_list(folder, &names));
    assert_int_equal(names.list.count, count);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(names.list.items[i].sequence, expected[i]);
        assert_false(names.list.items[i].is_open);
    }
}

static void test_names_are_listed_by_sequence(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 200; round++)
        check_listing(round * 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_our_exact_names_are_segments),
        cmocka_unit_test(test_every_day_reads_back_as_the_c_library_wrote_it),
        cmocka_unit_test(test_names_are_listed_by_sequence),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
