#include "base/alloc.h"
#include "base/error.h"
#include "base/output.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

static char folder[] = "/tmp/perfcomp-files-XXXXXX";
static int folder_fd;

static int make_folder(void **state)
{
    (void)state;
    folder_fd = mkdtemp(folder) ? open(folder, O_PATH | O_CLOEXEC) : -1;
    return folder_fd < 0;
}

/* It fails if a test has left a temporary file behind. */
static int remove_folder(void **state)
{
    (void)state;
    close_fd(&folder_fd);
    return rmdir(folder);
}

static void assert_contents_and_remove(const char *name, const char *expected)
{
    _cleanup_(buffer_done) struct buffer text = {0};

    assert_int_equal(read_file_at(folder_fd, name, strlen(expected) - 1, &text), -EFBIG);
    assert_int_equal(read_file_at(folder_fd, name, strlen(expected), &text), 0);
    assert_string_equal(buffer_text(&text), expected);
    assert_int_equal(unlinkat(folder_fd, name, 0), 0);
}

static void an_output_that_is_not_committed_changes_nothing(void **state)
{
    struct output output;

    (void)state;
    assert_int_equal(write_file_at(folder_fd, "file", 0600, "old", 3), 0);
    assert_int_equal(output_open(&output, folder_fd, "file", 0600), 0);
    assert_int_equal(write_all(output.fd, "new", 3), 0);
    output_done(&output);
    assert_contents_and_remove("file", "old");
}

static void an_output_has_its_mode_and_can_keep_its_predecessor(void **state)
{
    _cleanup_(output_done) struct output output = {0};
    struct stat status;

    (void)state;
    umask(0077);
    assert_int_equal(write_file_at(folder_fd, "file", 0600, "old", 3), 0);
    assert_int_equal(output_open(&output, folder_fd, "file", 0644), 0);
    output.keep_old = true;
    assert_true(fputs("new", output.stream) >= 0);
    assert_int_equal(output_commit(&output), 0);
    assert_int_equal(fstatat(folder_fd, "file", &status, 0), 0);
    assert_int_equal(status.st_mode & 0777, 0644);
    assert_contents_and_remove("file", "new");
    assert_contents_and_remove("file.old", "old");
}

static void a_pipe_is_written_to_and_not_replaced(void **state)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    _cleanup_close_ int reader = -1;

    (void)state;
    assert_int_equal(mkfifoat(folder_fd, "pipe", 0600), 0);
    reader = openat(folder_fd, "pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    assert_int_equal(write_file_at(folder_fd, "pipe", 0600, "through", 7), 0);
    assert_int_equal(read_to_end(reader, 7, &text), 0);
    assert_string_equal(buffer_text(&text), "through");
    assert_int_equal(unlinkat(folder_fd, "pipe", 0), 0);
}

static void a_descriptor_is_written_to_and_a_link_is_replaced(void **state)
{
    _cleanup_close_ int fd = openat(folder_fd, "file", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    _cleanup_free_ char *path = xasprintf("/dev/fd/%d", fd);

    (void)state;
    assert_int_equal(write_file_at(folder_fd, path, 0600, "own", 3), -EBADF);
    assert_int_equal(fcntl(fd, F_SETFD, 0), 0);
    assert_int_equal(write_file_at(folder_fd, path, 0600, "direct", 6), 0);
    assert_int_equal(symlinkat("file", folder_fd, "link"), 0);
    assert_int_equal(write_file_at(folder_fd, "link", 0600, "new", 3), 0);
    assert_contents_and_remove("file", "direct");
    assert_contents_and_remove("link", "new");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_output_that_is_not_committed_changes_nothing),
        cmocka_unit_test(an_output_has_its_mode_and_can_keep_its_predecessor),
        cmocka_unit_test(a_pipe_is_written_to_and_not_replaced),
        cmocka_unit_test(a_descriptor_is_written_to_and_a_link_is_replaced),
    };

    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
