/*
 * The rules that one thread has looked up lately. Between two of its wake-ups other programs push
 * the tables out of the CPU's caches, and a look-up then waits for memory four times over. This is
 * small enough to be fetched back in one go. It may outlive its tables. All zeros is empty.
 */
#pragma once

#include "unwind/rule.h"
#include "unwind/table.h"

#define RULE_CACHE_BITS 11

struct rule_cache {
    struct rule_cache_entry {
        uint64_t table_serial;
        uint32_t file_offset;
        struct unwind_rule rule;
    } entries[1 << RULE_CACHE_BITS];
};

/* What unwind_table_find() gives, valid until the next call. */
const struct unwind_rule *rule_cache_find(struct rule_cache *cache,
                                          const struct unwind_table *table, uint64_t file_offset);

/* Worth calling before some hundreds of look-ups. */
void rule_cache_prefetch(const struct rule_cache *cache);
