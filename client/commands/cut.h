/*
 * The files of a snapshot, from the store up to the moment before they get their names. A cut owns
 * its files, and is for one thread.
 */
#pragma once

#include "base/output.h"
#include "query/filter.h"
#include "store/snapshot.h"

struct cut_file {
    struct output output;    /* unless it is staged */
    int fd;                  /* its own descriptor of the finished contents */
    struct segment *segment; /* those, read back */
};

/* All zeros is empty. */
struct cut {
    ARRAY(struct cut_file) files;
    struct gaps gaps;
};

struct cut_request {
    const char *path; /* where the files will go; NULL stages them in nameless scratch files */
    const struct filter *filter;
    bool uncompressed;
};

void cut_done(struct cut *cut);

/* Makes a file of each part, but for those in which the filter matches nothing. */
int cut_make(struct cut *cut, const struct snapshot_plan *plan, const struct cut_request *request);

/* Gives the files their names: PATH for one, or else PATH.1, PATH.2 and so on. */
int cut_commit(struct cut *cut, bool keep_old);
