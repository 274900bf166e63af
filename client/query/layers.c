/*
 * Runs are sorted by start. The middle one of a slice is the root of that slice, and knows the
 * highest end in it, so a search visits only the runs that cover its address and those above them.
 */
#include "query/layers.h"

/* Each level of the tree leaves at most one slice waiting. */
#define SLICES_MAX 64

struct slice {
    size_t low, high;
};

void layers_done(struct layers *layers)
{
    array_free(&layers->list);
    array_free(&layers->runs);
}

void layers_add(struct layers *layers, struct layer layer)
{
    layer.order = layers->list.count;
    array_push(&layers->list, layer);
}

static int compare_layers(const void *a, const void *b)
{
    const struct layer *left = a, *right = b;

    if (left->start != right->start)
        return COMPARE(left->start, right->start);
    if (left->end != right->end)
        return COMPARE(left->end, right->end);
    return COMPARE(left->order, right->order);
}

static size_t root_of(struct slice slice)
{
    return slice.low + (slice.high - slice.low) / 2;
}

static void raise_ancestors(struct layers *layers, size_t run, uint64_t end)
{
    struct slice slice = {0, layers->runs.count};

    for (;;) {
        size_t root = root_of(slice);

        layers->runs.items[root].subtree_end = MAX(layers->runs.items[root].subtree_end, end);
        if (root == run)
            return;
        slice = run < root ? (struct slice){slice.low, root} : (struct slice){root + 1, slice.high};
    }
}

void layers_seal(struct layers *layers)
{
    const struct layer *list = layers->list.items;

    array_sort(&layers->list, compare_layers);
    for (uint32_t i = 0; i < layers->list.count; i++) {
        if (i > 0 && list[i].start == list[i - 1].start && list[i].end == list[i - 1].end)
            array_last(&layers->runs)->count++;
        else
            array_push(&layers->runs, (struct layer_run){.first = i, .count = 1});
    }
    for (size_t i = 0; i < layers->runs.count; i++)
        raise_ancestors(layers, i, list[layers->runs.items[i].first].end);
}

static void match_run(const struct layer *run, size_t count, uint64_t time,
                      struct layer_match *match)
{
    struct slice later = {0, count};

    while (later.low < later.high) {
        size_t middle = root_of(later);

        if (run[middle].time <= time)
            later.low = middle + 1;
        else
            later.high = middle;
    }
    if (later.low > 0 && (!match->current || run[later.low - 1].order > match->current->order))
        match->current = &run[later.low - 1];
    if (later.low < count && (!match->next || run[later.low].order < match->next->order))
        match->next = &run[later.low];
}

struct layer_match layers_find(const struct layers *layers, uint64_t address, uint64_t time)
{
    struct slice waiting[SLICES_MAX];
    struct layer_match match = {0};
    size_t count = 0;

    waiting[count++] = (struct slice){0, layers->runs.count};
    while (count > 0) {
        struct slice slice = waiting[--count];

        while (slice.low < slice.high) {
            size_t root = root_of(slice);
            const struct layer_run *run = &layers->runs.items[root];
            const struct layer *first = &layers->list.items[run->first];

            if (run->subtree_end <= address)
                break;
            if (first->start <= address) {
                if (address < first->end)
                    match_run(first, run->count, time, &match);
                waiting[count++] = (struct slice){root + 1, slice.high};
            }
            slice.high = root;
        }
    }
    return match;
}
