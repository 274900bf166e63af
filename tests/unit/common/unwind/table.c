#include "fixture.h"

#include "unwind/cfi.h"
#include "unwind/table.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>

static struct unwind_rule numbered_rule(int32_t number)
{
    struct unwind_rule rule = rule_at_depth(RULE_OFFSET, number);

    rule.saved = SAVED_LOST; /* so that nothing is dropped from it */
    return rule;
}

static void assert_rule_at(const struct unwind_table *table, uint64_t offset, int32_t number)
{
    struct unwind_rule expected = numbered_rule(number);

    if (number < 0)
        assert_int_equal(unwind_table_find(table, offset)->kind, RULE_NONE);
    else
        assert_memory_equal(unwind_table_find(table, offset), &expected, sizeof(expected));
}

static void every_offset_has_the_rule_it_was_given(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 200; round++) {
        _cleanup_(rows_done) struct rows rows = {.bias = 0x400000};
        struct {
            uint64_t start, end;
            int32_t number; /* negative: a hole */
        } given[1000];
        unsigned seed = round;
        size_t count = 1 + (size_t)rand_r(&seed) % ARRAY_SIZE(given);
        uint64_t at = 0;

        for (size_t i = 0; i < count; i++) {
            given[i].start = at;
            given[i].end = at += 1 + (uint64_t)rand_r(&seed) % (rand_r(&seed) % 50 ? 20 : 3000000);
            given[i].number = rand_r(&seed) % (int)(2 + 5 * round) - 1;
            if (given[i].number >= 0)
                rows_add(&rows, rows.bias + given[i].start, rows.bias + given[i].end,
                         numbered_rule(given[i].number));
        }

        _cleanup_(unwind_table_freep) struct unwind_table *table = table_of_rows(&rows);
        for (size_t i = 0; i < count; i++) {
            assert_rule_at(table, given[i].start, given[i].number);
            assert_rule_at(table, given[i].end - 1, given[i].number);
        }
        assert_rule_at(table, at, -1);
        assert_rule_at(table, UINT64_MAX, -1);
    }
}

/* Each table has other rules at the same offsets, and likely the address of the one before. */
static void the_cache_answers_as_the_table_does(void **state)
{
    static struct rule_cache cache;
    unsigned seed = 1;

    (void)state;
    for (int32_t round = 0; round < 20; round++) {
        _cleanup_(rows_done) struct rows rows = {0};

        for (uint64_t at = 0; at < 10000; at++)
            rows_add(&rows, at, at + 1, numbered_rule(round + (int32_t)at % 100));

        _cleanup_(unwind_table_freep) struct unwind_table *table = table_of_rows(&rows);
        for (int i = 0; i < 10000; i++) {
            uint64_t offset = (uint64_t)rand_r(&seed) % 11000 + (i % 10 ? 0 : 1ULL << 32);

            assert_memory_equal(rule_cache_find(&cache, table, offset),
                                unwind_table_find(table, offset), sizeof(struct unwind_rule));
        }
    }
}

static void rows_stay_inside_the_code(void **state)
{
    _cleanup_(rows_done) struct rows rows = {.code_start = 100, .code_end = 200};

    (void)state;
    rows_add(&rows, 50, 300, numbered_rule(1));
    rows_add(&rows, 300, 400, numbered_rule(2));

    _cleanup_(unwind_table_freep) struct unwind_table *table = table_of_rows(&rows);
    for (uint64_t offset = 0; offset < 400; offset++)
        assert_rule_at(table, offset, offset >= 100 && offset < 200 ? 1 : -1);
}

static void earlier_rows_win_and_far_ones_are_left_out(void **state)
{
    _cleanup_(rows_done) struct rows rows = {0};

    (void)state;
    rows_add(&rows, 100, 200, numbered_rule(1));
    rows_add(&rows, 50, 150, numbered_rule(2));
    rows_add(&rows, 150, 250, numbered_rule(3));
    rows_add(&rows, 4 * GiB + 300, 4 * GiB + 400, numbered_rule(4));

    _cleanup_(unwind_table_freep) struct unwind_table *table = table_of_rows(&rows);
    assert_rule_at(table, 99, -1);
    assert_rule_at(table, 199, 1);
    assert_rule_at(table, 200, 3);
    assert_rule_at(table, 350, -1);
    assert_rule_at(table, 4 * GiB + 100, -1);
    assert_rule_at(table, 4 * GiB + 350, -1);
}

static void rules_beyond_the_limit_are_missing_and_not_wrong(void **state)
{
    _cleanup_(rows_done) struct rows rows = {0};

    (void)state;
    for (int32_t i = 0; i < TABLE_RULES_MAX + 10; i++)
        rows_add(&rows, (uint64_t)i, (uint64_t)i + 1, numbered_rule(i));

    _cleanup_(unwind_table_freep) struct unwind_table *table = table_of_rows(&rows);
    assert_rule_at(table, TABLE_RULES_MAX - 1, TABLE_RULES_MAX - 1);
    assert_rule_at(table, TABLE_RULES_MAX, -1);
}

static void endless_rules_are_refused(void **state)
{
    _cleanup_(rows_done) struct rows rows = {0};
    _cleanup_(buffer_done) struct buffer bytes = {0};

    (void)state;
    for (int32_t i = 0; i < 100000; i++)
        rows_add(&rows, (uint64_t)i, (uint64_t)i + 1, numbered_rule(i));
    assert_int_equal(rows_encode(&rows, &bytes), -EFBIG);
}

static int adopt_changed(const struct buffer *good, size_t size, size_t at, uint8_t value)
{
    _cleanup_(unwind_table_freep) struct unwind_table *table = NULL;
    uint8_t *copy = xmemdup(good->data, good->size);

    copy[at] = value;
    return unwind_table_adopt(copy, size, &table);
}

static void malformed_tables_are_refused(void **state)
{
    _cleanup_(rows_done) struct rows rows = {0};
    _cleanup_(buffer_done) struct buffer good = {0};
    size_t rule = sizeof(struct table_header), starts = rule + 2 * sizeof(struct unwind_rule);

    (void)state;
    for (uint64_t i = 0; i < 100; i++)
        rows_add(&rows, i, i + 1, numbered_rule((int32_t)(i % 2)));
    assert_int_equal(rows_encode(&rows, &good), 0);

    assert_int_equal(adopt_changed(&good, good.size, 0, 2), 0);
    assert_int_equal(adopt_changed(&good, good.size - 1, 0, 2), -EBADMSG);
    assert_int_equal(adopt_changed(&good, good.size, 0, 3), -EBADMSG);
    assert_int_equal(adopt_changed(&good, good.size, 7, 0xff), -EBADMSG);
    assert_int_equal(
        adopt_changed(&good, good.size, rule + offsetof(struct unwind_rule, kind), RULE_KIND_COUNT),
        -EBADMSG);
    assert_int_equal(
        adopt_changed(&good, good.size, rule + offsetof(struct unwind_rule, base), REGISTER_COUNT),
        -EBADMSG);
    assert_int_equal(adopt_changed(&good, good.size, starts, 1), -EBADMSG);
    assert_int_equal(adopt_changed(&good, good.size, starts + 4, 0), -EBADMSG);
}

static struct unwind_table *table_of_pages(const struct elf_file *file,
                                           const struct unwind_pages *pages)
{
    struct buffer bytes = {0};
    struct unwind_table *table = NULL;

    assert_int_equal(unwind_table_build_pages(file, NULL, pages, &bytes), 0);
    assert_int_equal(unwind_table_adopt(bytes.data, bytes.size, &table), 0);
    unwind_table_set_pages(table, pages);
    return table;
}

/* Takes every STEPth page, for each first one in turn, so that each page is checked once. */
static void expect_pages_as_in_the_whole(const struct buffer *image, size_t step)
{
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(image);
    _cleanup_(unwind_table_freep) struct unwind_table *whole = table_of_image(image);
    size_t described = 0;

    for (size_t first = 0; first < step; first++) {
        struct unwind_pages pages = {0};

        for (size_t page = first; page * UNWIND_PAGE_BYTES < image->size; page += step)
            unwind_pages_add(&pages, page * UNWIND_PAGE_BYTES);

        _cleanup_(unwind_table_freep) struct unwind_table *part = table_of_pages(file, &pages);
        assert_false(unwind_table_covers(part, (first + 1) * UNWIND_PAGE_BYTES));
        for (size_t at = 0; at < pages.count * UNWIND_PAGE_BYTES; at++) {
            size_t offset =
                pages.numbers[at / UNWIND_PAGE_BYTES] * UNWIND_PAGE_BYTES + at % UNWIND_PAGE_BYTES;
            struct unwind_rule expected = *unwind_table_find(whole, offset);
            struct unwind_rule found = *unwind_table_find(part, offset);

            assert_true(unwind_table_covers(part, offset));
            assert_memory_equal(&found, &expected, sizeof(found));
            described += found.kind == RULE_OFFSET;
        }
    }
    assert_true(described > 1000);
}

static void a_table_of_some_pages_has_the_rules_of_the_whole(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0};
    Dl_info library;
    GElf_Shdr index;

    (void)state;
    if (UNWIND_HOST_ARCH == UNWIND_ARCH_OTHER)
        skip();
    assert_true(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library));
    read_binary(library.dli_fname, &image);
    expect_pages_as_in_the_whole(&image, 7);
    read_binary(OWN_PROGRAM, &image);
    expect_pages_as_in_the_whole(&image, 3);

    /* With an index of an unknown form. */
    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&image);
    assert_non_null(elf_file_section(file, ".eh_frame_hdr", &index));
    image.data[index.sh_offset + 2] = 0x0b;
    expect_pages_as_in_the_whole(&image, 3);
}

struct row_check {
    Dwarf_CFI *cfi;
    size_t rows;
};

static void expect_register(Dwarf_Frame *frame, int number, struct cfi_location location)
{
    Dwarf_Op room[3], *ops;
    size_t count;

    assert_int_equal(dwarf_frame_register(frame, number, room, &ops, &count), 0);
    if (count == 2 && ops[0].atom == DW_OP_call_frame_cfa && ops[1].atom == DW_OP_plus_uconst) {
        assert_int_equal(location.kind, CFI_FROM_CFA);
        assert_int_equal((int64_t)location.value, ops[1].number);
    } else {
        assert_true(location.kind != CFI_FROM_CFA || !location.value);
    }
}

static void expect_row_of_libdw(void *context, const struct cfi_row *row)
{
    struct row_check *check = context;
    _cleanup_free_ Dwarf_Frame *frame = NULL;
    Dwarf_Addr end;
    Dwarf_Op *cfa;
    size_t count;
    bool is_signal;

    assert_non_null(row->state);
    assert_int_equal(dwarf_cfi_addrframe(check->cfi, row->range.start, &frame), 0);
    assert_int_equal(dwarf_frame_info(frame, NULL, &end, &is_signal), row->return_register);
    assert_int_equal(end, row->range.end);
    assert_int_equal(is_signal, row->is_signal);
    assert_int_equal(dwarf_frame_cfa(frame, &cfa, &count), 0);
    if (!row->state->is_expression) {
        assert_int_equal(cfa->number, row->state->cfa->base);
        assert_int_equal(cfa->number2, (int64_t)row->state->cfa->operand);
    }
    for (int number = 0; number < CFI_REGISTERS; number++)
        expect_register(frame, number, row->state->registers[number]);
    check->rows++;
}

static void the_rows_of_the_c_library_are_those_of_libdw(void **state)
{
    _cleanup_(buffer_done) struct buffer image = {0};
    _cleanup_(array_done) struct elf_ranges ranges = {0};
    _cleanup_(elf_frames_done) struct elf_frames frames = {0};
    Dl_info library;

    (void)state;
    assert_true(dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library));
    read_binary(library.dli_fname, &image);

    _cleanup_(elf_file_freep) struct elf_file *file = open_image(&image);
    struct row_check check = {dwarf_getcfi_elf(file->elf), 0};
    elf_frames_open(&frames, file, file, ELF_EH_FRAME);
    elf_frames_list(&frames, &ranges);
    array_for_each (range, &ranges)
        cfi_read_rows(&frames, *range, expect_row_of_libdw, &check);
    dwarf_cfi_end(check.cfi);
    assert_true(check.rows > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_offset_has_the_rule_it_was_given),
        cmocka_unit_test(the_cache_answers_as_the_table_does),
        cmocka_unit_test(rows_stay_inside_the_code),
        cmocka_unit_test(earlier_rows_win_and_far_ones_are_left_out),
        cmocka_unit_test(rules_beyond_the_limit_are_missing_and_not_wrong),
        cmocka_unit_test(a_table_of_some_pages_has_the_rules_of_the_whole),
        cmocka_unit_test(the_rows_of_the_c_library_are_those_of_libdw),
        cmocka_unit_test(endless_rules_are_refused),
        cmocka_unit_test(malformed_tables_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
