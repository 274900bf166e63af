/*
 * What lay at an address at a time. Each range hides the older ones where it overlaps them, and
 * nothing is ever split or removed, so one structure answers for the whole of a recording.
 * All zeros is empty. Once sealed, any number of threads may search it.
 */
#pragma once

#include "input/pool.h"

struct code_range {
    uint64_t start, end;
    uint64_t offset; /* in the code, of `start` */
    uint64_t time;
    const struct code *code; /* NULL: unmapped */
};

struct range_edge {
    uint64_t address;
};

struct address_map {
    ARRAY(struct code_range) list;  /* in order of time */
    ARRAY(struct range_edge) edges; /* every start and end, once, ascending */
    size_t *node_starts;            /* where each node's part of `members` begins */
    uint32_t *members;              /* places in `list`, ascending within a node */
};

void address_map_done(struct address_map *ranges);

/* In order of time. */
void address_map_add(struct address_map *ranges, struct code_range range);
void address_map_seal(struct address_map *ranges);

/* Either may be NULL. */
struct range_match {
    const struct code_range *current; /* the newest that covers the address by that time */
    const struct code_range *next;    /* the first to cover it afterwards */
};

/* The addresses from `start` up to, but without, `end`. */
struct extent {
    uint64_t start, end;
};

static inline bool extent_has(struct extent extent, uint64_t address)
{
    return address >= extent.start && address < extent.end;
}

/* Narrows EXTENT to the addresses around ADDRESS that the same ranges cover. */
void address_map_narrow(const struct address_map *ranges, uint64_t address, struct extent *extent);

struct range_match address_map_find(const struct address_map *ranges, uint64_t address,
                                    uint64_t time);
