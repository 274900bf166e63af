/*
 * A block's tree holds addresses, and what an address means depends on the process and the time. So
 * frames are named by *regions*: runs of addresses that lie in one piece of code, as the first
 * sample to need them saw it. Each node knows the set of regions on its way from the root. If they
 * all hold for a sample too, as they nearly always do, the node's names are the sample's. Any other
 * sample is counted like a record.
 *
 * The tables are larger than a CPU's cache. So samples are gathered first, and each step then runs
 * over all of them, in the tables' order or with its memory fetched ahead.
 */
#include "query/packed_stacks.h"

#include "perfdata/runtime_frame.h"
#include "query/request.h"

#define PENDING_MAX ((size_t)128 * 1024)
#define GROUP_SIZE 256
#define CHECKS_CACHE_SIZE 4096
#define KINDS_CACHE_SIZE 256
#define STEPS_CACHE_SIZE 1024
#define PREFETCH_DISTANCE ((size_t)16)

/* Sets of regions are lists that share their tails. Beyond this length, they would cost more. */
#define SET_LENGTH_MAX 64
enum {
    SET_NOT_YET, /* the node has not been reached */
    SET_EMPTY,
    SET_UNUSABLE,
};

struct region {
    struct extent extent;
    struct place start; /* of the extent */
    bool is_kernel;
};

struct region_set {
    uint32_t region, rest, length;
};

/* Whether a set holds for an image. */
struct check {
    const struct image *image;
    struct validity validity; /* empty in an unused entry */
    uint32_t set;
    bool holds;
};

/* In each of these three, 0 is "not yet". */
struct named_frame {
    uint32_t region; /* number + 1 */
    bool is_needed;
    uint64_t hash; /* of its names */
};

struct named_node {
    uint64_t hash;       /* of the names from the root on */
    uint32_t other_hash; /* the same by another function, so that none collide */
    uint32_t set;
};

struct named_stack {
    struct named_node leaf;
    uint32_t known; /* number + 1 */
    uint16_t mode;  /* for which `known` holds */
};

struct new_frame {
    struct place place;
    uint32_t frame, place_number;
};

/* What many samples have in common. */
struct sample_kind {
    struct counted_row row;
    const struct image *image;
    uint16_t mode;
};

struct pending_sample {
    uint32_t sample, stack, kind;
};

/* Samples of one stack and kind, whose names are known. */
struct sample_run {
    uint32_t known, kind, count;
};

struct set_step {
    uint32_t from, region, to; /* `from` is SET_NOT_YET in an unused entry */
};

struct packed_stacks {
    struct packed_stacks_setup setup;
    /* The stacks that this worker has counted, by their hashes, and the partial profile's numbers.
     */
    struct pair_table known;
    ARRAY(uint32_t) known_stacks;
    ARRAY(uint64_t) place_hashes; /* of their names, by the partial profile's numbers */

    const struct block *block;
    const struct process_history *history;
    ARRAY(struct named_frame) frames;
    ARRAY(struct named_node) nodes; /* none: what follows must be cleared first */
    ARRAY(struct named_stack) stacks;
    ARRAY(struct region) regions;
    ARRAY(struct region_set) sets;
    struct map set_numbers;
    struct set_step steps[STEPS_CACHE_SIZE];
    struct check checks[CHECKS_CACHE_SIZE];

    /* What the pending samples are the first to need. */
    ARRAY(struct new_frame) new_frames;
    ARRAY(uint32_t) new_nodes; /* each after its parent */
    ARRAY(uint32_t) new_stacks;
    ARRAY(uint32_t) wanted_by; /* for each node: a place among the sorted samples + 1, or 0 */

    ARRAY(struct pending_sample) pending, sorted;
    ARRAY(uint32_t) sorted_ends; /* for each stack */
    ARRAY(struct sample_kind) kinds;
    uint64_t kinds_flushed;
    uint32_t recent_kinds[KINDS_CACHE_SIZE];
};

struct packed_stacks *packed_stacks_new(const struct packed_stacks_setup *setup)
{
    struct packed_stacks *packed = xnew(struct packed_stacks);

    packed->setup = *setup;
    return packed;
}

void packed_stacks_free(struct packed_stacks *packed)
{
    if (!packed)
        return;
    pair_table_done(&packed->known);
    array_free(&packed->known_stacks);
    array_free(&packed->place_hashes);
    array_free(&packed->frames);
    array_free(&packed->nodes);
    array_free(&packed->stacks);
    array_free(&packed->regions);
    array_free(&packed->sets);
    map_done(&packed->set_numbers);
    array_free(&packed->new_frames);
    array_free(&packed->new_nodes);
    array_free(&packed->new_stacks);
    array_free(&packed->pending);
    array_free(&packed->wanted_by);
    array_free(&packed->sorted);
    array_free(&packed->sorted_ends);
    array_free(&packed->kinds);
    free(packed);
}

#define fill_with_zeros(array, n)                                      \
    do {                                                               \
        array_reserve(array, (n) + 1);                                 \
        (array)->count = (n) + 1;                                      \
        memset((array)->items, 0, ((n) + 1) * array_item_size(array)); \
    } while (0)

/* Without frames, all stacks are alike but for the few that may be truncated. */
static void mark_truncated(struct packed_stacks *packed)
{
    const struct stack_tree *tree = &packed->block->tree;
    uint32_t set = SET_EMPTY;

    for (size_t i = 1; i < tree->nodes.count; i++) {
        const struct tree_node *node = &tree->nodes.items[i];
        uint64_t address = tree->frames.items[node->frame].address;

        if (!node->parent)
            set = address == TRUNCATED_FRAME || is_runtime_mark(address) ? SET_UNUSABLE : SET_EMPTY;
        packed->nodes.items[i].set = set;
    }
}

static void clear_names(struct packed_stacks *packed)
{
    const struct block *block = packed->block;

    fill_with_zeros(&packed->frames, block->tree.frames.count);
    fill_with_zeros(&packed->nodes, block->tree.nodes.count);
    fill_with_zeros(&packed->stacks, block->tree.leaves.count);
    fill_with_zeros(&packed->sets, (size_t)SET_UNUSABLE);
    packed->nodes.items[0].set = SET_EMPTY;
    packed->regions.count = 0;
    map_done(&packed->set_numbers);
    memset(packed->steps, 0, sizeof(packed->steps));
    memset(packed->checks, 0, sizeof(packed->checks));
    if (packed->setup.dimensions & PROFILE_NO_FRAMES)
        mark_truncated(packed);
}

void packed_stacks_begin(struct packed_stacks *packed, const struct block *block,
                         const struct process_history *history)
{
    packed->block = block;
    packed->history = history;
    packed->nodes.count = 0;
}

void packed_stacks_forget(struct packed_stacks *packed)
{
    pair_table_done(&packed->known);
    packed->known_stacks.count = packed->place_hashes.count = 0;
    packed->nodes.count = 0;
}

static struct place look_up(const struct packed_stacks *packed, bool is_kernel,
                            const struct image *image, uint64_t address, uint64_t time,
                            struct validity *validity)
{
    return is_kernel ? process_history_find_kernel(packed->history, address, time, validity)
                     : process_history_find_user(packed->history, image, address, time, validity);
}

static struct extent extent_of(const struct packed_stacks *packed, bool is_kernel,
                               const struct image *image, uint64_t address)
{
    return is_kernel ? process_history_kernel_extent(packed->history, address)
                     : process_history_user_extent(image, address);
}

/* Of other code, such as a runtime's or none, one address says nothing about the next. */
static bool has_offsets(const struct code *code)
{
    return code->kind == CODE_FILE || code->kind == CODE_ANONYMOUS || code->kind == CODE_SYMBOL;
}

/* Gives a new region to the frame, and to those around it that have none. Frames are sorted. */
static void add_region(struct packed_stacks *packed, size_t number, const struct image *image,
                       uint64_t time)
{
    const struct tree_frame *frames = packed->block->tree.frames.items, *frame = &frames[number];
    struct region region = {.is_kernel = frame->space == FRAME_KERNEL};
    struct validity validity = VALIDITY_ALWAYS;
    size_t first = number;

    region.extent = extent_of(packed, region.is_kernel, image, frame->address);
    region.start = look_up(packed, region.is_kernel, image, frame->address, time, &validity);
    if (!has_offsets(region.start.code))
        region.extent = (struct extent){frame->address, frame->address + 1};
    region.start.offset -= frame->address - region.extent.start;
    array_push(&packed->regions, region);
    while (first > 0 && !packed->frames.items[first - 1].region &&
           extent_has(region.extent, frames[first - 1].address))
        first--;
    for (size_t i = first; i < packed->block->tree.frames.count; i++) {
        if (packed->frames.items[i].region || !extent_has(region.extent, frames[i].address))
            break;
        if (frames[i].space == frame->space)
            packed->frames.items[i].region = (uint32_t)packed->regions.count;
    }
}

/* Returns its region, or 0 if only the whole chain can tell what it means. */
static uint32_t place_frame(struct packed_stacks *packed, uint32_t number,
                            const struct pending_sample *sample)
{
    const struct tree_frame *frame = &packed->block->tree.frames.items[number];
    struct named_frame *named = &packed->frames.items[number];
    const struct region *region;
    struct place place;

    if (named->is_needed)
        return named->region;
    if (frame->space == FRAME_UNMARKED || frame->address >= (uint64_t)PERF_CONTEXT_MAX)
        return 0;
    if (!named->region)
        add_region(packed, number, packed->kinds.items[sample->kind].image,
                   packed->block->times.items[sample->sample]);
    region = &packed->regions.items[named->region - 1];
    place = region->start;
    place.offset += frame->address - region->extent.start;
    if (place.code->kind == CODE_UNKNOWN && !(packed->setup.dimensions & PROFILE_ADDRESSES))
        place.offset = 0;
    named->is_needed = true;
    array_push(&packed->new_frames, (struct new_frame){place, number, 0});
    return named->region;
}

static uint32_t set_with(struct packed_stacks *packed, uint32_t set, uint32_t region)
{
    const struct region_set *sets = packed->sets.items;
    uint64_t key = (uint64_t)set << 32 | region;
    uint32_t number;

    if (!region || set == SET_UNUSABLE || sets[set].length == SET_LENGTH_MAX)
        return SET_UNUSABLE;
    for (uint32_t at = set; at != SET_EMPTY; at = sets[at].rest)
        if (sets[at].region == region)
            return set;
    if (map_get_number(&packed->set_numbers, key, &number))
        return number;
    number = (uint32_t)packed->sets.count;
    array_push(&packed->sets, (struct region_set){region, set, packed->sets.items[set].length + 1});
    return map_put_number(&packed->set_numbers, key, number);
}

static uint32_t step_to(struct packed_stacks *packed, uint32_t set, uint32_t region)
{
    struct set_step *step = &packed->steps[(set * 61 + region) % STEPS_CACHE_SIZE];

    if (step->from != set || step->region != region)
        *step = (struct set_step){set, region, set_with(packed, set, region)};
    return step->to;
}

static bool region_holds(const struct packed_stacks *packed, const struct region *region,
                         const struct image *image, uint64_t time, struct validity *validity)
{
    uint64_t start = region->extent.start;
    struct place place = look_up(packed, region->is_kernel, image, start, time, validity);

    return place.code == region->start.code && place.offset == region->start.offset &&
           extent_of(packed, region->is_kernel, image, start).end >= region->extent.end;
}

static bool set_holds(struct packed_stacks *packed, uint32_t set, const struct image *image,
                      uint64_t time)
{
    struct check *check = &packed->checks[hash_pair((uintptr_t)image, set) % CHECKS_CACHE_SIZE];
    const struct region_set *sets = packed->sets.items;

    if (set == SET_EMPTY || set == SET_UNUSABLE)
        return set == SET_EMPTY;
    if (check->set == set && check->image == image && validity_has(check->validity, time))
        return check->holds;
    *check = (struct check){image, VALIDITY_ALWAYS, set, true};
    for (uint32_t at = set; check->holds && at != SET_EMPTY; at = sets[at].rest)
        check->holds = region_holds(packed, &packed->regions.items[sets[at].region - 1], image,
                                    time, &check->validity);
    return check->holds;
}

static bool is_of_kind(const struct sample_kind *kind, uint16_t mode, const struct image *image,
                       const struct counted_row *row)
{
    const struct row_key *key = &kind->row.key;
    const struct row_sums *sums = &kind->row.sums;

    return kind->mode == mode && kind->image == image && key->context == row->key.context &&
           key->event == row->key.event && key->bucket == row->key.bucket &&
           sums->samples == row->sums.samples && sums->period == row->sums.period &&
           sums->weight == row->sums.weight && sums->bucket_weight == row->sums.bucket_weight;
}

bool packed_stacks_add_again(struct packed_stacks *packed, uint32_t sample, uint64_t kind)
{
    if (kind < packed->kinds_flushed)
        return false;
    array_push(&packed->pending,
               (struct pending_sample){sample, packed->block->stacks.items[sample],
                                       (uint32_t)(kind - packed->kinds_flushed)});
    if (packed->pending.count == PENDING_MAX)
        packed_stacks_flush(packed);
    return true;
}

uint64_t packed_stacks_add(struct packed_stacks *packed, uint32_t sample, uint16_t mode,
                           const struct image *image, const struct counted_row *row)
{
    uint64_t hash =
        hash_u64((uintptr_t)image + row->key.context * 8ULL + mode + row->sums.weight * 64);
    uint32_t *kind = &packed->recent_kinds[hash % KINDS_CACHE_SIZE];
    uint64_t number;

    if (*kind >= packed->kinds.count ||
        !is_of_kind(&packed->kinds.items[*kind], mode, image, row)) {
        *kind = (uint32_t)packed->kinds.count;
        array_push(&packed->kinds, (struct sample_kind){*row, image, mode});
    }
    number = packed->kinds_flushed + *kind;
    packed_stacks_add_again(packed, sample, number);
    return number;
}

/* By stack, so that what is known of each is fetched once, and in the tables' order. */
static void sort_pending(struct packed_stacks *packed)
{
    uint32_t *ends, start = 0;

    fill_with_zeros(&packed->sorted_ends, packed->block->tree.leaves.count);
    ends = packed->sorted_ends.items;
    array_for_each (sample, &packed->pending)
        ends[sample->stack]++;
    array_for_each (end, &packed->sorted_ends) {
        start += *end;
        *end = start - *end;
    }
    array_reserve(&packed->sorted, packed->pending.count);
    packed->sorted.count = packed->pending.count;
    array_for_each (sample, &packed->pending)
        packed->sorted.items[ends[sample->stack]++] = *sample;
}

/* Gives each node on the way to a new stack one of the samples that pass through it. */
static void find_new_stacks(struct packed_stacks *packed)
{
    const struct stack_tree *tree = &packed->block->tree;
    const uint32_t *ends = packed->sorted_ends.items;
    uint32_t *wanted_by;

    fill_with_zeros(&packed->wanted_by, tree->nodes.count);
    wanted_by = packed->wanted_by.items;
    for (uint32_t number = 0, start = 0; number < tree->leaves.count; start = ends[number++]) {
        if (start == ends[number] || packed->stacks.items[number].leaf.set != SET_NOT_YET)
            continue;
        wanted_by[tree->leaves.items[number].node] = start + 1;
        packed->stacks.items[number].mode =
            packed->kinds.items[packed->sorted.items[start].kind].mode;
        array_push(&packed->new_stacks, number);
    }
    for (size_t node = tree->nodes.count; node-- > 1;) {
        uint32_t *parent = &wanted_by[tree->nodes.items[node].parent];

        *parent = MAX(*parent, wanted_by[node]);
    }
}

static void place_new_nodes(struct packed_stacks *packed)
{
    const struct tree_node *nodes = packed->block->tree.nodes.items;
    size_t count = packed->block->tree.nodes.count;
    struct named_node *named = packed->nodes.items;

    for (uint32_t i = 1; i < count; i++) {
        uint32_t ahead = nodes[MIN(i + PREFETCH_DISTANCE, count - 1)].frame;
        uint32_t wanted_by = packed->wanted_by.items[i], region;

        prefetch(&packed->frames.items[ahead]);
        prefetch(&packed->block->tree.frames.items[ahead]);
        if (!wanted_by || named[i].set != SET_NOT_YET)
            continue;
        region = place_frame(packed, nodes[i].frame, &packed->sorted.items[wanted_by - 1]);
        named[i].set = step_to(packed, named[nodes[i].parent].set, region);
        array_push(&packed->new_nodes, i);
    }
}

/* What decides, besides its names, whether a frame and its neighbour are shown. */
static uint64_t role_of(const struct tree_frame *frame)
{
    uint64_t address = frame->address, role = 1 + frame->space;

    if (!is_runtime_frame(address))
        return role | (address == TRUNCATED_FRAME ? 4 : 0);
    return role | (runtime_frame_function(address) == RUNTIME_FUNCTION_TRUNCATED ? 4 : 0) |
           RUNTIME_FRAMES_START | (address & (RUNTIME_FRAME_REPLACES | RUNTIME_FRAME_INLINED));
}

/* A frame's hash is of all about it that bears on the stack that it ends up in. */
static void name_new_frames(struct packed_stacks *packed)
{
    struct partial_profile *partial = packed->setup.partial;
    struct new_frame *frames = packed->new_frames.items;
    size_t count = packed->new_frames.count;

    for (size_t i = 0; i < count; i++) {
        struct place ahead = frames[MIN(i + PREFETCH_DISTANCE, count - 1)].place;

        pair_table_prefetch(&partial->place_numbers,
                            (struct pair){(uintptr_t)ahead.code, ahead.offset});
        frames[i].place_number = partial_profile_number_place(partial, frames[i].place);
    }
    builder_name_places(packed->setup.builder, partial, true);
    while (packed->place_hashes.count < partial->frames.ends.count) {
        struct run names = runs_at(&partial->frames, packed->place_hashes.count);

        array_push(&packed->place_hashes, stack_hash(names).first);
    }
    for (size_t i = 0; i < count; i++)
        packed->frames.items[frames[i].frame].hash =
            hash_pair(role_of(&packed->block->tree.frames.items[frames[i].frame]),
                      packed->place_hashes.items[frames[i].place_number]);
    packed->new_frames.count = 0;
}

static void hash_new_nodes(struct packed_stacks *packed)
{
    const struct stack_tree *tree = &packed->block->tree;

    array_for_each (number, &packed->new_nodes) {
        const struct tree_node *stored = &tree->nodes.items[*number];
        const struct named_node *parent = &packed->nodes.items[stored->parent];
        struct named_node *node = &packed->nodes.items[*number];

        node->hash = hash_u64(parent->hash + packed->frames.items[stored->frame].hash);
        node->other_hash = (parent->other_hash + (uint32_t)(node->hash >> 32)) * 0x85ebca6bU;
    }
    packed->new_nodes.count = 0;
}

static struct pair key_of(const struct named_stack *stack, uint16_t mode)
{
    return (struct pair){stack->leaf.hash, (uint64_t)stack->leaf.other_hash << 32 | mode};
}

/* Most stacks that are new to this block were met in an earlier one. */
static void recognize_new_stacks(struct packed_stacks *packed)
{
    const uint32_t *numbers = packed->new_stacks.items;
    size_t count = packed->new_stacks.count;
    struct named_stack *stacks = packed->stacks.items;

    for (size_t i = 0; i < count; i++)
        stacks[numbers[i]].leaf =
            packed->nodes.items[packed->block->tree.leaves.items[numbers[i]].node];
    for (size_t i = 0; i < count; i++) {
        const struct named_stack *ahead = &stacks[numbers[MIN(i + PREFETCH_DISTANCE, count - 1)]];
        struct named_stack *stack = &stacks[numbers[i]];

        pair_table_prefetch(&packed->known, key_of(ahead, ahead->mode));
        stack->known = pair_table_find(&packed->known, key_of(stack, stack->mode));
    }
    packed->new_stacks.count = 0;
}

/* Returns its `known`, or defers the sample like a record, as it does the first to have some names.
 */
static uint32_t identify(struct packed_stacks *packed, const struct pending_sample *sample)
{
    const struct sample_kind *kind = &packed->kinds.items[sample->kind];
    struct named_stack *stack = &packed->stacks.items[sample->stack];
    uint64_t time = packed->block->times.items[sample->sample];
    uint32_t *number = NULL;

    /* In a guest's or a hypervisor's mode, the leaf is not what the maps say. */
    if (kind->mode <= PERF_RECORD_MISC_USER &&
        set_holds(packed, stack->leaf.set, kind->image, time)) {
        if (!stack->known || stack->mode != kind->mode) {
            stack->known = pair_table_add(&packed->known, key_of(stack, kind->mode)) + 1;
            stack->mode = kind->mode;
        }
        if (stack->known <= packed->known_stacks.count)
            return stack->known;
        number = &packed->known_stacks.items[packed->known_stacks.count++];
    }
    packed->setup.defer(packed->setup.context, sample->sample, kind->image, time,
                        &(struct waiting_sample){.row = kind->row, .stack = number});
    return 0;
}

static void count_runs(struct packed_stacks *packed, const struct sample_run *runs, size_t count)
{
    struct row_table *table = &packed->setup.partial->rows;
    struct counted_row rows[GROUP_SIZE];

    for (size_t i = 0; i < count; i++) {
        const struct counted_row *row = &packed->kinds.items[runs[i].kind].row;
        uint64_t n = runs[i].count;

        rows[i] = (struct counted_row){row->key,
                                       {n * row->sums.samples, n * row->sums.period,
                                        n * row->sums.weight, n * row->sums.bucket_weight}};
        rows[i].key.stack = packed->known_stacks.items[runs[i].known - 1];
    }
    for (size_t i = 0; i < count + PREFETCH_DISTANCE; i++) {
        if (i < count)
            row_table_prefetch(table, &rows[i].key);
        if (i >= PREFETCH_DISTANCE)
            row_table_add(table, &rows[i - PREFETCH_DISTANCE]);
    }
}

static void count_group(struct packed_stacks *packed, const struct pending_sample *samples,
                        size_t count)
{
    struct sample_run runs[GROUP_SIZE], last = {0};
    size_t n_runs = 0;

    /* The deferred samples point into it. */
    array_reserve(&packed->known_stacks, packed->known_stacks.count + count);
    for (size_t i = 0; i < count; i++) {
        struct sample_run run = {identify(packed, &samples[i]), samples[i].kind, 1};
        bool goes_on = (last.known == run.known) & (last.kind == run.kind);

        prefetch(
            &packed->block->times.items[samples[MIN(i + PREFETCH_DISTANCE, count - 1)].sample]);
        if (!run.known)
            continue;
        /* No branch, since it could not be predicted. */
        run.count += goes_on * last.count;
        n_runs += !goes_on;
        runs[n_runs - 1] = last = run;
    }
    builder_name_places(packed->setup.builder, packed->setup.partial, true);
    partial_profile_count_waiting(packed->setup.partial);
    count_runs(packed, runs, n_runs);
}

void packed_stacks_flush(struct packed_stacks *packed)
{
    if (!packed->pending.count)
        return;
    if (!packed->nodes.count)
        clear_names(packed);
    sort_pending(packed);
    find_new_stacks(packed);
    place_new_nodes(packed);
    name_new_frames(packed);
    hash_new_nodes(packed);
    recognize_new_stacks(packed);
    for (size_t i = 0; i < packed->pending.count; i += GROUP_SIZE)
        count_group(packed, &packed->sorted.items[i], MIN(GROUP_SIZE, packed->pending.count - i));
    packed->kinds_flushed += packed->kinds.count;
    packed->pending.count = packed->kinds.count = 0;
}
