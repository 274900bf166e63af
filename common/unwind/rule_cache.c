#include "unwind/rule_cache.h"

#include "base/map.h"

const struct unwind_rule *rule_cache_find(struct rule_cache *cache,
                                          const struct unwind_table *table, uint64_t file_offset)
{
    uint64_t serial = unwind_table_serial(table);
    struct rule_cache_entry *entry =
        &cache->entries[hash_u64(serial << 32 ^ file_offset) % ARRAY_SIZE(cache->entries)];

    if (file_offset > UINT32_MAX)
        return unwind_table_find(table, file_offset);
    if (entry->table_serial != serial || entry->file_offset != file_offset)
        *entry = (struct rule_cache_entry){serial, (uint32_t)file_offset,
                                           *unwind_table_find(table, file_offset)};
    return &entry->rule;
}

void rule_cache_prefetch(const struct rule_cache *cache)
{
    for (size_t at = 0; at < sizeof(*cache); at += CACHE_LINE_BYTES)
        __builtin_prefetch((const uint8_t *)cache + at, 0, 2);
}
