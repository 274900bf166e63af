/*
 * Joins a window of one session into a file that stands alone and is itself a segment. Chunks are
 * copied as they are, and only those at the edges are cut, so the cost follows the window. Damaged
 * chunks are left out and become gaps. Any thread; it blocks on the disk.
 */
#pragma once

#include "store/catalog.h"

/* A run of a catalog's entries that can share a file: one boot, event and kernel map. */
struct snapshot_part {
    size_t first, count;
};

struct snapshot_plan {
    const struct catalog *catalog; /* borrowed */
    struct window window;
    ARRAY(struct snapshot_part) parts; /* at least one */
};

struct snapshot_options {
    bool uncompressed;
    const char *reason; /* of an incident, or NULL */
};

struct snapshot_result {
    struct segment_summary summary;
    uint64_t bytes;
};

/* A window outside the recording is -ERANGE. */
int snapshot_plan_make(const struct catalog *catalog, const struct window *window,
                       struct snapshot_plan *ret);
void snapshot_plan_done(struct snapshot_plan *plan);

/* Writes one part to FD, an empty read-write file, and adds its gaps to GAPS if not NULL. */
int snapshot_write(const struct snapshot_plan *plan, size_t part,
                   const struct snapshot_options *options, int fd, struct snapshot_result *ret,
                   struct gaps *gaps);
