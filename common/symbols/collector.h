/*
 * Removes the symbols that nothing needs, and no others. One pass, on one thread, while others go
 * on saving:
 *
 *     _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
 *     for each id in each segment and incident:
 *         symbol_collector_need(&collector, &id, expires);
 *     symbol_collector_run(&collector, store_fd, in_use_since_wall_ns, &result);
 */
#pragma once

#include "base/build_id.h"
#include "base/intern.h"

struct symbol_collector {
    struct intern expiring, lasting; /* ids */
    int64_t unknown_until_wall_ns;
};

struct symbol_usage {
    uint64_t bytes; /* of disk, that remain */
    /* Of those, what would go if all that expires went. */
    uint64_t expiring_bytes;
    size_t entries, removed;
    size_t only_in_use; /* entries that stay for their time of use alone */
};

void symbol_collector_done(struct symbol_collector *collector);

/*
 * A file refers to ID: a build id or content key, the kernel's too. EXPIRES is whether that file
 * may be deleted to make room.
 */
void symbol_collector_need(struct symbol_collector *collector, const struct build_id *id,
                           bool expires);

/* A file that was last written then cannot be read, and may refer to any entry that is as old. */
void symbol_collector_need_unknown(struct symbol_collector *collector, int64_t written_wall_ns);

/*
 * Looks at every entry, about 20 µs each. STORE_FD is STORE/symbols. An open segment does not list
 * its ids yet, so what was saved or touched since the start of the oldest counts as needed.
 */
int symbol_collector_run(const struct symbol_collector *collector, int store_fd,
                         int64_t in_use_since_wall_ns, struct symbol_usage *ret);

/* The same walk, removing nothing. */
int symbol_store_measure(int store_fd, struct symbol_usage *ret);

/* What symbols may take of a store of MAX_STORE_BYTES even if old segments must go for it. */
uint64_t symbol_store_quota(uint64_t max_store_bytes);
