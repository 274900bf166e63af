/*
 * What a command is asked about: SOURCE, WINDOW and FILTER, and the flags that say it. All zeros
 * is "nothing was typed". A shallow copy with other inputs or another window is a valid selection,
 * as long as only the original is given to selection_done(). Threads may share one that nobody
 * changes.
 *
 *     {"Source", source_flags, &selection}, {"Window", window_flags, &selection.window},
 *     {"Filter", filter_flags, &selection.filter}
 */
#pragma once

#include "config/flags.h"
#include "config/moment.h"
#include "query/filter.h"
#include "segment/window.h"

struct window_options {
    /* As typed, and borrowed. They are parsed once "now" is known. */
    const char *since, *until, *around;
    uint64_t last_ns, span_ns;
    bool all;
    /* For programs: exactly [start_ns, end_ns) of the wall clock. */
    bool exact;
    int64_t start_ns, end_ns;
};

/*
 * 1 and the window, or 0 if no flag names one: the default is the caller's. `--last` ends at END,
 * and relative times count from NOW. Flags that contradict each other are -EUSAGE.
 */
int window_options_resolve(const struct window_options *options, struct instant now,
                           struct instant end, struct window *ret);

/* The elapsed instant at WALL_NS, which is recent; 0 is now. */
struct instant window_now(int64_t wall_ns);

struct selection_paths {
    ARRAY(const char *) list; /* the strings are borrowed */
};

struct resolver;

struct selection {
    /* Files, bundles, folders or "-". With none, the session in `store` is read. */
    struct selection_paths inputs;
    struct selection_paths symbol_dirs;
    const char *event; /* NULL: the first that has samples */
    uint64_t jobs;     /* 0: one for each CPU */
    bool lines;
    struct window_options window;
    struct filter filter;

    /* Set by the caller, not by flags. Borrowed. */
    const char *store;   /* needed without inputs; with them, one more place for symbols */
    const char *session; /* NULL unless it was named */
    int64_t now_ns;      /* the wall time up to which a running session is on disk, or 0 */
    bool quiet;          /* no progress and no warnings */
    /* If not NULL, it is used in place of a new one, and keeps its symbols between queries. */
    struct resolver *resolver;
};

void selection_done(struct selection *selection);

extern const struct flag source_flags[]; /* for a struct selection */
extern const struct flag window_flags[]; /* for a struct window_options */
extern const struct flag filter_flags[]; /* for a struct filter */

/* Appends to a struct selection_paths. */
flag_setter flag_path_list;
