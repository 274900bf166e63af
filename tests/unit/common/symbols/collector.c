#include "harness.h"

#include "base/clock.h"
#include "symbols/collector.h"
#include "symbols/store.h"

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

static void need(struct symbol_collector *collector, uint8_t number, bool expires)
{
    struct build_id id = id_of(number);

    symbol_collector_need(collector, &id, expires);
}

static void only_what_is_needed_or_in_use_stays(void **state)
{
    int fd = ((struct scratch *)*state)->fd;
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    int64_t since_ns = wall_ns();
    struct build_id touched = id_of(5);
    struct symbol_usage usage, measured;

    for (uint8_t number = 1; number <= 5; number++)
        put(fd, number, SYMBOL_FILE_ELF, 1000);
    put(fd, 6, SYMBOL_FILE_KALLSYMS, 1000);
    put(fd, 7, SYMBOL_FILE_KALLSYMS, 1000);
    need(&collector, 1, true);
    need(&collector, 2, true);
    need(&collector, 2, false);
    need(&collector, 7, false);
    assert_true(symbol_store_touch(fd, &touched));

    assert_int_equal(symbol_collector_run(&collector, fd, since_ns, &usage), 0);
    for (uint8_t number = 1; number <= 5; number++)
        assert_int_equal(has(fd, number, SYMBOL_FILE_ELF), number != 3 && number != 4);
    assert_false(has(fd, 6, SYMBOL_FILE_KALLSYMS));
    assert_true(has(fd, 7, SYMBOL_FILE_KALLSYMS));
    assert_int_equal(usage.removed, 3);
    assert_int_equal(usage.only_in_use, 1);
    assert_in_range(usage.expiring_bytes, FILE_BYTES, FILE_BYTES + SYMBOL_ENTRY_OVERHEAD_BYTES);
    assert_int_equal(symbol_store_measure(fd, &measured), 0);
    assert_int_equal(measured.entries, 4);
    assert_in_range(usage.bytes, measured.bytes, measured.bytes + KiB);
    assert_in_range(usage.bytes, 4 * FILE_BYTES, 4 * (FILE_BYTES + SYMBOL_ENTRY_OVERHEAD_BYTES));
}

static void a_file_that_cannot_be_read_keeps_what_is_as_old(void **state)
{
    int fd = ((struct scratch *)*state)->fd;
    _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
    struct symbol_usage usage;
    struct build_id old = id_of(1);
    struct statx status;

    put(fd, 1, SYMBOL_FILE_ELF, 1000);
    put(fd, 2, SYMBOL_FILE_ELF, 1000);
    assert_int_equal(utimensat(fd, symbol_store_file(&old, SYMBOL_FILE_ELF).text,
                               (struct timespec[]){{.tv_sec = 900}, {.tv_sec = 900}}, 0),
                     0);
    symbol_collector_need_unknown(&collector, 1000 * (int64_t)NS_PER_SEC);
    assert_int_equal(symbol_collector_run(&collector, fd, INT64_MAX, &usage), 0);
    assert_true(has(fd, 1, SYMBOL_FILE_ELF));
    assert_int_equal(statx(fd, ".", 0, STATX_BTIME, &status), 0);
    assert_int_equal(has(fd, 2, SYMBOL_FILE_ELF), !(status.stx_mask & STATX_BTIME));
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
        scratch_test(a_file_that_cannot_be_read_keeps_what_is_as_old),
        scratch_test(symbols_that_do_not_fit_leave_no_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
