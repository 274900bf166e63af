/*
 * Three things are stored, each in terms of the one before:
 *
 *     frames    sorted, as differences
 *     callees   for each frame, those that ever follow it, the common ones first
 *     nodes     in preorder, each as its place among the callees of its parent's frame
 *
 * A sample then names its stack by a bin and a place in that. The stacks of a bin are about equally
 * frequent, and a thread seldom changes its outermost frame, so this costs near the entropy.
 */
#include "archive/stack_tree.h"

#include <xxhash.h>

/* A stack's class is the log2 of its samples, up to the last. */
#define CLASSES 12

/* A family is the stacks of one outermost frame. Family 0 has those beyond, and those of one frame.
 */
#define FAMILIES_MAX 4096

/* More than a record can hold. */
#define DEPTH_MAX 8192

#define NO_FRAME UINT32_MAX

static const uint64_t markers[] = {
    [FRAME_USER] = (uint64_t)PERF_CONTEXT_USER,
    [FRAME_KERNEL] = (uint64_t)PERF_CONTEXT_KERNEL,
};

struct numbers {
    ARRAY(uint32_t) list;
};

void stack_tree_done(struct stack_tree *tree)
{
    array_free(&tree->frames);
    array_free(&tree->nodes);
    array_free(&tree->leaves);
    array_free(&tree->bin_starts);
}

size_t stack_tree_append_chain(const struct stack_tree *tree, uint32_t stack, struct buffer *out)
{
    uint8_t *start = buffer_reserve(out, 2 * sizeof(uint64_t) * DEPTH_MAX), *end = start;
    uint8_t space = FRAME_UNMARKED;

    for (uint32_t at = tree->leaves.items[stack].node; at; at = tree->nodes.items[at].parent) {
        const struct tree_frame *frame = &tree->frames.items[tree->nodes.items[at].frame];

        if (frame->space != space && frame->space != FRAME_UNMARKED)
            end = mempcpy(end, &markers[frame->space], sizeof(uint64_t));
        space = frame->space;
        if (!frame->is_leaf || space != FRAME_UNMARKED)
            end = mempcpy(end, &frame->address, sizeof(uint64_t));
    }
    out->size += (size_t)(end - start);
    return (size_t)(end - start) / sizeof(uint64_t);
}

/* Bins, which the writer and the reader work out alike. */

struct binned_leaf {
    uint32_t node, bin;
};

struct binned_leaves {
    ARRAY(struct binned_leaf) list; /* in preorder */
    uint32_t last_family, family;
};

/* For each child of the root, in order. */
static void begin_family(struct binned_leaves *leaves, const struct tree_frame *outermost)
{
    bool has_own = !outermost->is_leaf && leaves->last_family + 1 < FAMILIES_MAX;

    leaves->family = has_own ? ++leaves->last_family : 0;
}

static void add_leaf(struct binned_leaves *leaves, uint32_t node, uint32_t class)
{
    array_push(&leaves->list, (struct binned_leaf){node, leaves->family * CLASSES + class});
}

static void number_stacks(struct stack_tree *tree, const struct binned_leaves *leaves)
{
    size_t n_bins = (size_t)(leaves->last_family + 1) * CLASSES;
    _cleanup_free_ uint32_t *next = xcalloc(n_bins + 1, sizeof(*next));

    array_for_each (leaf, &leaves->list)
        next[leaf->bin + 1]++;
    for (size_t bin = 0; bin <= n_bins; bin++) {
        next[bin] += bin ? next[bin - 1] : 0;
        array_push(&tree->bin_starts, next[bin]);
    }
    array_reserve(&tree->leaves, leaves->list.count + 1);
    tree->leaves.count = leaves->list.count;
    array_for_each (leaf, &leaves->list)
        tree->leaves.items[next[leaf->bin]++] =
            (struct tree_leaf){leaf->node, tree->nodes.items[leaf->node].frame};
}

/* Building. */

static void forget_lookups(struct tree_builder *builder)
{
    for (size_t space = 0; space < N_FRAME_SPACES; space++) {
        map_done(&builder->frames[space][false]);
        map_done(&builder->frames[space][true]);
    }
    map_done(&builder->nodes);
    map_done(&builder->stacks);
}

void tree_builder_done(struct tree_builder *builder)
{
    forget_lookups(builder);
    stack_tree_done(&builder->tree);
    array_free(&builder->path);
}

static enum frame_space space_marked_by(uint64_t word)
{
    if (word == markers[FRAME_USER])
        return FRAME_USER;
    return word == markers[FRAME_KERNEL] ? FRAME_KERNEL : FRAME_UNMARKED;
}

/* Innermost first. A marker that stack_tree_append_chain() would not put back is kept as a frame.
 */
static void find_path(struct tree_builder *builder, uint64_t ip, struct words chain)
{
    enum frame_space space = FRAME_UNMARKED;

    builder->path.count = 0;
    array_push(&builder->path, (struct tree_frame){ip, FRAME_UNMARKED, true});
    for (size_t i = 0; i < chain.count; i++) {
        enum frame_space marked = space_marked_by(words_at(chain, i));

        if (marked != FRAME_UNMARKED && marked != space && i + 1 < chain.count) {
            space = marked;
            if (i++ == 0 && words_at(chain, i) == ip) {
                builder->path.items[0].space = (uint8_t)space;
                continue;
            }
        }
        array_push(&builder->path, (struct tree_frame){words_at(chain, i), (uint8_t)space, false});
    }
}

/* Returns NEXT if the key is new. */
static uint32_t number_of(struct map *numbers, uint64_t key, size_t next)
{
    uint32_t known;

    return map_get_number(numbers, key, &known) ? known
                                                : map_put_number(numbers, key, (uint32_t)next);
}

static uint32_t add_node(struct tree_builder *builder, uint32_t parent,
                         const struct tree_frame *frame)
{
    struct stack_tree *tree = &builder->tree;
    uint32_t number = number_of(&builder->frames[frame->space][frame->is_leaf], frame->address,
                                tree->frames.count);
    uint32_t node = number_of(&builder->nodes, (uint64_t)parent << 32 | number, tree->nodes.count);

    if (number == tree->frames.count)
        array_push(&tree->frames, *frame);
    if (node == tree->nodes.count)
        array_push(&tree->nodes, (struct tree_node){parent, number});
    return node;
}

uint32_t tree_builder_add(struct tree_builder *builder, uint64_t ip, struct words chain)
{
    /* Were two stacks ever to share a hash, the archive would not read back equal, and be dropped.
     */
    uint64_t hash = hash_pair(XXH3_64bits(chain.data, chain.count * sizeof(uint64_t)), ip);
    uint32_t node = 0;

    if (map_get_number(&builder->stacks, hash, &node))
        return node;
    if (!builder->tree.nodes.count)
        array_push(&builder->tree.nodes, (struct tree_node){0, NO_FRAME});
    find_path(builder, ip, chain);
    for (size_t i = builder->path.count; i-- > 0;)
        node = add_node(builder, node, &builder->path.items[i]);
    return map_put_number(&builder->stacks, hash, node);
}

/* Writing. */

struct sorted {
    uint64_t key;
    uint32_t minor_key, number;
};

struct sorting {
    ARRAY(struct sorted) list;
};

static int compare_sorted(const void *left, const void *right)
{
    const struct sorted *a = left, *b = right;

    return COMPARE(a->key, b->key) ?: COMPARE(a->minor_key, b->minor_key);
}

static uint32_t log2_of(uint32_t number)
{
    return 31 - (uint32_t)__builtin_clz(number);
}

/* Also renumbers them in that order. The root's frame becomes the one after the last. */
static void write_frames(struct stack_tree *tree, struct buffer *out)
{
    _cleanup_free_ uint32_t *numbers = xcalloc(tree->frames.count, sizeof(*numbers));
    _cleanup_(array_done) struct sorting sorting = {0};
    struct column_writer kinds = {0}, steps = {0};
    uint64_t address = 0;

    for (uint32_t i = 0; i < tree->frames.count; i++) {
        const struct tree_frame *frame = &tree->frames.items[i];

        array_push(&sorting.list,
                   (struct sorted){frame->address, frame->space * 2U + frame->is_leaf, i});
    }
    array_sort(&sorting.list, compare_sorted);
    for (uint32_t i = 0; i < sorting.list.count; i++) {
        const struct sorted *frame = &sorting.list.items[i];

        column_put(&kinds, frame->minor_key);
        column_put(&steps, frame->key - address);
        address = frame->key;
        numbers[frame->number] = i;
        tree->frames.items[i] =
            (struct tree_frame){address, (uint8_t)(frame->minor_key / 2), frame->minor_key % 2};
    }
    array_for_each (node, &tree->nodes)
        node->frame = node->frame == NO_FRAME ? (uint32_t)tree->frames.count : numbers[node->frame];
    column_finish(&kinds, out);
    column_finish(&steps, out);
}

/* Sorts the nodes but the root by their parent's frame and their own. */
static void sort_by_call(const struct stack_tree *tree, struct sorting *nodes)
{
    for (uint32_t i = 1; i < tree->nodes.count; i++) {
        const struct tree_node *node = &tree->nodes.items[i];

        array_push(&nodes->list,
                   (struct sorted){tree->nodes.items[node->parent].frame, node->frame, i});
    }
    array_sort(&nodes->list, compare_sorted);
}

/* The distinct calls of CALLER in NODES from *AT on, as they are stored. Each tells its first node.
 */
static void list_callees(const struct sorting *nodes, size_t *at, uint32_t caller,
                         struct sorting *callees)
{
    const struct sorted *items = nodes->list.items;

    callees->list.count = 0;
    while (*at < nodes->list.count && items[*at].key == caller) {
        uint32_t first = (uint32_t)*at;

        while (*at < nodes->list.count && compare_sorted(&items[*at], &items[first]) == 0)
            ++*at;
        /* Coarse steps keep most neighbours together, and so their differences small. */
        array_push(&callees->list, (struct sorted){UINT32_MAX - log2_of((uint32_t)*at - first) / 2,
                                                   items[first].minor_key, first});
    }
    array_sort(&callees->list, compare_sorted);
}

/* Sets each node's place among the callees in RANKS, and each frame's N_CALLEES. */
static void write_callees(const struct stack_tree *tree, uint32_t *ranks, uint32_t *n_callees,
                          struct buffer *out)
{
    _cleanup_(array_done) struct sorting nodes = {0}, callees = {0};
    struct column_writer counts = {0}, firsts = {0}, others = {0};
    size_t at = 0;

    sort_by_call(tree, &nodes);
    for (uint32_t caller = 0; caller <= tree->frames.count; caller++) {
        uint64_t previous = caller;

        if (caller < tree->frames.count && tree->frames.items[caller].is_leaf)
            continue;
        list_callees(&nodes, &at, caller, &callees);
        n_callees[caller] = (uint32_t)callees.list.count;
        column_put(&counts, callees.list.count);
        for (uint32_t rank = 0; rank < callees.list.count; rank++) {
            const struct sorted *callee = &callees.list.items[rank];

            column_put(rank ? &others : &firsts, zigzag(callee->minor_key - previous));
            previous = callee->minor_key;
            for (size_t i = callee->number;
                 i < MIN(at, nodes.list.count) && nodes.list.items[i].minor_key == previous; i++)
                ranks[nodes.list.items[i].number] = rank;
        }
    }
    column_finish(&counts, out);
    column_finish(&firsts, out);
    column_finish(&others, out);
}

/* Each node's children, in the order of their RANKS. 0 is none. */
struct links {
    uint32_t first_child, next_sibling;
};

static struct links *link_nodes(const struct stack_tree *tree, const uint32_t *ranks)
{
    struct links *links = xcalloc(tree->nodes.count, sizeof(*links));
    _cleanup_(array_done) struct sorting nodes = {0};

    for (uint32_t i = 1; i < tree->nodes.count; i++)
        array_push(&nodes.list, (struct sorted){tree->nodes.items[i].parent, ranks[i], i});
    array_sort(&nodes.list, compare_sorted);
    for (size_t i = nodes.list.count; i-- > 0;) {
        const struct sorted *node = &nodes.list.items[i];

        links[node->number].next_sibling = links[node->key].first_child;
        links[node->key].first_child = node->number;
    }
    return links;
}

static void write_nodes(const struct stack_tree *tree, const struct sample_stacks *samples,
                        struct binned_leaves *leaves, struct buffer *out)
{
    _cleanup_free_ uint32_t *ranks = xcalloc(tree->nodes.count, sizeof(*ranks));
    _cleanup_free_ uint32_t *n_callees = xcalloc(tree->frames.count + 1, sizeof(*n_callees));
    _cleanup_free_ uint32_t *n_samples = xcalloc(tree->nodes.count, sizeof(*n_samples));
    _cleanup_free_ struct links *links = NULL;
    struct column_writer places = {0}, classes = {0};
    uint32_t lowest_rank = 0;

    write_callees(tree, ranks, n_callees, out);
    links = link_nodes(tree, ranks);
    for (size_t i = 0; i < samples->count; i++)
        n_samples[samples->stacks[i]]++;
    for (uint32_t at = links[0].first_child; at;) {
        const struct tree_node *node = &tree->nodes.items[at];

        /* Where only one callee is left, there is nothing to say. */
        if (n_callees[tree->nodes.items[node->parent].frame] - lowest_rank > 1)
            column_put(&places, (ranks[at] - lowest_rank) * 2ULL + (links[at].next_sibling != 0));
        if (!node->parent)
            begin_family(leaves, &tree->frames.items[node->frame]);
        if (links[at].first_child) {
            at = links[at].first_child;
            lowest_rank = 0;
            continue;
        }
        add_leaf(leaves, at, MIN(log2_of(n_samples[at]), CLASSES - 1));
        column_put(&classes, array_last(&leaves->list)->bin % CLASSES);
        while (at && !links[at].next_sibling)
            at = tree->nodes.items[at].parent;
        lowest_rank = ranks[at] + 1;
        at = links[at].next_sibling;
    }
    column_finish(&places, out);
    column_finish(&classes, out);
}

static void write_samples(const struct stack_tree *tree, const struct binned_leaves *leaves,
                          const struct sample_stacks *samples, struct buffer *out)
{
    _cleanup_free_ uint32_t *bins = xcalloc(tree->nodes.count, sizeof(*bins));
    _cleanup_free_ uint32_t *numbers = xcalloc(tree->nodes.count, sizeof(*numbers));
    _cleanup_free_ uint32_t *families = xcalloc(samples->n_threads, sizeof(*families));
    struct column_writer classes = {0}, changes = {0};

    array_for_each (leaf, &leaves->list)
        bins[leaf->node] = leaf->bin;
    for (uint32_t i = 0; i < tree->leaves.count; i++)
        numbers[tree->leaves.items[i].node] = i;
    for (size_t i = 0; i < samples->count; i++) {
        uint32_t bin = bins[samples->stacks[i]], *family = &families[samples->threads[i]];
        const uint32_t *start = &tree->bin_starts.items[bin];

        column_put(&classes, bin % CLASSES * 2 + (bin / CLASSES != *family));
        if (bin / CLASSES != *family)
            column_put(&changes, *family = bin / CLASSES);
        samples->stacks[i] = numbers[samples->stacks[i]];
        column_put_below(&classes, samples->stacks[i] - start[0], start[1] - start[0]);
    }
    column_finish(&classes, out);
    column_finish(&changes, out);
}

void tree_builder_finish(struct tree_builder *builder, const struct sample_stacks *samples,
                         struct buffer *out)
{
    _cleanup_(array_done) struct binned_leaves leaves = {0};

    forget_lookups(builder);
    write_frames(&builder->tree, out);
    write_nodes(&builder->tree, samples, &leaves, out);
    number_stacks(&builder->tree, &leaves);
    write_samples(&builder->tree, &leaves, samples, out);
}

/* Reading. */

static bool read_frames(struct stack_tree *tree, struct cursor *in)
{
    _cleanup_(column_reader_done) struct column_reader kinds = column_open(in);
    _cleanup_(column_reader_done) struct column_reader steps = column_open(in);
    uint64_t address = 0;

    if (kinds.tokens.left > TREE_NODES_MAX)
        return false;
    array_reserve(&tree->frames, kinds.tokens.left + 1);
    while (kinds.tokens.left) {
        uint64_t kind = column_get(&kinds);

        if (kind / 2 >= N_FRAME_SPACES)
            return false;
        address += column_get(&steps);
        array_push(&tree->frames, (struct tree_frame){address, (uint8_t)(kind / 2), kind % 2});
    }
    return column_is_spent(&kinds) && column_is_spent(&steps);
}

/* Those of frame N are in CALLEES from STARTS[N] up to STARTS[N + 1]. */
static bool read_callees(const struct stack_tree *tree, struct cursor *in, uint32_t *starts,
                         struct numbers *callees)
{
    _cleanup_(column_reader_done) struct column_reader counts = column_open(in);
    _cleanup_(column_reader_done) struct column_reader firsts = column_open(in);
    _cleanup_(column_reader_done) struct column_reader others = column_open(in);
    size_t room = firsts.tokens.left + others.tokens.left;

    if (room > TREE_NODES_MAX)
        return false;
    array_reserve(&callees->list, room + 1);
    for (uint32_t caller = 0; caller <= tree->frames.count; caller++) {
        bool is_leaf = caller < tree->frames.count && tree->frames.items[caller].is_leaf;
        uint64_t count = is_leaf ? 0 : column_get(&counts), callee = caller;

        if (count > room - callees->list.count || (!count && !is_leaf))
            return false;
        for (uint64_t rank = 0; rank < count; rank++) {
            callee += unzigzag(column_get(rank ? &others : &firsts));
            if (callee >= tree->frames.count)
                return false;
            array_push(&callees->list, (uint32_t)callee);
        }
        starts[caller + 1] = (uint32_t)callees->list.count;
    }
    return column_is_spent(&counts) && column_is_spent(&firsts) && column_is_spent(&others);
}

/* A node that has children to come, and the callees that they can be. */
struct open_node {
    uint32_t node, depth;
    uint32_t next, end;
};

static bool read_nodes(struct stack_tree *tree, struct cursor *in, const uint32_t *starts,
                       const uint32_t *callees, struct binned_leaves *leaves)
{
    _cleanup_(column_reader_done) struct column_reader places = column_open(in);
    _cleanup_(column_reader_done) struct column_reader classes = column_open(in);
    _cleanup_free_ struct open_node *open = xreallocarray(NULL, DEPTH_MAX + 1, sizeof(*open));
    size_t n_open = 1;

    open[0] = (struct open_node){0, 0, starts[tree->frames.count], starts[tree->frames.count + 1]};
    array_push(&tree->nodes, (struct tree_node){0, NO_FRAME});
    while (n_open) {
        struct open_node parent = open[n_open - 1];
        uint64_t place = parent.end - parent.next > 1 ? column_get(&places) : 0;
        uint32_t node = (uint32_t)tree->nodes.count, frame;

        if (place / 2 >= parent.end - parent.next || node == TREE_NODES_MAX ||
            parent.depth == DEPTH_MAX)
            return false;
        frame = callees[parent.next + place / 2];
        open[n_open - 1].next += (uint32_t)(place / 2) + 1;
        n_open -= place % 2 == 0;
        array_push(&tree->nodes, (struct tree_node){parent.node, frame});
        if (!parent.node)
            begin_family(leaves, &tree->frames.items[frame]);
        if (starts[frame] < starts[frame + 1])
            open[n_open++] =
                (struct open_node){node, parent.depth + 1, starts[frame], starts[frame + 1]};
        else
            add_leaf(leaves, node, (uint32_t)(column_get(&classes) % CLASSES));
    }
    return column_is_spent(&places) && column_is_spent(&classes);
}

static bool read_samples(const struct stack_tree *tree, struct cursor *in,
                         const struct sample_stacks *samples)
{
    _cleanup_(column_reader_done) struct column_reader classes = column_open(in);
    _cleanup_(column_reader_done) struct column_reader changes = column_open(in);
    _cleanup_free_ uint32_t *families = xcalloc(samples->n_threads, sizeof(*families));

    for (size_t i = 0; i < samples->count; i++) {
        uint64_t class = column_get(&classes);
        uint32_t *family = &families[samples->threads[i]];
        const uint32_t *start;

        if (class % 2)
            *family = (uint32_t)column_get(&changes);
        if (class / 2 >= CLASSES || *family >= tree->bin_starts.count / CLASSES)
            return false;
        start = &tree->bin_starts.items[(size_t)*family * CLASSES + class / 2];
        if (start[0] == start[1])
            return false;
        samples->stacks[i] = start[0] + column_get_below(&classes, start[1] - start[0]);
    }
    return column_is_spent(&classes) && column_is_spent(&changes);
}

bool stack_tree_read(struct stack_tree *tree, struct cursor *in,
                     const struct sample_stacks *samples)
{
    _cleanup_(array_done) struct binned_leaves leaves = {0};
    _cleanup_(array_done) struct numbers callees = {0};
    _cleanup_free_ uint32_t *starts = NULL;

    tree->frames.count = tree->nodes.count = tree->leaves.count = tree->bin_starts.count = 0;
    if (!read_frames(tree, in))
        return false;
    starts = xcalloc(tree->frames.count + 2, sizeof(*starts));
    if (!read_callees(tree, in, starts, &callees) ||
        !read_nodes(tree, in, starts, callees.list.items, &leaves))
        return false;
    number_stacks(tree, &leaves);
    return read_samples(tree, in, samples);
}
