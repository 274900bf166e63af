#include "views/progress_line.h"

#include "base/file.h"

#include "check.h"

#include <fcntl.h>
#include <pty.h>
#include <string.h>
#include <unistd.h>

/* Reports work that is a quarter done for longer than the line waits, with standard error on FD. */
static void show_on(int fd, bool quiet)
{
    _cleanup_close_ int saved = dup(STDERR_FILENO);
    struct observer observer;
    struct progress progress;

    dup2(fd, STDERR_FILENO);
    observer = progress_line_observer(!quiet);
    progress_start(&progress, &observer, "reading", 8);
    progress_advance(&progress, 2);
    (void)progress_report(&progress);
    usleep(310 * 1000);
    (void)progress_report(&progress);
    progress_done(&progress);
    dup2(saved, STDERR_FILENO);
}

static void expect_output(int from, int to, const char *expected)
{
    char text[64] = "";
    size_t size = 0;

    assert_int_equal(write_all(to, "$", 1), 0);
    while (size < sizeof(text) - 1 && read(from, &text[size], 1) == 1 && text[size] != '$')
        size++;
    text[size] = 0;
    assert_string_equal(text, expected);
}

static void test_progress_is_drawn_and_wiped_on_a_terminal(void **state)
{
    _cleanup_close_ int screen = -1;
    _cleanup_close_ int terminal = -1;

    (void)state;
    assert_int_equal(openpty(&screen, &terminal, NULL, NULL, NULL), 0);
    show_on(terminal, false);
    expect_output(screen, terminal, "\r\033[Kreading: 25%\r\033[K");
    show_on(terminal, true);
    expect_output(screen, terminal, "");
}

static void test_a_pipe_gets_no_progress(void **state)
{
    int ends[2];

    (void)state;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    show_on(ends[1], false);
    expect_output(ends[0], ends[1], "");
    close_fd(&ends[0]);
    close_fd(&ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_progress_is_drawn_and_wiped_on_a_terminal),
        cmocka_unit_test(test_a_pipe_gets_no_progress),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
