#include "process/names/written.h"

#include "perfdata/record.h"
#include "symbols/sorted.h"

#include <xxhash.h>

/* Past this, a process's symbols are written again as they are touched. */
#define JIT_RANGES_MAX 32768

/* Takes the place of a module that is gone. */
#define NO_MODULE "[unknown]"

void written_clear(struct written *written)
{
    map_for_each (slot, &written->processes) {
        struct written_ranges *ranges = slot->value;

        array_free(&ranges->list);
        free(ranges);
    }
    map_done(&written->processes);
    map_done(&written->pods);
    array_free(&written->kernel.list);
    *written = (struct written){0};
}

bool written_has_pod(const struct written *written, uint64_t cgroup_id)
{
    return map_get(&written->pods, cgroup_id);
}

static struct written_range range_of(const struct fact *fact)
{
    uint64_t seed = XXH3_64bits(&fact->module_id, sizeof(fact->module_id));

    return (struct written_range){
        .start = fact->start,
        .end = fact->start + fact->size,
        .name_hash = fact->name ? XXH3_64bits_withSeed(fact->name, strlen(fact->name), seed) : 0,
        .kind = fact->kind,
    };
}

/* The positions of the ranges that one overlaps. */
struct overlap {
    size_t first, end;
};

static struct overlap find_overlap(const struct written_ranges *ranges,
                                   const struct written_range *range)
{
    return (struct overlap){.first = sorted_count_up_to(&ranges->list, end, range->start),
                            .end = sorted_count_up_to(&ranges->list, start, range->end - 1)};
}

static bool is_written(const struct written_ranges *ranges, struct overlap overlap,
                       const struct written_range *range)
{
    const struct written_range *old;

    if (overlap.first == overlap.end)
        return false;
    old = &ranges->list.items[overlap.first];
    return old->start == range->start && old->end == range->end &&
           old->name_hash == range->name_hash;
}

/* RANGE may be NULL. */
static void replace(struct written_ranges *ranges, struct overlap overlap,
                    const struct written_range *range)
{
    size_t later = ranges->list.count - overlap.end, place = overlap.first + (range != NULL);

    array_reserve(&ranges->list, ranges->list.count + 1);
    memmove(ranges->list.items + place, ranges->list.items + overlap.end, later * sizeof(*range));
    if (range)
        ranges->list.items[overlap.first] = *range;
    ranges->list.count = place + later;
}

static uint64_t last_moment(const struct names_round *round)
{
    return MAX(round->end_ns, round->start_ns + 1) - 1;
}

static void append_module(struct buffer *records, const struct written_range *range,
                          const char *name, struct build_id id, uint64_t time_ns)
{
    struct record_map map = {.pid = PID_NONE,
                             .start = range->start,
                             .length = range->end - range->start,
                             .path = name,
                             .id = id};

    record_append_map(records, &map, time_ns);
}

static void retract(const struct written_range *old, uint64_t time_ns, struct buffer *records)
{
    if (old->kind == FACT_MODULE)
        append_module(records, old, NO_MODULE, (struct build_id){0}, time_ns);
    else
        record_append_ksymbol_removal(records, old->start, (uint32_t)(old->end - old->start),
                                      time_ns);
}

/* Nobody knows when in the round one piece of code replaced another, so neither names it. */
static void append_kernel_code(struct written_ranges *ranges, const struct fact *fact,
                               const struct names_round *round, struct buffer *records)
{
    struct written_range range = range_of(fact);
    struct overlap overlap = find_overlap(ranges, &range);
    uint64_t time_ns = overlap.first == overlap.end ? round->start_ns : last_moment(round);

    if (is_written(ranges, overlap, &range))
        return;
    for (size_t i = overlap.first; i < overlap.end; i++)
        retract(&ranges->list.items[i], round->start_ns, records);
    replace(ranges, overlap, fact->kind == FACT_UNKNOWN ? NULL : &range);
    if (fact->kind == FACT_MODULE)
        append_module(records, &range, fact->name, fact->module_id, time_ns);
    else if (fact->kind == FACT_KERNEL_SYMBOL)
        record_append_ksymbol(records, fact->ksymbol_type, fact->start, fact->size, fact->name,
                              time_ns);
}

static struct written_ranges *ranges_of_process(struct written *written, const struct fact *fact)
{
    uint64_t key = hash_pair((uint32_t)fact->pid, fact->image);
    struct written_ranges *ranges = map_get(&written->processes, key);

    if (!ranges) {
        ranges = xnew(struct written_ranges);
        map_put(&written->processes, key, ranges);
    }
    if (ranges->list.count == JIT_RANGES_MAX)
        ranges->list.count = 0;
    return ranges;
}

static void append_jit_symbol(struct written_ranges *ranges, const struct fact *fact,
                              const struct names_round *round, struct buffer *records)
{
    struct written_range range = range_of(fact);
    struct overlap overlap = find_overlap(ranges, &range);

    if (is_written(ranges, overlap, &range))
        return;
    replace(ranges, overlap, &range);
    record_append_jit_note(records, (uint32_t)fact->pid, fact->start, fact->size, fact->name,
                           CLAMP(fact->since_ns, round->start_ns, last_moment(round)));
}

void written_append(struct written *written, const struct fact *fact,
                    const struct names_round *round, struct buffer *records)
{
    if (fact->kind == FACT_JIT_SYMBOL)
        append_jit_symbol(ranges_of_process(written, fact), fact, round, records);
    else if (fact->kind != FACT_POD)
        append_kernel_code(&written->kernel, fact, round, records);
    else if (map_add_key(&written->pods, fact->start))
        record_append_pod_note(records, fact->start, fact->name, round->start_ns);
}
