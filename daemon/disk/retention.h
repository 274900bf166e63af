/* Decides what to delete. No I/O, no clock and no locks: all that it needs is passed in. */
#pragma once

#include "disk/boots.h"
#include "store/segment_name.h"
#include "store/trims.h"

#include <stdint.h>

struct kept_segment {
    struct segment_name name;
    struct span span; /* all zeros if the file is too damaged to tell */
    uint64_t bytes, samples;
    uint64_t unpacked_bytes; /* of an archive: what the segment took */
    uint8_t packing_failures;
};

/* How many segments each limit takes. The oldest go for keep-time, and the rest in this order. */
struct expiry {
    size_t by_time, by_size[N_SIZE_LIMITS];
};

/* One stream of a session. */
struct retention_session_dir {
    const struct kept_segment *segments; /* those not being written, oldest first */
    size_t count;
    uint64_t open_footprint;
    struct retention retention;
    uint64_t pinned_from; /* a sequence, or UINT64_MAX */
    bool is_recording;
    /* Set for a wait stream, whose keep-size then covers both streams. */
    const struct retention_session_dir *cpu_stream;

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

/* What both streams of a session may take by default, where its CPU stream may take KEEP_SIZE. */
static inline uint64_t retention_size_with_waits(uint64_t keep_size)
{
    return keep_size + keep_size / 2;
}

/* The disk space that a file of BYTES takes. */
uint64_t retention_footprint(uint64_t bytes);

/* How long ago the oldest segment began. Sets AGES, if not NULL, to how long ago each ended. */
uint64_t retention_ages(const struct kept_segment *segments, size_t count, struct boots *boots,
                        const struct instant *now, uint64_t *ages);

struct retention_outcome retention_decide(const struct retention_input *input,
                                          struct retention_session_dir *dirs, size_t n_dirs);

/*
 * How the store's limits are shared between segments, symbols and incidents. FOOTPRINT is the disk
 * space of all segments, plus space_other_bytes().
 */

/* For either limit: 10% of the file system; and the smaller of 5% and 2 GiB. */
#define DISK_MANAGER_LIMIT_DEFAULT UINT64_MAX

struct disk_manager_limits {
    uint64_t max_size, keep_free;
    uint64_t keep_free_percent; /* of the file system; unless 0, it stands for keep_free */
};

struct store_space {
    struct disk_manager_limits configured;
    struct disk_manager_limits limits; /* with defaults worked out */
    uint64_t disk_bytes, free_bytes;   /* of the file system */
    uint64_t symbol_bytes, incident_bytes;
    uint64_t held_bytes; /* the footprint that the store may keep, however full the disk gets */
};

/* Call it when `configured` or `disk_bytes` has changed. */
void space_apply_limits(struct store_space *space);

/*
 * What symbols and incidents count towards max-size. After max-size was lowered, symbols count for
 * less than they take: the excess goes as segments are deleted and their symbols collected, whereas
 * deleting segments until it fits would leave none.
 */
uint64_t space_other_bytes(const struct store_space *space);

/* How many more bytes of symbols max-size allows. */
uint64_t space_symbol_room(const struct store_space *space, uint64_t footprint);

/* By how much max-size falls short of the room that is kept ready for new symbols. */
uint64_t space_missing_symbol_room(const struct store_space *space, uint64_t footprint);

/* What each of the store's limits leaves for the segments of all sessions. */
struct segment_budgets {
    uint64_t by_max_size, by_keep_free;
};
struct segment_budgets space_budgets(const struct store_space *space, uint64_t footprint);
