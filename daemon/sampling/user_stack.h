/* Finds the user frames of one sample. One for each worker, which holds the tracker's read lock. */
#pragma once

#include "binaries/binaries.h"
#include "config/settings.h"
#include "kernel/ring.h"
#include "perfdata/format.h"
#include "processes/process_table.h"

/* More distinct mappings than this in one stack end it. */
#define STACK_MAPPINGS_MAX 128

struct stack_mapping {
    const struct mapping *mapping;
    enum unwind_code code;
    const struct unwind_table *table;
};

struct user_stack {
    struct binaries *binaries;
    enum stacks method;       /* STACKS_FP only where there is no unwinder to check the chain */
    bool relies_on_chain;     /* see struct unwind_sample */
    size_t chain_max;         /* attr.sample_max_stack, which counts the kernel's frames too */
    struct rule_cache *rules; /* borrowed; NULL for a single walk */

    /* The rest is of the last walk. */
    const struct ring_sample *sample;
    const struct image *image;
    struct stack_mapping mappings[STACK_MAPPINGS_MAX]; /* those that it looked at */
    size_t mapping_count;
    bool incomplete; /* a file is still being read, so a later walk would do better */
    bool runs_jit;
    bool lacks_rules; /* some frame is in code without call-frame information */
    bool cut;
    enum unwind_end end; /* if the method is to unwind */
};

/* Before a run of walks. */
void user_stack_warm_up(const struct user_stack *stack);

/*
 * Writes 1 to USER_FRAMES_MAX frames, and returns how many. IMAGE is NULL if the process is
 * unknown. The sample has a user part.
 */
size_t user_stack_walk(struct user_stack *stack, const struct ring_sample *sample,
                       const struct image *image, uint64_t *frames);

/* Puts in place of the last walk one that another thread made of the same sample. */
void user_stack_adopt(struct user_stack *stack, const uint64_t *frames, size_t count,
                      enum unwind_end end);

/* Among those of the last walk, or NULL. */
const struct stack_mapping *user_stack_mapping_at(const struct user_stack *stack, uint64_t address);
