#include "query/duplicates.h"

void duplicates_init(struct duplicates *duplicates)
{
    *duplicates = (struct duplicates){0};
    for (size_t i = 0; i < DUPLICATES_SHARDS; i++)
        pthread_mutex_init(&duplicates->shards[i].lock, NULL);
}

void duplicates_done(struct duplicates *duplicates)
{
    for (size_t i = 0; i < DUPLICATES_SHARDS; i++)
        map_done(&duplicates->shards[i].owners);
}

bool duplicates_claim(struct duplicates *duplicates, const struct parsed_sample *sample,
                      uint64_t kind, const void *file)
{
    uint64_t where = hash_pair(sample->ip, (uint64_t)sample->cpu << 32 | (uint32_t)sample->tid);
    uint64_t key = hash_pair(hash_pair(kind, sample->time), where);
    size_t shard = key % DUPLICATES_SHARDS;
    SCOPED_LOCK(&duplicates->shards[shard].lock);
    const void *owner = map_get(&duplicates->shards[shard].owners, key);

    if (!owner)
        map_put(&duplicates->shards[shard].owners, key, (void *)file);
    return !owner || owner == file;
}
