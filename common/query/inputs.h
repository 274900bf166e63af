/* From the paths or the session of a selection to files, and to the folders with their symbols. */
#pragma once

#include "base/intern.h"
#include "input/bundle.h"
#include "query/selection.h"
#include "store/catalog.h"

/* A file or `--threads` folder that perf wrote, or a conversion of one. */
struct loose_input {
    char *path;
    bool was_named; /* and not found in a folder: failing to read it is an error */
};

/* A temporary file, and what to call it in messages. */
struct input_alias {
    char *path, *name;
};

/* All zeros is empty. */
struct inputs {
    struct catalog catalog; /* what the daemon wrote, and snapshots of it */
    struct catalog waits;   /* the same for the wait stream; a session's only if it is asked for */
    ARRAY(struct loose_input) loose;
    struct intern symbol_folders; /* that came with the files */
    char *store_symbols;

    ARRAY(struct input_alias) aliases;
    ARRAY(struct bundle) bundles;
    ARRAY(int) spools;
};

/* Of a session it takes only what WINDOW needs, as catalog_load_window() does. */
int inputs_gather(struct inputs *inputs, const struct selection *selection,
                  const struct window *window);
void inputs_done(struct inputs *inputs);

const char *inputs_name_of(const struct inputs *inputs, const char *path);

/* Adds each `symbols` folder beside PATH or a little above it, as in a store or a bucket. */
void inputs_seek_symbols(struct inputs *inputs, const char *path);

/* Opens PATH, which may be "-". 1 if it could not seek, and was copied to a nameless file. */
int input_open(const char *path, int *ret_fd);
const char *input_name(const char *path);
