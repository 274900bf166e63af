/* Decides what to delete. No I/O, no clock and no locks: all that it needs is passed in. */
#pragma once

#include "disk/boots.h"
#include "store/segment_name.h"
#include "store/trims.h"

struct kept_segment {
    struct segment_name name;
    struct span span; /* all zeros if the file is too damaged to tell */
    uint64_t bytes, samples;
};

/* How many segments each limit takes. The oldest go for keep-time, and the rest in this order. */
struct expiry {
    size_t by_time, by_size[N_SIZE_LIMITS];
};

/* One session. */
struct retention_session_dir {
    const struct kept_segment *segments; /* those not being written, oldest first */
    size_t count;
    uint64_t open_footprint;
    struct retention retention;
    uint64_t pinned_from; /* a sequence, or UINT64_MAX */
    bool is_recording;

    /* The decision: this many of the oldest go. */
    size_t n_expired;
    struct expiry expired_by;
};

struct retention_input {
    struct instant now;
    struct boots *boots;
    uint64_t max_size;
    uint64_t other_bytes;   /* in the store, but no segments */
    uint64_t extra_bytes;   /* that are to be written */
    uint64_t missing_bytes; /* by which the file system is short of keep-free, with those */
    uint64_t held_bytes;    /* keep-free does not shrink the store below this */
};

struct retention_outcome {
    bool exceeds_max_size, lacks_free_space; /* even after the deletions */
    uint64_t freed_bytes;
    uint64_t next_expiry_ns; /* from now, or UINT64_MAX */
};

/* The disk space that a file of BYTES takes. */
uint64_t retention_footprint(uint64_t bytes);

/* How long ago the oldest segment began. Sets AGES, if not NULL, to how long ago each ended. */
uint64_t retention_ages(const struct kept_segment *segments, size_t count, struct boots *boots,
                        const struct instant *now, uint64_t *ages);

struct retention_outcome retention_decide(const struct retention_input *input,
                                          struct retention_session_dir *dirs, size_t n_dirs);
