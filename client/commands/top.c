#include "commands/analysis.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/resolver.h"
#include "views/report.h"
#include "views/screen.h"

#define DEFAULT_INTERVAL_NS (2 * NS_PER_SEC)
#define DEFAULT_LAST_NS (10 * NS_PER_SEC)
/* Each refresh makes the daemon end a round and sync. */
#define SHORTEST_INTERVAL_NS (100 * NS_PER_MS)
/* A resolver remembers every binary, also those whose symbols had not been saved yet. */
#define RESOLVER_LIFETIME_NS (20 * NS_PER_SEC)
/* A blank line, the titles, the count of further rows, and the line that the cursor is on. */
#define LINES_AROUND_ROWS 4

struct top {
    const struct invocation *call;
    struct subject subject;
    struct listing listing;
    uint64_t interval_ns, count;
    struct screen screen;
    bool paused;
    uint64_t resolver_made_ns;
    struct profile *profile; /* the latest */
    char *trouble;           /* why there is no newer one */
};

static const struct flag top_flags[] = {
    {"last", 0, "DURATION", "the time that the table covers (default: 10s)", flag_duration,
     offsetof(struct top, subject.window.last_ns)},
    {"interval", 'd', "DURATION", "the time between refreshes (default: 2s)", flag_duration,
     offsetof(struct top, interval_ns)},
    {"count", 0, "N", "end after N tables (default in a pipe: 1)", flag_count,
     offsetof(struct top, count)},
    {0},
};

static void top_done(struct top *top)
{
    screen_done(&top->screen);
    free(top->trouble);
    profile_freep(&top->profile);
    resolver_freep(&top->subject.selection.resolver);
    subject_done(&top->subject);
}

static void renew_resolver(struct top *top)
{
    struct selection *selection = &top->subject.selection;

    if (selection->resolver && monotonic_ns() - top->resolver_made_ns < RESOLVER_LIFETIME_NS)
        return;
    resolver_freep(&selection->resolver);
    selection->resolver = resolver_new(selection->lines);
    top->resolver_made_ns = monotonic_ns();
}

static int refresh(struct top *top)
{
    struct query_request request = {.dimensions = top->listing.key->dimensions};
    struct profile *profile;
    int r = subject_attach(&top->subject, top->call);

    if (r < 0)
        return r;
    if (!top->subject.access.live)
        return fail(-ENOTCONN, "no daemon records into %s; start perfcompd, or use perfctl report",
                    top->subject.access.path);
    if (!top->subject.access.cut_wall_ns)
        return fail(-ENOENT, "session %s is not recording; use perfctl start, or perfctl report",
                    top->call->session);
    renew_resolver(top);
    r = subject_run(&top->subject.selection, request, NULL, &profile);
    if (r < 0)
        return r;
    profile_freep(&top->profile);
    top->profile = profile;
    return 0;
}

/* Once there is a table, a failure is taken to pass: the daemon or the session may be restarting.
 */
static int refresh_or_wait(struct top *top)
{
    int r = refresh(top);

    if (r < 0 && !top->profile)
        return r;
    free(top->trouble);
    top->trouble = NULL;
    if (r < 0)
        top->trouble = xstrdup(top->subject.access.live ? error_text(r) : "the daemon is down");
    return 0;
}

static void print_table(const struct top *top, const struct terminal *terminal)
{
    _cleanup_(summary_done) struct summary summary = {0};
    _cleanup_(report_done) struct report report = {0};
    struct listing listing = top->listing;
    size_t used;

    if (top->trouble)
        labels_set(&summary.fields, "Waiting", top->trouble);
    else
        subject_summarise(&summary, &top->subject.selection, top->profile);
    if (top->screen.has_keys)
        labels_set(&summary.fields, "Keys",
                   top->paused ? "PAUSED: space resumes, q quits"
                               : "q quit, space pause, s sort; by function, binary, comm, pid, "
                                 "thread, unit: f b c p t u");
    used = summary_print(&summary, terminal) + LINES_AROUND_ROWS;
    if (top->screen.interactive && terminal->height)
        listing.limit = MIN(listing.limit, MAX(terminal->height, used + 1) - used);
    /* The last table would pass for a live one. */
    if (!top->trouble && report_build(&report, top->profile, &listing, NULL) >= 0)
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
    return top->trouble && top->count ? fail(-ENOTCONN, "no table: %s", top->trouble) : 0;
}

static int run_top(struct invocation *call)
{
    _cleanup_(top_done) struct top top = {
        .call = call,
        .interval_ns = DEFAULT_INTERVAL_NS,
        .subject = {.window.last_ns = DEFAULT_LAST_NS, .selection.quiet = true},
    };
    const struct flag_group groups[] = {
        {.flags = top_flags, .target = &top},
        {.title = "Table", .flags = listing_flags, .target = &top.listing},
        {.title = "Filter", .flags = filter_flags, .target = &top.subject.selection.filter},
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
    listing_settle(&top.listing, top.screen.interactive ? SIZE_MAX : LISTING_DEFAULT_LIMIT,
                   &top.subject.selection);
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
                  "c, p, t and u group by function, binary, comm, pid, thread and unit.\n"
                  "\n"
                  "Examples:\n"
                  "  perfctl top --unit nginx\n"
                  "  perfctl top --by comm --last 1m\n",
    .takes = COMMAND_TAKES_SESSION,
    .run = run_top,
};
