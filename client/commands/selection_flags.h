/* The flags that say what a command is asked about: SOURCE, WINDOW and FILTER. */
#pragma once

#include "config/flags.h"
#include "query/selection.h"

struct window_options {
    /* As typed, and borrowed. They are parsed once "now" is known. */
    const char *since, *until, *around;
    uint64_t last_ns, span_ns;
    bool all;
};

/*
 * 1 and the window, or 0 if no flag names one: the default is the caller's. `--last` and relative
 * times count from NOW. Flags that contradict each other are -EUSAGE.
 */
int window_options_resolve(const struct window_options *options, struct instant now,
                           struct window *ret);

/* The same for a query. NOW_NS is as for window_now(). */
int window_options_select(const struct window_options *options, int64_t now_ns,
                          struct selection_window *ret);

/* The elapsed instant at WALL_NS, which is recent; 0 is now. */
struct instant window_now(int64_t wall_ns);

extern const struct flag source_flags[]; /* for a struct selection */
extern const struct flag window_flags[]; /* for a struct window_options */
extern const struct flag wait_flags[];   /* for a struct wait_choice */
extern const struct flag filter_flags[]; /* for a struct filter */

#define KINDS_HELP                                                                     \
    "KIND is cpu, throttled, disk, memory, lock, network, pipe, poll, sleep, child,\n" \
    "other or all.\n\n"

/* Appends to a struct selection_paths. */
flag_setter flag_path_list;
