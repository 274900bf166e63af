#include "views/screen.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l" /* other page, no cursor, no wrapping */
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define GO_HOME "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_BELOW "\033[J"

static void take_terminal(struct screen *screen)
{
    struct termios mode;

    if (!screen->interactive)
        return;
    screen->has_keys = tcgetattr(STDIN_FILENO, &screen->saved_mode) == 0;
    if (screen->has_keys) {
        mode = screen->saved_mode;
        mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        mode.c_cc[VMIN] = 1;
        mode.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    }
    fputs(ENTER_SCREEN, stdout);
    fflush(stdout);
}

static void give_terminal_back(const struct screen *screen)
{
    if (!screen->interactive)
        return;
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved_mode);
}

int screen_open(struct screen *screen)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    const char *type = getenv("TERM");
    sigset_t signals;

    sigemptyset(&signals);
    for (size_t i = 0; i < ARRAY_SIZE(caught); i++)
        sigaddset(&signals, caught[i]);
    screen->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (screen->signal_fd < 0)
        return fail_errno("cannot watch for signals");
    pthread_sigmask(SIG_BLOCK, &signals, &screen->saved_mask);
    screen->is_open = true;
    screen->interactive = isatty(STDOUT_FILENO) && type && !streq(type, "dumb");
    take_terminal(screen);
    return 0;
}

void screen_done(struct screen *screen)
{
    if (!screen->is_open)
        return;
    give_terminal_back(screen);
    close_fd(&screen->signal_fd);
    pthread_sigmask(SIG_SETMASK, &screen->saved_mask, NULL);
    screen->is_open = false;
}

/* Line by line, since clearing the whole screen first would flicker. */
void screen_show(const struct screen *screen, const char *text)
{
    if (!screen->interactive) {
        fputs(text, stdout);
    } else {
        fputs(GO_HOME CLEAR_LINE, stdout);
        for (; *text; text++) {
            fputc(*text, stdout);
            if (*text == '\n')
                fputs(CLEAR_LINE, stdout);
        }
        fputs(CLEAR_BELOW, stdout);
    }
    fflush(stdout);
}

static int take_signal(struct screen *screen)
{
    struct signalfd_siginfo info;

    if (read(screen->signal_fd, &info, sizeof(info)) != sizeof(info))
        return SCREEN_QUIT;
    if (info.ssi_signo == SIGTSTP) {
        give_terminal_back(screen);
        raise(SIGSTOP);
        take_terminal(screen);
    }
    return info.ssi_signo == SIGTSTP || info.ssi_signo == SIGWINCH ? SCREEN_REDRAW : SCREEN_QUIT;
}

int screen_wait(struct screen *screen, uint64_t deadline_ns)
{
    struct pollfd watched[] = {
        {.fd = screen->signal_fd, .events = POLLIN},
        {.fd = screen->has_keys ? STDIN_FILENO : -1, .events = POLLIN},
    };
    uint64_t now = monotonic_ns();
    struct timespec timeout = timespec_from_ns(deadline_ns - MIN(now, deadline_ns));
    unsigned char key;

    if (ppoll(watched, ARRAY_SIZE(watched), &timeout, NULL) <= 0)
        return SCREEN_TIMEOUT;
    if (watched[0].revents)
        return take_signal(screen);
    return read(STDIN_FILENO, &key, 1) == 1 ? key : SCREEN_QUIT;
}
