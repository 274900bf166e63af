/* A tree for each group: its kinds, their wakers, and their pids. */
#include "views/wait_causes.h"

#include "views/figures.h"

#define NO_PARENT UINT32_MAX

/* Without padding, since it is hashed whole. A profile has each text once. */
struct cause_key {
    uint32_t parent;
    int32_t number; /* a group, or a pid */
    const char *text;
};

struct cause_node {
    struct cause_key key;
    uint64_t period;
    uint32_t largest_child; /* 0, which is a root, until it has one */
};

void wait_causes_done(struct wait_causes *causes)
{
    intern_done(&causes->keys);
    array_free(&causes->nodes);
}

static uint32_t add_to_node(struct wait_causes *causes, struct cause_key key, uint64_t period)
{
    uint32_t number = intern_add(&causes->keys, &key, sizeof(key));
    struct cause_node *nodes, *parent;

    if (number == causes->nodes.count)
        array_push(&causes->nodes, (struct cause_node){.key = key});
    nodes = causes->nodes.items;
    nodes[number].period += period;
    parent = key.parent == NO_PARENT ? NULL : &nodes[key.parent];
    if (parent &&
        (!parent->largest_child || nodes[parent->largest_child].period < nodes[number].period))
        parent->largest_child = number;
    return number;
}

void wait_causes_add(struct wait_causes *causes, uint32_t group,
                     const struct profile_context *context, uint64_t period)
{
    uint32_t node =
        add_to_node(causes, (struct cause_key){NO_PARENT, (int32_t)group, NULL}, period);

    node = add_to_node(causes, (struct cause_key){node, 0, context->wait}, period);
    node = add_to_node(causes, (struct cause_key){node, 0, context->waker}, period);
    add_to_node(causes, (struct cause_key){node, context->waker_pid, NULL}, period);
}

struct wait_cause wait_causes_find(const struct wait_causes *causes, uint32_t group)
{
    const struct cause_key key = {NO_PARENT, (int32_t)group, NULL};
    uint32_t number = intern_find(&causes->keys, &key, sizeof(key));
    const struct cause_node *nodes = causes->nodes.items, *kind, *waker, *pid;

    if (number == INTERN_ABSENT)
        return (struct wait_cause){0};
    kind = &nodes[nodes[number].largest_child];
    waker = &nodes[kind->largest_child];
    pid = &nodes[waker->largest_child];
    return (struct wait_cause){
        .wait = kind->key.text,
        .waker = waker->key.text,
        .wait_share = share_of(kind->period, nodes[number].period),
        .waker_share = share_of(waker->period, nodes[number].period),
        .waker_pid = pid->period > waker->period / 2 ? pid->key.number : -1,
    };
}
