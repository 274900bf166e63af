#include "names/written.h"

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

static uint64_t first_sample_ns(struct written *written, const struct fact *fact,
                                const struct names_round *round)
{
    struct first_sample *first = &written->latest;

    if (first->round_end_ns == round->end_ns && first->pid == fact->pid &&
        first->image == fact->image)
        return first->time_ns;
    *first = (struct first_sample){round->end_ns, fact->image, UINT64_MAX, fact->pid};
    for (size_t i = 0; i < round->jit_address_count; i++)
        if (round->jit_addresses[i].pid == fact->pid &&
            round->jit_addresses[i].image == fact->image)
            first->time_ns = MIN(first->time_ns, round->jit_addresses[i].time_ns);
    return first->time_ns;
}

/*
 * A segment introduces a program at its first sample, and a reader gives it no earlier symbol. So
 * one is stamped no earlier than that, and a late one counts as written only beside such a sample.
 */
static void append_jit_symbol(struct written *written, const struct fact *fact,
                              const struct names_round *round, struct buffer *records)
{
    struct written_ranges *ranges = ranges_of_process(written, fact);
    struct written_range range = range_of(fact);
    struct overlap overlap = find_overlap(ranges, &range);
    uint64_t sampled_ns = first_sample_ns(written, fact, round);
    bool is_late = fact->asked_ns && fact->asked_ns < round->start_ns;
    bool was_sampled = sampled_ns != UINT64_MAX;
    uint64_t since_ns = was_sampled ? MAX(fact->since_ns, sampled_ns) : fact->since_ns;
    uint64_t time_ns = CLAMP(since_ns, round->start_ns, last_moment(round));

    if (is_written(ranges, overlap, &range))
        return;
    replace(ranges, overlap, is_late && !was_sampled ? NULL : &range);
    if (is_late)
        record_append_late_note(records, (uint32_t)fact->pid, fact->image_first_ns,
                                fact->image_last_ns, time_ns);
    record_append_jit_note(records, (uint32_t)fact->pid, fact->start, fact->size, fact->name,
                           time_ns);
}

void written_append(struct written *written, const struct fact *fact,
                    const struct names_round *round, struct buffer *records)
{
    if (fact->kind == FACT_JIT_SYMBOL)
        append_jit_symbol(written, fact, round, records);
    else if (fact->kind != FACT_POD)
        append_kernel_code(&written->kernel, fact, round, records);
    else if (map_add_key(&written->pods, fact->start))
        record_append_pod_note(records, fact->start, fact->name, round->start_ns);
}
