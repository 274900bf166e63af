/*
 * One worker's counts. A sample is first put aside with the numbers of its places, which takes no
 * lock. When the builder has given the new places their frames, it is counted by its stack of
 * frames. So a worker need not wait while another reads symbols. All zeros is empty.
 */
#pragma once

#include "input/process_history.h"
#include "query/profile_tables.h"

/* The labels of a host: NAME, NUL, VALUE, NUL for each, and an empty name at the end. Pooled. */
struct host_labels;

/* Without padding, since it is hashed whole. The texts are pooled, or NULL. */
struct sample_context {
    int32_t pid, tid;
    uint32_t cpu, zero;
    const char *process, *thread, *cgroup, *pod, *session;
    const struct host_labels *host;
};

struct waiting_sample {
    struct counted_row row; /* without its stack */
    uint32_t depth;
    bool truncated;
};

struct partial_profile {
    struct pair_table place_numbers;
    ARRAY(struct place) unnamed; /* the newest places */
    /* By place, for the others: a frame, or more with inlining. They are the builder's numbers. */
    struct runs frames;
    struct intern contexts; /* struct sample_context */

    ARRAY(struct waiting_sample) waiting;
    ARRAY(uint32_t) waiting_places;

    struct stack_table stacks;
    struct row_table rows;
};

void partial_profile_done(struct partial_profile *partial);

uint32_t partial_profile_number_place(struct partial_profile *partial, struct place place);

/* Returns where the caller puts the sample's places, innermost first. */
uint32_t *partial_profile_defer(struct partial_profile *partial,
                                const struct waiting_sample *sample);

/* Counts the samples that wait. All places must have been named. */
void partial_profile_count_waiting(struct partial_profile *partial);

/* About how much memory each part holds. */
size_t partial_profile_waiting_bytes(const struct partial_profile *partial);
size_t partial_profile_counted_bytes(const struct partial_profile *partial);
