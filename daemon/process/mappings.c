#include "process/mappings.h"

#include <string.h>

struct mappings *mappings_new(struct mapping_pool *pool)
{
    struct mappings *set = xnew(struct mappings);

    set->pool = pool;
    set->references = 1;
    return set;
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
    array_free(&set->live);
    array_free(&set->replaced);
    free(set);
}

static struct mappings *unshare_set(struct mappings *shared)
{
    struct mappings *own = mappings_new(shared->pool);

    shared->references--;
    if (own->pool->count + shared->live.count + shared->replaced.count > MAPPINGS_TOTAL_MAX)
        return own;
    array_reserve(&own->live, shared->live.count + 1);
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
        .since_ns = since_ns,
        .until_ns = UINT64_MAX,
        .serial = ++set->pool->last_serial,
        .file = mapping->file,
    };

    if (start >= end || set->live.count >= MAPPINGS_PER_PROCESS_MAX ||
        set->pool->count >= MAPPINGS_TOTAL_MAX)
        return;
    array_reserve(&set->live, set->live.count + 1);
    memmove(&set->live.items[at + 1], &set->live.items[at],
            (set->live.count++ - at) * sizeof(part));
    set->live.items[at] = retain(set, &part);
}

/* Ends OLD, and keeps what of it lies outside NEWER. */
static void replace(struct mappings *set, const struct mapping *old, const struct mapping *newer)
{
    size_t at = (size_t)(old - set->live.items);
    struct mapping ended = *old;

    memmove(&set->live.items[at], &set->live.items[at + 1],
            (--set->live.count - at) * sizeof(ended));
    if (set->replaced.count >= MAPPINGS_REPLACED_MAX)
        forget_oldest(set, MAPPINGS_REPLACED_MAX / 2);
    ended.until_ns = newer->since_ns;
    array_push(&set->replaced, ended);
    insert_part(set, &ended, newer->end, ended.end, newer->since_ns);
    insert_part(set, &ended, ended.start, newer->start, newer->since_ns);
}

/* A JIT makes the same memory executable again and again. */
static bool changes_nothing(const struct mapping *old, const struct mapping *newer)
{
    return old && old->file == newer->file && old->start <= newer->start &&
           old->end >= newer->end &&
           (!old->file || old->offset - old->start == newer->offset - newer->start);
}

void mappings_add(struct mappings **set, const struct mapping *mapping)
{
    const struct mapping *old;

    if (mapping->start >= mapping->end ||
        changes_nothing(highest_overlap(*set, mapping->start, mapping->end), mapping))
        return;
    if ((*set)->references > 1)
        *set = unshare_set(*set);
    while ((old = highest_overlap(*set, mapping->start, mapping->end)))
        replace(*set, old, mapping);
    insert_part(*set, mapping, mapping->start, mapping->end, mapping->since_ns);
}
