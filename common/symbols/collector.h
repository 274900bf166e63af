/*
 * Removes symbols that nothing needs, and holds the rest to a quota. One pass, on one thread, while
 * others go on saving:
 *
 *     _cleanup_(symbol_collector_done) struct symbol_collector collector = {0};
 *     for each id in each segment and incident:
 *         symbol_collector_need(&collector, &id, 1);
 *     symbol_collector_run(&collector, store_fd, &limits, &result);
 */
#pragma once

#include "base/build_id.h"
#include "base/intern.h"

struct symbol_collector {
    struct intern ids;
    ARRAY(uint64_t) users; /* by number in `ids` */
};

struct symbol_limits {
    /* Near this, needed symbols go too: first those with the fewest users, the kernel's last. */
    uint64_t quota_bytes;
    /*
     * What was saved or touched since then counts as needed, because an open segment does not list
     * its ids yet: the start of the oldest open segment, or INT64_MAX if nothing is recording.
     */
    int64_t in_use_since_wall_ns;
};

struct symbol_usage {
    uint64_t bytes; /* of disk, that remain */
    size_t entries;
    size_t removed; /* in all */
    size_t evicted; /* of those, the ones that were needed */
};

void symbol_collector_done(struct symbol_collector *collector);

/* USERS more segments or incidents refer to ID: a build id or content key, the kernel's too. */
void symbol_collector_need(struct symbol_collector *collector, const struct build_id *id,
                           uint64_t users);

/* Looks at every entry, about 20 µs each. STORE_FD is STORE/symbols. */
int symbol_collector_run(const struct symbol_collector *collector, int store_fd,
                         const struct symbol_limits *limits, struct symbol_usage *ret);

/* The same walk, removing nothing. */
int symbol_store_measure(int store_fd, struct symbol_usage *ret);

/* The share of a store of MAX_STORE_BYTES that symbols may take. */
uint64_t symbol_store_quota(uint64_t max_store_bytes);
