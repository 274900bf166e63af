/*
 * How the store's limits are shared between segments, symbols and incidents. No I/O and no locks.
 * FOOTPRINT is the disk space of all segments, plus space_other_bytes().
 */
#pragma once

#include <stdint.h>

/* For either limit: 10% of the file system; and the smaller of 5% and 2 GiB. */
#define DISK_MANAGER_LIMIT_DEFAULT UINT64_MAX

struct disk_manager_limits {
    uint64_t max_size, keep_free;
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
