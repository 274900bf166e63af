/*
 * A segment tree. The layers' starts and ends cut the addresses into pieces, which are its leaves;
 * the parent of node N is N / 2. Each layer is listed in the fewest nodes that make up its range,
 * at most two a level. So the layers that cover an address are those on the way from its leaf to
 * the root, and a search takes one bisection a level however many of them there are.
 */
#include "input/address_map.h"

#include "symbols/sorted.h"

#define COVERING_NODES_MAX (2 * 64)

void address_map_done(struct address_map *layers)
{
    array_free(&layers->list);
    array_free(&layers->cuts);
    free(take_ptr(&layers->node_starts));
    free(take_ptr(&layers->members));
}

void address_map_add(struct address_map *layers, struct layer layer)
{
    array_push(&layers->list, layer);
}

static int compare_cuts(const void *a, const void *b)
{
    const struct layer_cut *left = a, *right = b;

    return COMPARE(left->address, right->address);
}

static void make_cuts(struct address_map *layers)
{
    size_t distinct = 1;

    array_reserve(&layers->cuts, 2 * layers->list.count);
    array_for_each (layer, &layers->list) {
        array_push(&layers->cuts, (struct layer_cut){layer->start});
        array_push(&layers->cuts, (struct layer_cut){layer->end});
    }
    array_sort(&layers->cuts, compare_cuts);
    array_for_each (cut, &layers->cuts)
        if (cut->address != layers->cuts.items[distinct - 1].address)
            layers->cuts.items[distinct++] = *cut;
    layers->cuts.count = distinct;
}

/* 0, which is no node, below the first cut. */
static size_t leaf_of(const struct address_map *layers, uint64_t address)
{
    size_t passed = sorted_count_up_to(&layers->cuts, address, address);

    return passed ? layers->cuts.count + passed - 1 : 0;
}

static size_t find_covering_nodes(const struct address_map *layers, const struct layer *layer,
                                  size_t nodes[static COVERING_NODES_MAX])
{
    size_t low = leaf_of(layers, layer->start), high = leaf_of(layers, layer->end), count = 0;

    for (; low < high; low /= 2, high /= 2) {
        if (low % 2)
            nodes[count++] = low++;
        if (high % 2)
            nodes[count++] = --high;
    }
    return count;
}

/* A counting sort by node. It is filled from the back, which turns each end into a start. */
static void fill_nodes(struct address_map *layers)
{
    size_t node_count = 2 * layers->cuts.count, nodes[COVERING_NODES_MAX];
    size_t *ends = xcalloc(node_count + 1, sizeof(*ends));

    array_for_each (layer, &layers->list)
        for (size_t left = find_covering_nodes(layers, layer, nodes); left > 0; left--)
            ends[nodes[left - 1]]++;
    for (size_t node = 1; node <= node_count; node++)
        ends[node] += ends[node - 1];
    layers->members = xcalloc(ends[node_count], sizeof(*layers->members));
    for (size_t i = layers->list.count; i-- > 0;)
        for (size_t left = find_covering_nodes(layers, &layers->list.items[i], nodes); left > 0;
             left--)
            layers->members[--ends[nodes[left - 1]]] = (uint32_t)i;
    layers->node_starts = ends;
}

void address_map_seal(struct address_map *layers)
{
    if (layers->list.count == 0)
        return;
    make_cuts(layers);
    fill_nodes(layers);
}

static void match_node(const struct address_map *layers, size_t node, uint64_t time,
                       struct layer_match *match)
{
    size_t start = layers->node_starts[node], end = layers->node_starts[node + 1];
    const struct layer *list = layers->list.items;
    const uint32_t *members = layers->members;
    size_t later = start;

    for (size_t high = end; later < high;) {
        size_t middle = later + (high - later) / 2;

        if (list[members[middle]].time <= time)
            later = middle + 1;
        else
            high = middle;
    }
    if (later > start && (!match->current || &list[members[later - 1]] > match->current))
        match->current = &list[members[later - 1]];
    if (later < end && (!match->next || &list[members[later]] < match->next))
        match->next = &list[members[later]];
}

struct layer_match address_map_find(const struct address_map *layers, uint64_t address,
                                    uint64_t time)
{
    struct layer_match match = {0};

    for (size_t node = leaf_of(layers, address); node > 0; node /= 2)
        match_node(layers, node, time, &match);
    return match;
}
