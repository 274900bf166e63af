#include "harness.h"

#include "base/clock.h"
#include "symbols/collector.h"
#include "symbols/stored.h"

#include <errno.h>

#define FILE_BYTES (64 * KiB)

static struct build_id id_of(uint8_t number)
{
    struct build_id id = {.size = CONTENT_KEY_SIZE, .is_content_key = number % 2, .bytes = {7}};

    id.bytes[1] = number;
    return id;
}

static void put(int store_fd, uint8_t number, enum symbol_file kind, time_t used)
{
    _cleanup_(output_done) struct output output = {0};
    _cleanup_free_ void *contents = xcalloc(FILE_BYTES, 1);
    struct timespec times[2] = {{.tv_sec = used}, {.tv_sec = used}};
    struct build_id id = id_of(number);

    assert_int_equal(symbol_store_begin_file(store_fd, &id, kind, &output), 0);
    assert_int_equal(fwrite(contents, FILE_BYTES - SYMBOL_CHECKSUM_BYTES, 1, output.stream), 1);
    assert_int_equal(symbol_store_commit_file(&output, false), 0);
    assert_int_equal(utimensat(store_fd, symbol_store_entry(&id, kind).text, times, 0), 0);
}

static bool has(int store_fd, uint8_t number, enum symbol_file kind)
{
    struct build_id id = id_of(number);
    struct stat status;

    return fstatat(store_fd, symbol_store_file(&id, kind).text, &status, 0) == 0;
}

static void need(struct symbol_collector *collector, uint8_t number, uint64_t users)
{
    struct build_id id = id_of(number);

    symbol_collector_need(collector, &id, users);
}

static void only_what_is_needed_or_in_use_stays(void **state)
{
    int fd = ((struct scratch *)*state)->fd;
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    struct symbol_limits limits = {.quota_bytes = GiB, .in_use_since_wall_ns = wall_ns()};
    struct build_id touched = id_of(5);
    struct symbol_usage usage, measured;

    for (uint8_t number = 1; number <= 5; number++)
        put(fd, number, SYMBOL_FILE_ELF, 1000);
    put(fd, 6, SYMBOL_FILE_KALLSYMS, 1000);
    put(fd, 7, SYMBOL_FILE_KALLSYMS, 1000);
    need(&collector, 1, 1);
    need(&collector, 2, 1);
    need(&collector, 7, 1);
    assert_true(symbol_store_touch(fd, &touched));

    assert_int_equal(symbol_collector_run(&collector, fd, &limits, &usage), 0);
    for (uint8_t number = 1; number <= 5; number++)
        assert_int_equal(has(fd, number, SYMBOL_FILE_ELF), number != 3 && number != 4);
    assert_false(has(fd, 6, SYMBOL_FILE_KALLSYMS));
    assert_true(has(fd, 7, SYMBOL_FILE_KALLSYMS));
    assert_int_equal(usage.removed, 3);
    assert_int_equal(usage.evicted, 0);
    assert_int_equal(symbol_store_measure(fd, &measured), 0);
    assert_int_equal(measured.entries, 4);
    assert_in_range(usage.bytes, measured.bytes, measured.bytes + KiB);
    assert_in_range(usage.bytes, 4 * FILE_BYTES, 4 * (FILE_BYTES + SYMBOL_ENTRY_OVERHEAD_BYTES));
}

static void over_the_quota_old_one_off_binaries_go_first(void **state)
{
    int fd = ((struct scratch *)*state)->fd;
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    struct symbol_limits limits = {.quota_bytes = 4 * FILE_BYTES + 16 * KiB,
                                   .in_use_since_wall_ns = INT64_MAX};
    struct symbol_usage usage;

    put(fd, 0, SYMBOL_FILE_KALLSYMS, 1);
    need(&collector, 0, 1);
    for (uint8_t number = 1; number <= 8; number++) {
        put(fd, number, SYMBOL_FILE_ELF, 1000 + number);
        need(&collector, number, number == 1 ? 100 : 1);
    }
    assert_int_equal(symbol_collector_run(&collector, fd, &limits, &usage), 0);
    assert_true(has(fd, 0, SYMBOL_FILE_KALLSYMS));
    for (uint8_t number = 1; number <= 8; number++)
        assert_int_equal(has(fd, number, SYMBOL_FILE_ELF), number == 1 || number == 8);
    assert_int_equal(usage.evicted, 6);
    assert_true(usage.bytes <= limits.quota_bytes);

    /* A store that is just full makes room for newcomers, but not at the kernel's expense. */
    limits.quota_bytes = usage.bytes;
    assert_int_equal(symbol_collector_run(&collector, fd, &limits, &usage), 0);
    assert_false(has(fd, 8, SYMBOL_FILE_ELF));
    limits.quota_bytes = FILE_BYTES + 9 * KiB;
    assert_int_equal(symbol_collector_run(&collector, fd, &limits, &usage), 0);
    assert_true(has(fd, 0, SYMBOL_FILE_KALLSYMS));
}

static void symbols_that_do_not_fit_leave_no_file(void **state)
{
    struct stored_target target = {.store_fd = ((struct scratch *)*state)->fd,
                                   .id = id_of(2),
                                   .max_bytes = SYMBOL_ENTRY_OVERHEAD_BYTES + 4 * KiB};
    _cleanup_(symtab_done) struct symtab table = {0};
    uint64_t bytes;

    array_push(&table.code, (struct elf_segment){.size = MiB});
    for (uint64_t i = 0; i < 1000; i++)
        symtab_add_named(&table, i * 16, 16, "function", SYMBOL_GLOBAL);
    assert_int_equal(stored_write(&table, &target, &bytes), -EDQUOT);
    assert_false(symbol_store_touch(target.store_fd, &target.id));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_what_is_needed_or_in_use_stays),
        scratch_test(over_the_quota_old_one_off_binaries_go_first),
        scratch_test(symbols_that_do_not_fit_leave_no_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
