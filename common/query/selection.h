/*
 * What a query reads: which files, which time and which samples. A shallow copy with other inputs
 * or another window is a valid selection, as long as only the original is given to
 * selection_done(). Threads may share one that nobody changes, unless it has a resolver.
 */
#pragma once

#include "base/progress.h"
#include "input/shown_frames.h"
#include "query/filter.h"
#include "query/wait_choice.h"
#include "segment/window.h"

#include <string.h>

/* All zeros is the default: a session's last five recorded minutes, or all of the inputs. */
struct selection_window {
    bool is_given;
    struct window bounds;
    uint64_t last_ns;  /* if not 0, the inputs' last so long, in place of the bounds */
    bool may_be_empty; /* a window in which nothing was recorded gives no rows, not -ERANGE */
};

struct selection_paths {
    ARRAY(const char *) list; /* the strings are borrowed */
};

struct resolver;

/* It owns the lists and the filter. All else is borrowed. */
struct selection {
    /* Files, bundles, folders or "-". With none, the session in `store` is read. */
    struct selection_paths inputs;
    const char *store;            /* needed without inputs; with them, one more place for symbols */
    const char *session;          /* NULL unless it was named */
    const char *event;            /* NULL: the first that has samples */
    struct selection_paths hosts; /* globs: only the files of these hosts */
    const char *host;             /* of those, only the one of this name; or NULL */
    struct wait_choice waits;
    struct selection_window window;
    struct filter filter;

    struct selection_paths symbol_dirs;
    bool lines, no_inline;
    enum shown_frames frames;
    /* If not NULL, it is used in place of a new one, and keeps its symbols between queries. */
    struct resolver *resolver;

    uint64_t jobs; /* 0: one for each CPU */
    struct observer observer;
    bool quiet; /* leaves out the warnings that the next query would repeat */
};

void selection_done(struct selection *selection);

/* One that names frames as the selection asks. The caller frees it. */
struct resolver *selection_new_resolver(const struct selection *selection);

/* That of `waits`; but naming the event of waits asks for them too. */
static inline enum time_choice selection_time(const struct selection *selection)
{
    bool names_waits = selection->event && strcmp(selection->event, WAIT_EVENT_NAME) == 0;

    return selection->waits.time == TIME_CPU && names_waits ? TIME_WAITS : selection->waits.time;
}
