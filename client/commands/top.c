#include "commands/analysis.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/resolver.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#define DEFAULT_INTERVAL_NS (2 * NS_PER_SEC)
#define DEFAULT_LAST_NS (10 * NS_PER_SEC)
/* Each refresh makes the daemon end a round and sync. */
#define SHORTEST_INTERVAL_NS (100 * NS_PER_MS)
/* A resolver remembers every binary, also those whose symbols had not been saved yet. */
#define RESOLVER_LIFETIME_NS (20 * NS_PER_SEC)
/* A blank line, the titles, the count of further rows, and the line that the cursor is on. */
#define LINES_AROUND_ROWS 4

#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l" /* other page, no cursor, no wrapping */
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define GO_HOME "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_BELOW "\033[J"

/* The terminal as a screen that is redrawn, with its keys and signals. All zeros is closed. */
struct screen {
    bool is_open;
    bool interactive; /* false in a pipe: nothing is cleared, and no key is read */
    bool has_keys;
    struct termios saved_mode;
    sigset_t saved_mask;
    int signal_fd;
};

/* Results of screen_wait() that are no keys. */
enum {
    SCREEN_TIMEOUT = 0x100,
    SCREEN_REDRAW,
    SCREEN_QUIT,
};

struct top {
    const struct invocation *call;
    struct analysis analysis;
    struct listing listing;
    uint64_t interval_ns, count;
    struct screen screen;
    bool paused;
    uint64_t resolver_made_ns;
    struct profile *profile; /* the latest */
    char *error;             /* why there is no newer one */
};

static const struct flag top_flags[] = {
    {"last", 0, "DURATION", "the time that the table covers (default: 10s)", flag_duration,
     offsetof(struct top, analysis.window.last_ns)},
    {"interval", 'd', "DURATION", "the time between refreshes (default: 2s)", flag_duration,
     offsetof(struct top, interval_ns)},
    {"count", 0, "N", "end after N tables (default in a pipe: 1)", flag_count,
     offsetof(struct top, count)},
    {0},
};

static void screen_enter(struct screen *screen)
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

static void screen_leave(const struct screen *screen)
{
    if (!screen->interactive)
        return;
    fputs(LEAVE_SCREEN, stdout);
    fflush(stdout);
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved_mode);
}

/* Blocks the signals that would leave the terminal in disorder, so call it before any thread. */
static int screen_open(struct screen *screen)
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
    screen_enter(screen);
    return 0;
}

static void screen_done(struct screen *screen)
{
    if (!screen->is_open)
        return;
    screen_leave(screen);
    close_fd(&screen->signal_fd);
    pthread_sigmask(SIG_SETMASK, &screen->saved_mask, NULL);
    screen->is_open = false;
}

/* Line by line, since clearing the whole screen first would flicker. */
static void screen_show(const struct screen *screen, const char *text)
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
        screen_leave(screen);
        raise(SIGSTOP);
        screen_enter(screen);
    }
    return info.ssi_signo == SIGTSTP || info.ssi_signo == SIGWINCH ? SCREEN_REDRAW : SCREEN_QUIT;
}

/* Returns a key or a SCREEN_ value, at the latest when CLOCK_MONOTONIC reaches DEADLINE_NS. */
static int screen_wait(struct screen *screen, uint64_t deadline_ns)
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

static void top_done(struct top *top)
{
    screen_done(&top->screen);
    free(top->error);
    profile_freep(&top->profile);
    resolver_freep(&top->analysis.selection.resolver);
    analysis_done(&top->analysis);
}

static void renew_resolver(struct top *top)
{
    struct selection *selection = &top->analysis.selection;

    if (selection->resolver && monotonic_ns() - top->resolver_made_ns < RESOLVER_LIFETIME_NS)
        return;
    resolver_freep(&selection->resolver);
    selection->resolver = selection_new_resolver(selection);
    top->resolver_made_ns = monotonic_ns();
}

static int refresh(struct top *top)
{
    struct query_request request = {.dimensions = listing_dimensions(&top->listing)};
    struct profile *profile;
    int r = analysis_attach(&top->analysis, top->call);

    if (r < 0)
        return r;
    if (!top->analysis.access.live)
        return fail(-ENOTCONN, "no daemon records into %s; start perfcompd, or use perfctl report",
                    top->analysis.access.path);
    if (!top->analysis.access.cut_wall_ns)
        return fail(-ENOENT, "session %s is not recording; use perfctl start, or perfctl report",
                    top->call->session);
    renew_resolver(top);
    r = analysis_run(&top->analysis.selection, request, NULL, &profile);
    if (r < 0)
        return r;
    profile_freep(&top->profile);
    top->profile = profile;
    return 0;
}

/* Once there is a table, a failure is not fatal: the daemon or the session may be restarting. */
static int refresh_or_wait(struct top *top)
{
    int r = refresh(top);

    if (r < 0 && !top->profile)
        return r;
    free(top->error);
    top->error = NULL;
    if (r < 0)
        top->error = xstrdup(top->analysis.access.live ? error_text(r) : "the daemon is down");
    return 0;
}

static bool shows_waits(const struct top *top)
{
    return top->analysis.selection.waits.time != TIME_CPU;
}

static void print_table(const struct top *top, const struct terminal *terminal)
{
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_(report_done) struct report report = {0};
    struct listing listing = top->listing;
    size_t used;

    if (top->error)
        labels_set(&summary.fields, "Waiting", top->error);
    else
        analysis_summarise(&summary, &top->analysis.selection, top->profile);
    if (top->screen.has_keys)
        labels_set(&summary.fields, "Keys",
                   top->paused ? "PAUSED: space resumes, q quits"
                   : shows_waits(top)
                       ? "q quit, space pause, s sort; by function, binary, comm, pid, "
                         "thread, unit, wait, waker: f b c p t u w k"
                       : "q quit, space pause, s sort; by function, binary, comm, pid, "
                         "thread, unit: f b c p t u");
    used = summary_print(&summary, terminal) + LINES_AROUND_ROWS;
    if (top->screen.interactive && terminal->height)
        listing.limit = MIN(listing.limit, MAX(terminal->height, used + 1) - used);
    /* The last table would pass for a live one. */
    if (!top->error && report_build(&report, top->profile, &listing, (struct focus){0}) >= 0)
        report_print(&report, terminal);
}

static void draw(const struct top *top)
{
    struct terminal terminal = terminal_describe(stdout);
    _cleanup_free_ char *text = NULL;
    size_t size;

    terminal.out = open_memstream(&text, &size);
    if (!terminal.out)
        out_of_memory();
    print_table(top, &terminal);
    if (!top->screen.interactive && top->count != 1)
        fputc('\n', terminal.out);
    if (fclose(terminal.out) != 0)
        out_of_memory();
    screen_show(&top->screen, text);
}

/* True if KEY chooses a grouping, which takes a new query. */
static bool regroup(struct top *top, int key)
{
    static const char *const names[] = {"function", "binary", "comm", "pid", "thread", "unit"};

    if (shows_waits(top) && (key == 'w' || key == 'k')) {
        top->listing.key = key == 'w' ? &group_by_wait : &group_by_waker;
        return true;
    }
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (key == names[i][0])
            return group_key_find(names[i], &top->listing.key) >= 0;
    return false;
}

/* Serves the keys until it is time for the next table (true) or to end (false). */
static bool wait_for_next(struct top *top)
{
    uint64_t deadline = monotonic_ns() + top->interval_ns;

    for (;;) {
        int key = screen_wait(&top->screen, top->paused ? monotonic_ns() + NS_PER_DAY : deadline);

        if (key == SCREEN_QUIT || key == 'q')
            return false;
        if (key == SCREEN_TIMEOUT || regroup(top, key))
            return true;
        top->paused ^= key == ' ';
        top->listing.by_total ^= key == 's';
        if (top->screen.interactive)
            draw(top);
    }
}

static int follow(struct top *top)
{
    for (uint64_t shown = 1;; shown++) {
        int r = refresh_or_wait(top);

        if (r < 0)
            return r;
        draw(top);
        if (shown == top->count || ferror(stdout) || !wait_for_next(top))
            break;
    }
    /* The screen's page goes away, so a counted run leaves its last table on the usual one. */
    if (top->screen.interactive && top->count) {
        screen_done(&top->screen);
        top->screen = (struct screen){0};
        draw(top);
    }
    return top->error && top->count ? fail(-ENOTCONN, "no table: %s", top->error) : 0;
}

static int run_top(struct invocation *call)
{
    _cleanup_(top_done) struct top top = {
        .call = call,
        .interval_ns = DEFAULT_INTERVAL_NS,
        .analysis = {.window.last_ns = DEFAULT_LAST_NS, .selection.quiet = true},
    };
    const struct flag_group groups[] = {
        {.flags = top_flags, .target = &top},
        {.title = "Table", .flags = listing_flags, .target = &top.listing},
        {.title = "Waits", .flags = wait_flags, .target = &top.analysis.selection.waits},
        {.title = "Filter", .flags = filter_flags, .target = &top.analysis.selection.filter},
        {0},
    };
    int r = command_parse(call, groups);

    if (r <= 0)
        return r;
    if (top.interval_ns < SHORTEST_INTERVAL_NS)
        return fail(-EUSAGE, "--interval is too short; use %s or more",
                    format_duration_exact(SHORTEST_INTERVAL_NS).text);
    r = screen_open(&top.screen);
    if (r < 0)
        return r;
    listing_set_defaults(&top.listing, top.screen.interactive ? SIZE_MAX : LISTING_DEFAULT_LIMIT,
                         &top.analysis.selection);
    if (!top.screen.interactive && !top.count)
        top.count = 1;
    return follow(&top);
}

const struct command top_command = {
    .name = "top",
    .synopsis = "[NAME] [FILTER] [--by KEY] [--last DURATION]",
    .summary = "show report's table, live",
    .details =
        KEYS_HELP "On a terminal q quits, space pauses, s sorts by self or total time, and f, b,\n"
                  "c, p, t and u group by function, binary, comm, pid, thread and unit. With\n"
                  "--waits or --wall, w and k group by wait and waker.\n"
                  "\n"
                  "Examples:\n"
                  "  perfctl top --unit nginx\n"
                  "  perfctl top --by comm --last 1m\n",
    .takes = COMMAND_TAKES_SESSION,
    .run = run_top,
};
