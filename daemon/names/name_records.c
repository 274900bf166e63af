#include "names/name_records.h"

#include "perfdata/record.h"
#include "symbols/sorted.h"

#include <xxhash.h>

/* Past this, a process's symbols are written again as they are sampled. */
#define JIT_RANGES_MAX 32768

/* Takes the place of a module that is gone. */
#define NO_MODULE "[unknown]"

void name_records_clear(struct name_records *written)
{
    map_for_each (slot, &written->processes) {
        struct written_ranges *ranges = slot->value;

        array_free(&ranges->list);
        free(ranges);
    }
    map_done(&written->processes);
    map_done(&written->pods);
    array_free(&written->kernel.list);
    *written = (struct name_records){0};
}

bool name_records_has_pod(const struct name_records *written, uint64_t cgroup_id)
{
    return map_get(&written->pods, cgroup_id);
}

static struct written_range range_of(const struct name_result *result)
{
    uint64_t seed = XXH3_64bits(&result->module_id, sizeof(result->module_id));

    return (struct written_range){
        .start = result->start,
        .end = result->start + result->size,
        .name_hash =
            result->name ? XXH3_64bits_withSeed(result->name, strlen(result->name), seed) : 0,
        .kind = result->kind,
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
    if (old->kind == NAME_MODULE)
        append_module(records, old, NO_MODULE, (struct build_id){0}, time_ns);
    else
        record_append_ksymbol_removal(records, old->start, (uint32_t)(old->end - old->start),
                                      time_ns);
}

/* Nobody knows when in the round one piece of code replaced another, so neither names it. */
static void append_kernel_code(struct written_ranges *ranges, const struct name_result *result,
                               const struct names_round *round, struct buffer *records)
{
    struct written_range range = range_of(result);
    struct overlap overlap = find_overlap(ranges, &range);
    uint64_t time_ns = overlap.first == overlap.end ? round->start_ns : last_moment(round);

    if (is_written(ranges, overlap, &range))
        return;
    for (size_t i = overlap.first; i < overlap.end; i++)
        retract(&ranges->list.items[i], round->start_ns, records);
    replace(ranges, overlap, result->kind == NAME_UNKNOWN ? NULL : &range);
    if (result->kind == NAME_MODULE)
        append_module(records, &range, result->name, result->module_id, time_ns);
    else if (result->kind == NAME_KERNEL_SYMBOL)
        record_append_ksymbol(records, result->ksymbol_type, result->start, result->size,
                              result->name, time_ns);
}

static struct written_ranges *ranges_of_process(struct name_records *written,
                                                const struct name_result *result)
{
    uint64_t key = hash_pair((uint32_t)result->pid, result->image);
    struct written_ranges *ranges = map_get(&written->processes, key);

    if (!ranges) {
        ranges = xnew(struct written_ranges);
        map_put(&written->processes, key, ranges);
    }
    if (ranges->list.count == JIT_RANGES_MAX)
        ranges->list.count = 0;
    return ranges;
}

static uint64_t first_sample_ns(struct name_records *written, const struct name_result *result,
                                const struct names_round *round)
{
    struct first_sample *first = &written->latest;

    if (first->round_end_ns == round->end_ns && first->pid == result->pid &&
        first->image == result->image)
        return first->time_ns;
    *first = (struct first_sample){round->end_ns, result->image, UINT64_MAX, result->pid};
    array_for_each (address, &round->jit_addresses)
        if (address->pid == result->pid && address->image == result->image)
            first->time_ns = MIN(first->time_ns, address->time_ns);
    return first->time_ns;
}

/*
 * A segment introduces a program at its first sample, and a reader gives it no earlier symbol. So
 * one is stamped no earlier than that, and a late one counts as written only beside such a sample.
 */
static void append_jit_symbol(struct name_records *written, const struct name_result *result,
                              const struct names_round *round, struct buffer *records)
{
    struct written_ranges *ranges = ranges_of_process(written, result);
    struct written_range range = range_of(result);
    struct overlap overlap = find_overlap(ranges, &range);
    uint64_t sampled_ns = first_sample_ns(written, result, round);
    bool is_late = result->asked_ns && result->asked_ns < round->start_ns;
    bool was_sampled = sampled_ns != UINT64_MAX;
    uint64_t since_ns = was_sampled ? MAX(result->since_ns, sampled_ns) : result->since_ns;
    uint64_t time_ns = CLAMP(since_ns, round->start_ns, last_moment(round));

    if (is_written(ranges, overlap, &range))
        return;
    replace(ranges, overlap, is_late && !was_sampled ? NULL : &range);
    if (is_late)
        record_append_late_note(records, (uint32_t)result->pid, result->image_first_ns,
                                result->image_last_ns, time_ns);
    record_append_jit_note(records, (uint32_t)result->pid, result->start, result->size,
                           result->name, time_ns);
}

void name_records_append(struct name_records *written, const struct name_result *result,
                         const struct names_round *round, struct buffer *records)
{
    if (result->kind == NAME_JIT_SYMBOL)
        append_jit_symbol(written, result, round, records);
    else if (result->kind != NAME_POD)
        append_kernel_code(&written->kernel, result, round, records);
    else if (map_add_key(&written->pods, result->start))
        record_append_pod_note(records, result->start, result->name, round->start_ns);
}
