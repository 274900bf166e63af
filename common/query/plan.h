/* Which files a query reads, and which times of each. Once made, any thread may read it. */
#pragma once

#include "input/source.h"
#include "query/inputs.h"

/* The part of one span that lies in the window. */
struct stretch {
    struct span span;
    /* The sample times that belong to it: wider where the window does not cut a finished file. */
    struct validity accepts;
};

/* Who took a file's samples, and how. */
struct sampling {
    uint64_t host, event; /* hashes of their names */
    uint64_t period_ns;   /* of a clock that a session recorded; otherwise 0 */
    bool is_selective;    /* only some tasks were kept, but `lost` counts the samples of all */
    bool is_of_waits;
};

struct planned_file {
    const struct catalog_entry *entry; /* NULL for a loose input */
    const char *path, *name;
    uint64_t bytes;
    struct source *source;           /* if planning had to read it, and it is the only one */
    struct span span;                /* of a loose input, whatever the window */
    ARRAY(struct stretch) stretches; /* at least one */
    struct sampling sampling;
    bool has_waits;
    struct gaps gaps; /* those inside the file, not cut to the window */

    /* Equal for files that could hold the same sample. */
    uint64_t origin;
    /* The sample times at which another file of that origin was recording too. */
    struct validity shared;
};

/* All zeros is empty. */
struct plan {
    struct inputs inputs;
    enum time_choice time;            /* as asked for; but inputs that hold only waits show those */
    ARRAY(struct planned_file) files; /* a session's are oldest first */
    uint64_t bytes;
    struct window window;
    struct gaps gaps;
    int64_t start_ns, end_ns;
    bool clock_estimated;
};

int plan_make(struct plan *plan, const struct selection *selection,
              const struct source_environment *environment);
void plan_done(struct plan *plan);

/* Opens a file that has no `source`. 1, or 0 if it has expired since it was listed. */
int plan_open_file(const struct planned_file *file, const struct source_environment *environment,
                   struct source **ret);
