/* Writes a recording anew, record by record: for `convert`, and for filtered snapshots. */
#pragma once

#include "base/progress.h"
#include "query/filter.h"
#include "query/wait_choice.h"

struct rewrite_options {
    /* Keeps the samples that pass, and only the context that they need. May be NULL. */
    const struct filter *filter;
    const struct wait_choice *waits; /* of a wait segment, keeps only these. May be NULL */
    int level;                       /* of zstd; 0 stores chunks as they are */
    bool uncompressed;               /* bare records, no chunks */
    bool unwind;                     /* replaces stack copies by call chains */
    const char *const *symbol_dirs;  /* where else to look for binaries to unwind; ends with NULL */
    struct observer observer;
};

struct rewrite_result {
    uint64_t samples_read, samples, bytes;
    bool has_match;              /* some sample passed the filter, if only as an idle wait */
    uint64_t unwound, truncated; /* stacks */
    uint32_t damaged;            /* parts of the input left out, each with a warning */
};

/*
 * Reads the regular file or `--threads` folder INPUT_FD, which messages call NAME, and writes to
 * OUTPUT_FD, an empty regular file. Both are borrowed. A segment keeps its description and gaps. A
 * filter that matches nothing is no error: see `samples`.
 */
int rewrite_recording(int input_fd, const char *name, int output_fd,
                      const struct rewrite_options *options, struct rewrite_result *ret);

/* Writes the finished recording FD to an output that cannot seek, in perf's pipe form if need be.
 */
int rewrite_copy_out(int fd, int to_fd);
