#include "disk/space.h"

#include "base/units.h"
#include "symbols/collector.h"

#define DEFAULT_MAX_SIZE_PERCENT 10
#define DEFAULT_KEEP_FREE_PERCENT 5
#define DEFAULT_KEEP_FREE_MAX (2 * GiB)

/* Shares of max-size. */
#define SYMBOLS_LEAVE_DIVISOR 8 /* what symbols never take */
#define FREE_DIVISOR 32         /* what they leave free once they are beyond their quota */
#define HEADROOM_DIVISOR 16     /* what is kept ready for new ones */

void space_apply_limits(struct store_space *space)
{
    uint64_t percent = space->disk_bytes / 100;

    space->limits = space->configured;
    if (space->limits.max_size == DISK_MANAGER_LIMIT_DEFAULT && space->disk_bytes)
        space->limits.max_size = percent * DEFAULT_MAX_SIZE_PERCENT;
    if (space->limits.keep_free == DISK_MANAGER_LIMIT_DEFAULT)
        space->limits.keep_free = MIN(percent * DEFAULT_KEEP_FREE_PERCENT, DEFAULT_KEEP_FREE_MAX);
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

static uint64_t most_symbol_bytes(const struct store_space *space)
{
    return space->limits.max_size - space->limits.max_size / SYMBOLS_LEAVE_DIVISOR;
}

uint64_t space_other_bytes(const struct store_space *space)
{
    return MIN(space->symbol_bytes, most_symbol_bytes(space)) + space->incident_bytes;
}

/*
 * Within their quota, symbols push out old segments as new segments do. Beyond it they take only
 * what is unused: a segment may be tiny beside its symbols, which go only when they are collected,
 * so making room on the spot could cost all of them.
 */
uint64_t space_symbol_room(const struct store_space *space, uint64_t footprint)
{
    uint64_t max_size = space->limits.max_size;
    uint64_t room = MAX(less(symbol_store_quota(max_size), space->symbol_bytes),
                        less(less(max_size, footprint), max_size / FREE_DIVISOR));

    return MIN(room, less(most_symbol_bytes(space), space->symbol_bytes));
}

uint64_t space_missing_symbol_room(const struct store_space *space, uint64_t footprint)
{
    return less(space->limits.max_size / HEADROOM_DIVISOR, space_symbol_room(space, footprint)) +
           less(space->symbol_bytes, most_symbol_bytes(space));
}

struct segment_budgets space_budgets(const struct store_space *space, uint64_t footprint)
{
    uint64_t others = space->symbol_bytes + space->incident_bytes;
    uint64_t usable = footprint - others + space->free_bytes;
    uint64_t spare = usable - MIN(space->limits.keep_free, usable);
    uint64_t held = space->held_bytes - MIN(others, space->held_bytes);

    return (struct segment_budgets){
        .by_max_size = space->limits.max_size - MIN(others, space->limits.max_size),
        .by_keep_free = MAX(spare, held),
    };
}
