/*
 * One worker's counts, by address: no lock is taken and no symbol is read to make them. The builder
 * takes them over whenever they have grown large. All zeros is empty.
 *
 * The leaf is kept apart from its callers, since a loop has many addresses and few call paths.
 */
#pragma once

#include "query/history.h"
#include "query/row_table.h"

#define NO_LEAF UINT32_MAX

/* The labels of a host: NAME, NUL, VALUE, NUL for each, and an empty name at the end. Pooled. */
struct host_labels;

/* Without padding, since it is hashed whole. The texts are pooled, or NULL. */
struct tally_context {
    int32_t pid, tid;
    uint32_t cpu, zero;
    const char *process, *thread, *cgroup, *pod;
    const struct host_labels *host;
};

struct tally {
    struct intern places;   /* struct place */
    struct intern callers;  /* arrays of numbers of places, innermost first */
    struct intern contexts; /* struct tally_context */
    struct row_table rows;  /* `stack` is the callers, and `leaf` a place */
    size_t caller_bytes;

    /* The builder's own numbers for the places that it has named so far. */
    ARRAY(uint32_t) named_places;
};

void tally_done(struct tally *tally);

/* About how much memory it holds. */
size_t tally_bytes(const struct tally *tally);
