#include "processes/mappings.h"

#include <string.h>

/* Places lie above all real addresses, which code with a perf map keeps. */
#define PLACES_START (1ULL << 57)
#define PLACES_MASK ((1ULL << 56) - 64 * KiB)
#define PLACE_TRIES_MAX 16

void mapping_pool_done(struct mapping_pool *pool)
{
    free_list_done(&pool->sets);
}

struct mappings *mappings_new(struct mapping_pool *pool)
{
    struct mappings *set = free_list_take(&pool->sets, sizeof(*set));

    set->pool = pool;
    set->references = 1;
    set->live = (__typeof__(set->live)){set->first, 0, MAPPINGS_INLINE};
    set->replaced = (__typeof__(set->replaced)){0};
    return set;
}

static void reserve_live(struct mappings *set, size_t count)
{
    if (set->live.items == set->first && count > MAPPINGS_INLINE)
        set->live.items = xmemdup(set->first, sizeof(set->first));
    array_reserve(&set->live, count);
}

struct mappings *mappings_ref(struct mappings *set)
{
    set->references++;
    return set;
}

static struct mapping retain(struct mappings *set, const struct mapping *mapping)
{
    set->pool->count++;
    mapped_file_ref(mapping->file);
    return *mapping;
}

static void release(struct mappings *set, const struct mapping *mapping)
{
    set->pool->count--;
    mapped_file_unref(mapping->file);
}

void mappings_unref(struct mappings *set)
{
    if (--set->references)
        return;
    array_for_each (mapping, &set->live)
        release(set, mapping);
    array_for_each (mapping, &set->replaced)
        release(set, mapping);
    if (set->live.items != set->first)
        array_free(&set->live);
    array_free(&set->replaced);
    free_list_put(&set->pool->sets, set);
}

static struct mappings *unshare_set(struct mappings *shared)
{
    struct mappings *own = mappings_new(shared->pool);

    shared->references--;
    if (own->pool->count + shared->live.count + shared->replaced.count > MAPPINGS_TOTAL_MAX) {
        own->pool->refusals++;
        return own;
    }
    reserve_live(own, shared->live.count + 1);
    array_for_each (mapping, &shared->live)
        array_push(&own->live, retain(own, mapping));
    array_for_each (mapping, &shared->replaced)
        array_push(&own->replaced, retain(own, mapping));
    return own;
}

/* The index of the highest live mapping that starts at or below ADDRESS, or their count. */
static size_t first_from(const struct mappings *set, uint64_t address)
{
    size_t low = 0, high = set->live.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (set->live.items[middle].start > address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct mapping *highest_overlap(const struct mappings *set, uint64_t start,
                                             uint64_t end)
{
    size_t at = first_from(set, end - 1);

    return at < set->live.count && set->live.items[at].end > start ? &set->live.items[at] : NULL;
}

bool mappings_overlap(const struct mappings *set, uint64_t start, uint64_t end)
{
    return highest_overlap(set, start, end);
}

const struct mapping *mappings_find(const struct mappings *set, uint64_t address, uint64_t time_ns)
{
    const struct mapping *live = highest_overlap(set, address, address + 1);

    if (live && live->since_ns <= time_ns)
        return live;
    for (size_t i = set->replaced.count; i-- > 0 && set->replaced.items[i].until_ns > time_ns;) {
        const struct mapping *old = &set->replaced.items[i];

        if (address >= old->start && address < old->end && old->since_ns <= time_ns)
            return old;
    }
    return NULL;
}

static void forget_oldest(struct mappings *set, size_t count)
{
    if (!count)
        return;
    for (size_t i = 0; i < count; i++)
        release(set, &set->replaced.items[i]);
    set->replaced.count -= count;
    memmove(set->replaced.items, set->replaced.items + count,
            set->replaced.count * sizeof(struct mapping));
}

void mappings_prune(struct mappings *set, uint64_t horizon_ns)
{
    size_t count = 0;

    while (count < set->replaced.count && set->replaced.items[count].until_ns <= horizon_ns)
        count++;
    forget_oldest(set, count);
    if (!set->replaced.count)
        array_free(&set->replaced);
}

/* Adds the part of MAPPING between START and END, where nothing is. */
static void insert_part(struct mappings *set, const struct mapping *mapping, uint64_t start,
                        uint64_t end, uint64_t since_ns)
{
    size_t at = first_from(set, start);
    struct mapping part = {
        .start = start,
        .end = end,
        .offset = mapping->offset + (start - mapping->start),
        .bias = mapping->bias,
        .since_ns = since_ns,
        .until_ns = UINT64_MAX,
        .mapped_ns = mapping->mapped_ns ? mapping->mapped_ns : since_ns,
        .serial = ++set->pool->last_serial,
        .file = mapping->file,
    };

    if (start >= end)
        return;
    if (set->live.count >= MAPPINGS_PER_PROCESS_MAX || set->pool->count >= MAPPINGS_TOTAL_MAX) {
        set->pool->refusals++;
        return;
    }
    reserve_live(set, set->live.count + 1);
    memmove(&set->live.items[at + 1], &set->live.items[at],
            (set->live.count++ - at) * sizeof(part));
    set->live.items[at] = retain(set, &part);
}

static void retire(struct mappings *set, struct mapping mapping, uint64_t until_ns)
{
    if (set->replaced.count >= MAPPINGS_REPLACED_MAX)
        forget_oldest(set, MAPPINGS_REPLACED_MAX / 2);
    mapping.until_ns = until_ns;
    array_push(&set->replaced, mapping);
}

/* The bounds count mappings, so no array may stay much larger than its contents. */
static void shrink_live(struct mappings *set)
{
    if (set->live.capacity <= 4 * set->live.count + 16)
        return;
    set->live.capacity = 2 * set->live.count + 4;
    set->live.items = xreallocarray(set->live.items, set->live.capacity, sizeof(struct mapping));
}

/* Ends all that NEWER overlaps, in one move however many they are, and keeps what sticks out. */
static void end_overlapped(struct mappings *set, const struct mapping *newer)
{
    size_t first = first_from(set, newer->end - 1), end = first;
    struct mapping highest, lowest;

    while (end < set->live.count && set->live.items[end].end > newer->start)
        end++;
    if (first == end)
        return;
    highest = retain(set, &set->live.items[first]);
    lowest = retain(set, &set->live.items[end - 1]);
    for (size_t i = first; i < end; i++)
        retire(set, set->live.items[i], newer->since_ns);
    memmove(&set->live.items[first], &set->live.items[end],
            (set->live.count - end) * sizeof(highest));
    set->live.count -= end - first;
    shrink_live(set);
    insert_part(set, &highest, newer->end, highest.end, newer->since_ns);
    insert_part(set, &lowest, lowest.start, newer->start, newer->since_ns);
    release(set, &highest);
    release(set, &lowest);
}

/* A JIT makes the same memory executable again and again. */
static bool changes_nothing(const struct mapping *old, const struct mapping *newer)
{
    return old && old->file == newer->file && old->start <= newer->start &&
           old->end >= newer->end &&
           (!old->file || old->offset - old->start == newer->offset - newer->start);
}

/* Anonymous memory that grows or is mapped anew may take its own place again. */
static bool places_overlap(const struct mapping *a, const struct mapping *b)
{
    return a->start + a->bias < b->end + b->bias && b->start + b->bias < a->end + a->bias &&
           (a->file || b->file || a->bias != b->bias);
}

static bool is_place_taken(const struct mappings *set, const struct mapping *mapping)
{
    array_for_each (other, &set->live)
        if (places_overlap(mapping, other))
            return true;
    array_for_each (other, &set->replaced)
        if (places_overlap(mapping, other))
            return true;
    return false;
}

static uint64_t bias_from_hash(const struct mapping *mapping, uint64_t hash)
{
    return PLACES_START + (hash & PLACES_MASK) - mapping->start;
}

/* For a place that has not been used before. */
static uint64_t fresh_bias(struct mappings *set, const struct mapping *mapping)
{
    return bias_from_hash(mapping, hash_u64(++set->pool->last_serial));
}

/* A file gets the same place in all processes, so that their stacks compress alike. */
static uint64_t preferred_bias(struct mappings *set, const struct mapping *mapping,
                               const struct mapping *overlapped)
{
    if (mapping->file)
        return bias_from_hash(mapping, hash_pair(mapping->file->path_hash, mapping->offset));
    return overlapped && !overlapped->file ? overlapped->bias : fresh_bias(set, mapping);
}

void mappings_add(struct mappings **set, const struct mapping *mapping)
{
    const struct mapping *overlapped = highest_overlap(*set, mapping->start, mapping->end);
    struct mapping placed = *mapping;

    if (mapping->start >= mapping->end || changes_nothing(overlapped, mapping))
        return;
    placed.bias = preferred_bias(*set, mapping, overlapped);
    if ((*set)->references > 1)
        *set = unshare_set(*set);
    for (int tries = 0; is_place_taken(*set, &placed); tries++) {
        if (tries == PLACE_TRIES_MAX) {
            (*set)->pool->refusals++;
            end_overlapped(*set, mapping);
            return;
        }
        placed.bias = fresh_bias(*set, mapping);
    }
    if (overlapped)
        end_overlapped(*set, mapping);
    insert_part(*set, &placed, mapping->start, mapping->end, mapping->since_ns);
}
