/*
 * Cuts a wait segment to a window. A piece bears the time of its end, and so does its context. So
 * the pieces that reach past the window's end are held back with the context after that end, and
 * both are written as one last round, at the window's last nanosecond. One thread.
 */
#pragma once

#include "base/map.h"
#include "segment/segment_writer.h"
#include "store/wait_ends.h"

/* Set the two times, and leave the rest zero. */
struct wait_cut {
    uint64_t since_ns, until_ns;
    struct buffer context, samples; /* that are held back */
    struct map threads, processes;  /* of those samples: the time that the latest had */
    uint64_t latest_ns;
};

void wait_cut_done(struct wait_cut *cut);

/* These append to OUT what can be written now. */
void wait_cut_samples(struct wait_cut *cut, struct cursor records, struct buffer *out);
void wait_cut_context(struct wait_cut *cut, struct cursor records, struct buffer *out);

/* Keeps those of ENDS that are of the window's waits. */
void wait_cut_add_ends(struct wait_cut *cut, const struct wait_ends *ends);

/* Writes the last round. */
int wait_cut_finish(struct wait_cut *cut, struct segment_writer *writer);
