/*
 * Who ended the waits that went on past a round. Their pieces cannot say, so a note in a later
 * round or segment does. One thread fills it; then any may read.
 */
#pragma once

#include "base/map.h"
#include "store/catalog.h"

/* Further notes are passed over, and their waits have no waker. */
#define WAIT_ENDS_MAX (1024 * 1024)

/* All zeros is empty. */
struct wait_ends {
    struct map by_wait; /* struct wait_end */
};

/* Leaves it empty. */
void wait_ends_done(struct wait_ends *ends);

/* Adds SEGMENT's notes on waits that began before BEFORE_NS. Damaged context is passed over. */
void wait_ends_read(struct wait_ends *ends, const struct segment *segment, uint64_t before_ns);

/*
 * Adds the notes in the segments of WAITS that come after one in WINDOW, by CATALOG_LATER_WAITS at
 * most, on the waits of earlier segments. Entries before FIRST are passed over. What cannot be read
 * costs only wakers.
 */
void wait_ends_read_later(struct wait_ends *ends, const struct catalog *waits, size_t first,
                          const struct window *window);

/* NULL if there is no note. */
const struct waker *wait_ends_find(const struct wait_ends *ends, uint32_t tid, uint64_t began_ns);
