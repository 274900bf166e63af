/* What `perfctl serve` offers, and what one request asks of it. */
#pragma once

#include "config/flags.h"
#include "query/query.h"
#include "web/server.h"

/* All is borrowed but the resolvers. Only a lane's own resolver changes while the server runs. */
struct site {
    /* Its window and waits are the page's first choice. Its filter always holds. */
    const struct selection *selection;
    const struct flag *filter_flags;
    const char *title;
    const char *words; /* that name the source in a command */
    /* Has a running daemon put its latest samples in the store. Any lane; may be NULL. */
    void (*refresh)(const void *context);
    const void *context;
    /* They keep their symbols from one request to the next. */
    struct resolver *resolvers[SERVER_LANES];
};

void site_done(struct site *site);

/*
 * The site's selection, narrowed by a request. No request names a file: it has only times, the
 * values of filters, and a choice of waits. All zeros is empty.
 */
struct question {
    struct selection selection; /* a shallow copy */
    struct filter filter;       /* the request's own */
    struct wall_range times;
};

int question_read(struct question *question, struct site *site, struct exchange *exchange);
void question_done(struct question *question);

/* 1 and the window in the parameter NAME, or 0 if there is none. */
int window_parameter(const struct exchange *exchange, const char *name,
                     struct selection_window *ret);

/* Opens and runs a query. That nothing matches is no failure. */
int run_query(const struct selection *selection, unsigned dimensions, uint64_t step_ns,
              struct profile **ret);
