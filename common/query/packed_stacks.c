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

#define PENDING_MAX ((size_t)64 * 1024)
#define GROUP_SIZE 1024
#define CHECKS_CACHE_SIZE 4096
#define PREFETCH_DISTANCE ((size_t)8)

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
    uint32_t first; /* among the pending samples, + 1 */
    uint32_t known; /* number + 1 */
    uint16_t mode;  /* for which `known` holds */
};

struct new_frame {
    struct place place;
    uint32_t frame, place_number;
};

struct pending_sample {
    struct counted_row row;
    const struct image *image;
    uint64_t time;
    uint32_t sample, stack, known;
    uint16_t mode;
};

struct packed_stacks {
    struct packed_stacks_setup setup;
    /* The stacks that this worker has counted, by their hashes, and the partial profile's numbers.
     */
    struct pair_table known;
    ARRAY(uint32_t) known_stacks;

    const struct block *block;
    const struct process_history *history;
    ARRAY(struct named_frame) frames;
    ARRAY(struct named_node) nodes; /* none: what follows must be cleared first */
    ARRAY(struct named_stack) stacks;
    ARRAY(struct region) regions;
    ARRAY(struct region_set) sets;
    struct map set_numbers;
    struct check checks[CHECKS_CACHE_SIZE];

    /* What the pending samples are the first to need. */
    ARRAY(struct new_frame) new_frames;
    ARRAY(uint32_t) new_nodes; /* each after its parent */
    ARRAY(uint32_t) new_stacks;
    ARRAY(struct pending_sample) pending;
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
    packed->known_stacks.count = 0;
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
                            const struct image *image, uint64_t time)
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
        add_region(packed, number, image, time);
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

/* Places the frames of the nodes on the way to LEAF that are new. */
static void reach(struct packed_stacks *packed, uint32_t leaf, const struct image *image,
                  uint64_t time)
{
    const struct tree_node *nodes = packed->block->tree.nodes.items;
    size_t first = packed->new_nodes.count, count = 0;
    uint32_t at = leaf, set, *path;

    for (; packed->nodes.items[at].set == SET_NOT_YET; at = nodes[at].parent)
        count++;
    set = packed->nodes.items[at].set;
    array_reserve(&packed->new_nodes, first + count + 1);
    packed->new_nodes.count += count;
    path = packed->new_nodes.items + first;
    at = leaf;
    for (size_t i = count; i-- > 0; at = nodes[at].parent)
        path[i] = at;
    for (size_t i = 0; i < count; i++) {
        set = set_with(packed, set, place_frame(packed, nodes[path[i]].frame, image, time));
        packed->nodes.items[path[i]].set = set;
    }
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

void packed_stacks_add(struct packed_stacks *packed, uint32_t sample, uint16_t mode,
                       const struct image *image, uint64_t time, const struct counted_row *row)
{
    array_push(&packed->pending,
               (struct pending_sample){*row, image, time, sample,
                                       packed->block->stacks.items[sample], 0, mode});
    if (packed->pending.count == PENDING_MAX)
        packed_stacks_flush(packed);
}

/* Stacks are numbered much as the tree is laid out, so they are taken in that order. */
static void reach_new_stacks(struct packed_stacks *packed)
{
    for (size_t i = packed->pending.count; i-- > 0;)
        packed->stacks.items[packed->pending.items[i].stack].first = (uint32_t)i + 1;
    for (uint32_t number = 0; number < packed->block->tree.leaves.count; number++) {
        const struct named_stack *stack = &packed->stacks.items[number];
        const struct pending_sample *first;

        if (!stack->first || stack->leaf.set != SET_NOT_YET)
            continue;
        first = &packed->pending.items[stack->first - 1];
        reach(packed, packed->block->tree.leaves.items[number].node, first->image, first->time);
        array_push(&packed->new_stacks, number);
    }
}

/* What decides, besides its names, whether a frame and its neighbour are shown. */
static uint64_t role_of(const struct tree_frame *frame)
{
    uint64_t address = frame->address, role = 1 + frame->space;

    if (!is_runtime_frame(address))
        return role | (address == TRUNCATED_FRAME ? 4 : 0);
    return role | (runtime_frame_function(address) == RUNTIME_FUNCTION_TRUNCATED ? 4 : 0) |
           RUNTIME_FRAMES_START | (address & RUNTIME_FRAME_REPLACES);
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
    for (size_t i = 0; i < count; i++) {
        const struct tree_frame *frame = &packed->block->tree.frames.items[frames[i].frame];
        struct run names = runs_at(&partial->frames, frames[i].place_number);
        uint64_t hash = role_of(frame);

        for (size_t j = 0; j < names.count; j++)
            hash = hash_pair(hash, names.words[j]);
        packed->frames.items[frames[i].frame].hash = hash;
    }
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
    array_for_each (number, &packed->new_stacks)
        packed->stacks.items[*number].leaf = packed->nodes.items[tree->leaves.items[*number].node];
    packed->new_nodes.count = packed->new_stacks.count = 0;
}

static struct pair key_of(const struct packed_stacks *packed, const struct pending_sample *sample)
{
    const struct named_node *leaf = &packed->stacks.items[sample->stack].leaf;

    return (struct pair){leaf->hash, (uint64_t)leaf->other_hash << 32 | sample->mode};
}

/* Sets `known`, or defers the sample like a record, as it does the first to have some names. */
static void identify(struct packed_stacks *packed, struct pending_sample *sample)
{
    struct named_stack *stack = &packed->stacks.items[sample->stack];
    uint32_t *number = NULL;

    /* In a guest's or a hypervisor's mode, the leaf is not what the maps say. */
    if (sample->mode <= PERF_RECORD_MISC_USER &&
        set_holds(packed, stack->leaf.set, sample->image, sample->time)) {
        if (!stack->known || stack->mode != sample->mode) {
            stack->known = pair_table_add(&packed->known, key_of(packed, sample)) + 1;
            stack->mode = sample->mode;
        }
        if (stack->known <= packed->known_stacks.count) {
            sample->known = stack->known;
            return;
        }
        number = &packed->known_stacks.items[packed->known_stacks.count++];
    }
    packed->setup.defer(packed->setup.context, sample->sample, sample->image, sample->time,
                        &(struct waiting_sample){.row = sample->row, .stack = number});
}

static void count_group(struct packed_stacks *packed, struct pending_sample *samples, size_t count)
{
    struct partial_profile *partial = packed->setup.partial;

    /* The deferred samples point into it. */
    array_reserve(&packed->known_stacks, packed->known_stacks.count + count);
    for (size_t i = 0; i < count; i++) {
        const struct pending_sample *ahead = &samples[MIN(i + PREFETCH_DISTANCE, count - 1)];

        __builtin_prefetch(
            &packed->stacks.items[samples[MIN(i + 2 * PREFETCH_DISTANCE, count - 1)].stack]);
        if (!packed->stacks.items[ahead->stack].known)
            pair_table_prefetch(&packed->known, key_of(packed, ahead));
        identify(packed, &samples[i]);
    }
    builder_name_places(packed->setup.builder, partial, true);
    partial_profile_count_waiting(partial);
    for (size_t i = 0; i < count; i++)
        if (samples[i].known)
            samples[i].row.key.stack = packed->known_stacks.items[samples[i].known - 1];
    for (size_t i = 0; i < count; i++) {
        row_table_prefetch(&partial->rows, &samples[MIN(i + PREFETCH_DISTANCE, count - 1)].row.key);
        if (samples[i].known)
            row_table_add(&partial->rows, &samples[i].row);
    }
}

void packed_stacks_flush(struct packed_stacks *packed)
{
    if (!packed->pending.count)
        return;
    if (!packed->nodes.count)
        clear_names(packed);
    reach_new_stacks(packed);
    name_new_frames(packed);
    hash_new_nodes(packed);
    for (size_t i = 0; i < packed->pending.count; i += GROUP_SIZE)
        count_group(packed, &packed->pending.items[i], MIN(GROUP_SIZE, packed->pending.count - i));
    packed->pending.count = 0;
}
