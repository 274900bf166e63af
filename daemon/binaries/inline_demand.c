#include "binaries/inline_demand.h"

#include "base/alloc.h"

/* The samples that the first reading waits for. The number doubles with each, up to 128. */
#define SAMPLES_MIN 4U
#define DOUBLINGS_MAX 5U

void inline_demand_init(struct inline_demand *demand, uint64_t file_bytes)
{
    demand->word_count =
        (uint32_t)MIN(file_bytes / INLINE_REGION_BYTES / 64 + 1, INLINE_REGIONS_MAX / 64);
    demand->words = xcalloc(demand->word_count, sizeof(*demand->words));
}

void inline_demand_done(struct inline_demand *demand)
{
    free(demand->words);
}

bool inline_demand_add(struct inline_demand *demand, const uint64_t *offsets, size_t count)
{
    bool is_missing = false;

    for (size_t i = 0; i < count; i++) {
        uint64_t region = offsets[i] / INLINE_REGION_BYTES, bit = 1ULL << region % 64;
        struct inline_word *word =
            region / 64 < demand->word_count ? &demand->words[region / 64] : NULL;

        if (!word || (word->saved & bit))
            continue;
        is_missing = true;
        /* Seldom written, because every worker reads these cache lines. */
        if (!(word->wanted & bit))
            word->wanted |= bit;
    }
    if (is_missing && demand->samples < SAMPLES_MIN << DOUBLINGS_MAX)
        demand->samples++;
    return is_missing;
}

bool inline_demand_is_due(const struct inline_demand *demand, uint64_t now_ns)
{
    unsigned readings = demand->readings;

    return inline_demand_is_open(demand) && !demand->is_ordered && demand->due_ns <= now_ns &&
           demand->samples >= SAMPLES_MIN << MIN(readings, DOUBLINGS_MAX);
}

void inline_demand_take(struct inline_demand *demand, struct inline_regions *ret)
{
    *ret = (struct inline_regions){0};
    for (uint32_t i = 0; i < demand->word_count; i++)
        ret->bits[i] = demand->words[i].wanted;
}

void inline_demand_settle(struct inline_demand *demand, const struct inline_regions *taken,
                          const struct inlines_saved *saved)
{
    bool wants_more = false;

    for (uint32_t i = 0; i < demand->word_count; i++) {
        demand->words[i].saved |= taken->bits[i];
        wants_more |= (demand->words[i].wanted & ~taken->bits[i]) != 0;
    }
    /* Otherwise some of them came meanwhile, and may be the last. */
    if (!wants_more)
        demand->samples = 0;
    demand->readings += saved->was_parsed;
    demand->source = INLINE_SOURCE_FOUND;
    demand->is_whole = saved->is_whole;
    demand->has_file = true;
}

void inline_demand_reopen(struct inline_demand *demand)
{
    for (uint32_t i = 0; i < demand->word_count; i++)
        demand->words[i].saved = 0;
    demand->readings = 0;
    demand->is_whole = demand->has_file = false;
}
