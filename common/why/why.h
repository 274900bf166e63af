/*
 * What was different in a window, over CPU time and waits. The same data always gives the same
 * answer. It prints nothing, and may run on several threads at once, as queries do.
 */
#pragma once

#include "query/selection.h"
#include "why/finding.h"

#define WHY_FINDINGS_MAX 5

/* A longer window is searched by each service's totals, and only its greatest change explained. */
#define WHY_WINDOW_MAX_NS (30 * NS_PER_MIN)

/* All zeros is empty. */
struct why {
    struct wall_range window, base;
    bool base_is_apart; /* otherwise it encloses the window */
    uint64_t window_recorded_ns, base_recorded_ns;
    bool has_waits, has_many_hosts;
    ARRAY(struct finding) findings; /* causes by their cost, each before what follows from it */
    size_t left_out;                /* lesser findings */
    struct gaps gaps;
    struct string_list notes;
};

/* BASE is NULL for the time around the selection's window. Standard input cannot be a source. */
int why_run(const struct selection *selection, const struct selection_window *base,
            struct why *ret);
void why_done(struct why *why);
