/*
 * Copies windows of segments in the stored form to a writer, one after another, leaving out what is
 * damaged: for snapshots and repair. One thread.
 */
#pragma once

#include "base/map.h"
#include "segment/segment_writer.h"
#include "store/wait_ends.h"

/* Set `writer`, and leave the rest zero. */
struct join {
    struct segment_writer *writer; /* borrowed */
    bool skips_late_names;         /* may be set too: nothing is added from later segments */
    struct wait_ends later_ends;   /* likewise: from the segments after the window */
    struct map tasks;              /* the tids that the copied context has named */
    struct chunk_decoder decoder;
    struct buffer records;
};

void join_done(struct join *join);
int join_segment(struct join *join, const struct segment *segment, const struct window *window);

/* Records the part of GAP inside WINDOW. */
void join_gap(struct join *join, const struct gap *gap, const struct window *window);
