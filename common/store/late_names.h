/*
 * A runtime may name its JIT code minutes after it ran, and the name is then stored in a later
 * round or segment. This fetches such names for the programs of one segment. One thread.
 */
#pragma once

#include "base/map.h"
#include "segment/segment.h"

/* The programs of the context read so far. All zeros is empty. */
struct late_names {
    struct map programs; /* by pid */
    bool has_jit_code;
};

/* Leaves it empty. */
void late_names_done(struct late_names *late);

/* RECORDS are a chunk of context in the stored form. Chunks come in the segment's order. */
void late_names_note_context(struct late_names *late, struct cursor records);

/*
 * Appends the names as JIT notes with the last time before END_NS. They are sought from SEGMENT's
 * chunk FIRST on, and in the later segments of its folder. What cannot be read there is passed
 * over.
 */
void late_names_fetch(const struct late_names *late, const struct segment *segment, size_t first,
                      uint64_t end_ns, struct buffer *out);
