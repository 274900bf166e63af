#include "names/jit_verdicts.h"

#include "base/thread.h"
#include "symbols/sorted.h"

#include <string.h>

/* Past this all are forgotten, and those that are still needed are found out again. */
#define VERDICTS_MAX 8192

void jit_verdicts_init(struct jit_verdicts *verdicts)
{
    *verdicts = (struct jit_verdicts){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void jit_verdicts_done(struct jit_verdicts *verdicts)
{
    array_free(&verdicts->list);
}

static struct jit_verdict *find(const struct jit_verdicts *verdicts, uint64_t image)
{
    size_t after = sorted_count_up_to(&verdicts->list, image, image);

    return after && verdicts->list.items[after - 1].image == image
               ? &verdicts->list.items[after - 1]
               : NULL;
}

static struct jit_verdict *insert(struct jit_verdicts *verdicts, uint64_t image)
{
    struct jit_verdict *place;
    size_t at;

    if (verdicts->list.count == VERDICTS_MAX)
        verdicts->list.count = 0;
    at = sorted_count_up_to(&verdicts->list, image, image);
    array_reserve(&verdicts->list, verdicts->list.count + 1);
    place = &verdicts->list.items[at];
    memmove(place + 1, place, (verdicts->list.count++ - at) * sizeof(*place));
    *place = (struct jit_verdict){.image = image};
    return place;
}

void jit_verdicts_set(struct jit_verdicts *verdicts, struct jit_verdict verdict)
{
    SCOPED_LOCK(&verdicts->lock);
    struct jit_verdict *known = find(verdicts, verdict.image) ?: insert(verdicts, verdict.image);

    if (known->has_perf_map)
        return;
    *known = verdict;
    if (verdict.has_perf_map) {
        known->until_ns = UINT64_MAX;
        verdicts->maps_found++;
    }
}

static struct jit_verdict look_up(struct jit_verdicts *verdicts, uint64_t image)
{
    SCOPED_LOCK(&verdicts->lock);
    const struct jit_verdict *known = find(verdicts, image);

    return known ? *known : (struct jit_verdict){.image = image};
}

struct jit_verdict jit_verdicts_get(struct jit_verdicts *verdicts, struct jit_verdict_cache *cache,
                                    uint64_t image, uint64_t time_ns)
{
    struct jit_verdict *slot = &cache->slots[image % ARRAY_SIZE(cache->slots)];
    uint64_t maps_found = verdicts->maps_found;

    if (cache->maps_found != maps_found)
        *cache = (struct jit_verdict_cache){.maps_found = maps_found};
    if (slot->image != image || time_ns >= slot->until_ns)
        *slot = look_up(verdicts, image);
    return *slot;
}
