/*
 * A segment tree. The ranges' starts and ends cut the addresses into pieces, which are its leaves;
 * the parent of node N is N / 2. Each range is listed in the fewest nodes that make it up,
 * at most two a level. So the ranges that cover an address are those on the way from its leaf to
 * the root, and a search takes one bisection a level however many of them there are.
 */
#include "input/address_map.h"

#include "symbols/sorted.h"

#define COVERING_NODES_MAX (2 * 64)

/* Most processes have so few ranges that looking at each is faster. They get no tree. */
#define SCANNED_RANGES_MAX 16

void address_map_done(struct address_map *ranges)
{
    array_free(&ranges->list);
    array_free(&ranges->edges);
    free(take_ptr(&ranges->node_starts));
    free(take_ptr(&ranges->members));
}

void address_map_add(struct address_map *ranges, struct code_range range)
{
    array_push(&ranges->list, range);
}

static int compare_edges(const void *a, const void *b)
{
    const struct range_edge *left = a, *right = b;

    return COMPARE(left->address, right->address);
}

static void make_edges(struct address_map *ranges)
{
    size_t distinct = 1;

    array_reserve(&ranges->edges, 2 * ranges->list.count);
    array_for_each (range, &ranges->list) {
        array_push(&ranges->edges, (struct range_edge){range->start});
        array_push(&ranges->edges, (struct range_edge){range->end});
    }
    array_sort(&ranges->edges, compare_edges);
    array_for_each (edge, &ranges->edges)
        if (edge->address != ranges->edges.items[distinct - 1].address)
            ranges->edges.items[distinct++] = *edge;
    ranges->edges.count = distinct;
}

/* 0, which is no node, below the first edge. */
static size_t leaf_of(const struct address_map *ranges, uint64_t address)
{
    size_t passed = sorted_count_up_to(&ranges->edges, address, address);

    return passed ? ranges->edges.count + passed - 1 : 0;
}

static size_t find_covering_nodes(const struct address_map *ranges, const struct code_range *range,
                                  size_t nodes[static COVERING_NODES_MAX])
{
    size_t low = leaf_of(ranges, range->start), high = leaf_of(ranges, range->end), count = 0;

    for (; low < high; low /= 2, high /= 2) {
        if (low % 2)
            nodes[count++] = low++;
        if (high % 2)
            nodes[count++] = --high;
    }
    return count;
}

/* A counting sort by node. It is filled from the back, which turns each end into a start. */
static void fill_nodes(struct address_map *ranges)
{
    size_t node_count = 2 * ranges->edges.count, nodes[COVERING_NODES_MAX];
    size_t *ends = xcalloc(node_count + 1, sizeof(*ends));

    array_for_each (range, &ranges->list)
        for (size_t left = find_covering_nodes(ranges, range, nodes); left > 0; left--)
            ends[nodes[left - 1]]++;
    for (size_t node = 1; node <= node_count; node++)
        ends[node] += ends[node - 1];
    ranges->members = xcalloc(ends[node_count], sizeof(*ranges->members));
    for (size_t i = ranges->list.count; i-- > 0;)
        for (size_t left = find_covering_nodes(ranges, &ranges->list.items[i], nodes); left > 0;
             left--)
            ranges->members[--ends[nodes[left - 1]]] = (uint32_t)i;
    ranges->node_starts = ends;
}

void address_map_seal(struct address_map *ranges)
{
    if (ranges->list.count <= SCANNED_RANGES_MAX)
        return;
    make_edges(ranges);
    fill_nodes(ranges);
}

static void match_node(const struct address_map *ranges, size_t node, uint64_t time,
                       struct range_match *match)
{
    size_t start = ranges->node_starts[node], end = ranges->node_starts[node + 1];
    const struct code_range *list = ranges->list.items;
    const uint32_t *members = ranges->members;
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

static void narrow_to_edge(uint64_t edge, uint64_t address, struct extent *extent)
{
    if (edge <= address)
        extent->start = MAX(extent->start, edge);
    else
        extent->end = MIN(extent->end, edge);
}

void address_map_narrow(const struct address_map *ranges, uint64_t address, struct extent *extent)
{
    size_t passed = sorted_count_up_to(&ranges->edges, address, address);

    if (passed > 0)
        narrow_to_edge(ranges->edges.items[passed - 1].address, address, extent);
    if (passed < ranges->edges.count)
        narrow_to_edge(ranges->edges.items[passed].address, address, extent);
    if (ranges->edges.count)
        return;
    array_for_each (range, &ranges->list) {
        narrow_to_edge(range->start, address, extent);
        narrow_to_edge(range->end, address, extent);
    }
}

static struct range_match scan(const struct address_map *ranges, uint64_t address, uint64_t time)
{
    struct range_match match = {0};

    array_for_each (range, &ranges->list) {
        if (address < range->start || address >= range->end)
            continue;
        if (range->time > time)
            return (struct range_match){.current = match.current, .next = range};
        match.current = range;
    }
    return match;
}

struct range_match address_map_find(const struct address_map *ranges, uint64_t address,
                                    uint64_t time)
{
    struct range_match match = {0};

    if (!ranges->edges.count)
        return scan(ranges, address, time);
    for (size_t node = leaf_of(ranges, address); node > 0; node /= 2)
        match_node(ranges, node, time, &match);
    return match;
}
