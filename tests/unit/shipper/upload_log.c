#include "upload_log.h"

#include "base/output.h"
#include "base/text.h"

#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

#define NAME "progress"
#define KEYS 50

static char folder[] = "/tmp/perfcomp-ledger-XXXXXX";
static int folder_fd;

static int make_folder(__attribute__((unused)) void **state)
{
    folder_fd = mkdtemp(folder) ? open(folder, O_RDONLY | O_DIRECTORY) : -1;
    return folder_fd < 0;
}

static int remove_file(__attribute__((unused)) void **state)
{
    return unlinkat(folder_fd, NAME, 0);
}

static int remove_folder(__attribute__((unused)) void **state)
{
    return close(folder_fd) || rmdir(folder);
}

static void
reopening_gives_the_same_entries_from_a_bounded_file(__attribute__((unused)) void **state)
{
    _cleanup_(upload_log_done) struct upload_log upload_log = {0};
    int64_t expected[KEYS] = {0};
    struct stat status;
    char key[32];

    assert_int_equal(upload_log_open(&upload_log, folder_fd, NAME), 0);
    assert_true(upload_log.is_new);
    for (int64_t step = 1; step <= 20000; step++) {
        uint64_t random = hash_u64((uint64_t)step);
        size_t i = random % KEYS;
        struct entry *entry =
            upload_log_find(&upload_log, text_format(key, sizeof(key), "kind/%zu", i));

        expected[i] = entry && random >> 62 == 0 ? 0 : step;
        if (expected[i])
            upload_log_set(&upload_log, key, ENTRY_SENT, step);
        else
            upload_log_drop(&upload_log, entry);
        if (step % 500 == 0)
            assert_int_equal(upload_log_sync(&upload_log), 0);
    }
    assert_int_equal(fstatat(folder_fd, NAME, &status, 0), 0);
    assert_in_range(status.st_size, 1, 32 * KiB);

    upload_log_done(&upload_log);
    assert_int_equal(upload_log_open(&upload_log, folder_fd, NAME), 0);
    assert_false(upload_log.is_new);
    for (size_t i = 0; i < KEYS; i++)
        assert_int_equal(
            upload_log_value(&upload_log, text_format(key, sizeof(key), "kind/%zu", i)),
            expected[i]);
}

/* A torn "a/12" must not read as "a/1", which was never sent. */
static void a_torn_line_marks_nothing(__attribute__((unused)) void **state)
{
    static const char whole[] = "perfcomp-ship progress 1\nw 5 a/1\nw 5 a/12\ns 5 a/12\n";

    for (size_t size = sizeof(whole) - sizeof("s 5 a/12\n"); size < sizeof(whole); size++) {
        _cleanup_(upload_log_done) struct upload_log upload_log = {0};
        char torn[sizeof(whole) + 1000] = "";

        memcpy(torn, whole, size);
        assert_int_equal(write_file_at(folder_fd, NAME, 0600, torn, size % 2 ? size : sizeof(torn)),
                         0);
        assert_int_equal(upload_log_open(&upload_log, folder_fd, NAME), 0);
        assert_int_equal(upload_log.entries.count, 2);
        assert_int_equal(upload_log_find(&upload_log, "a/1")->state, ENTRY_WAITING);
        assert_int_equal(upload_log_find(&upload_log, "a/12")->state,
                         size == strlen(whole) ? ENTRY_SENT : ENTRY_WAITING);
    }
}

static void a_newer_file_is_left_alone(__attribute__((unused)) void **state)
{
    static const char text[] = "perfcomp-ship progress 2\n";
    _cleanup_(upload_log_done) struct upload_log upload_log = {0};
    _cleanup_(buffer_done) struct buffer after = {0};

    assert_int_equal(write_file_at(folder_fd, NAME, 0600, text, strlen(text)), 0);
    assert_true(upload_log_open(&upload_log, folder_fd, NAME) < 0);
    assert_int_equal(read_file_at(folder_fd, NAME, KiB, &after), 0);
    assert_string_equal(buffer_text(&after), text);
}

static void a_failed_append_is_made_good(__attribute__((unused)) void **state)
{
    _cleanup_(upload_log_done) struct upload_log upload_log = {0};

    assert_int_equal(upload_log_open(&upload_log, folder_fd, NAME), 0);
    close_fd(&upload_log.fd);
    upload_log.fd = open("/dev/full", O_WRONLY);
    upload_log_add(&upload_log, "total/x", 7);
    assert_int_equal(upload_log_sync(&upload_log), 0);
    upload_log_done(&upload_log);
    assert_int_equal(upload_log_open(&upload_log, folder_fd, NAME), 0);
    assert_int_equal(upload_log_value(&upload_log, "total/x"), 7);
}

static void a_sweep_counts_only_what_was_not_sent(__attribute__((unused)) void **state)
{
    _cleanup_(upload_log_done) struct upload_log upload_log = {0};

    assert_int_equal(upload_log_open(&upload_log, folder_fd, NAME), 0);
    upload_log_set(&upload_log, "a/kept", ENTRY_WAITING, 1)->seen = true;
    upload_log_set(&upload_log, "a/lost", ENTRY_WAITING, 1);
    upload_log_set(&upload_log, "a/sent", ENTRY_SENT, 1);
    upload_log_set(&upload_log, "b/other", ENTRY_WAITING, 1);
    assert_int_equal(upload_log_sweep(&upload_log, "a/"), 1);
    assert_int_equal(upload_log.entries.count, 2);
    assert_int_equal(upload_log_sweep(&upload_log, "a/"), 1);
    assert_non_null(upload_log_find(&upload_log, "b/other"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(reopening_gives_the_same_entries_from_a_bounded_file,
                                  remove_file),
        cmocka_unit_test_teardown(a_torn_line_marks_nothing, remove_file),
        cmocka_unit_test_teardown(a_newer_file_is_left_alone, remove_file),
        cmocka_unit_test_teardown(a_failed_append_is_made_good, remove_file),
        cmocka_unit_test_teardown(a_sweep_counts_only_what_was_not_sent, remove_file),
    };

    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
