/*
 * What lay at an address at a time. Each layer hides the older ones where it overlaps them, and
 * nothing is ever split or removed, so one structure answers for the whole of a recording.
 * All zeros is empty. Once sealed, any number of threads may search it.
 */
#pragma once

#include "input/pool.h"

struct layer {
    uint64_t start, end;
    uint64_t offset; /* in the code, of `start` */
    uint64_t time;
    const struct code *code; /* NULL: unmapped */
};

struct layer_cut {
    uint64_t address;
};

struct address_map {
    ARRAY(struct layer) list;     /* in order of time */
    ARRAY(struct layer_cut) cuts; /* every start and end, once, ascending */
    size_t *node_starts;          /* where each node's part of `members` begins */
    uint32_t *members;            /* places in `list`, ascending within a node */
};

void address_map_done(struct address_map *layers);

/* In order of time. */
void address_map_add(struct address_map *layers, struct layer layer);
void address_map_seal(struct address_map *layers);

/* Either may be NULL. */
struct layer_match {
    const struct layer *current; /* the newest that covers the address by that time */
    const struct layer *next;    /* the first to cover it afterwards */
};

struct layer_match address_map_find(const struct address_map *layers, uint64_t address,
                                    uint64_t time);
