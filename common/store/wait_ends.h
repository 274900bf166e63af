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
 * Adds what the next COUNT segments of the same boot say of the waits that outlast entry INDEX.
 * What cannot be read costs only wakers.
 */
void wait_ends_read_after(struct wait_ends *ends, const struct catalog *waits, size_t index,
                          size_t count);

/* NULL if there is no note. */
const struct waker *wait_ends_find(const struct wait_ends *ends, uint32_t tid, uint64_t began_ns);
