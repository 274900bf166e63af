/*
 * The distinct stacks of a block, as a prefix tree from the outermost frame in. A stack is a
 * sample's own address and its call chain, whatever words those hold. For each type here, all zeros
 * is empty. Any number of threads may read a tree.
 */
#pragma once

#include "archive/column.h"
#include "archive/number_map.h"
#include "base/array.h"
#include "perfdata/parse.h"

/* A writer begins another block before it has this many. */
#define TREE_NODES_MAX (1U << 20)

/* The marker that a frame follows in its chain. The markers themselves are not kept. Stored. */
enum frame_space {
    FRAME_USER = 0,
    FRAME_KERNEL = 1,
    FRAME_UNMARKED = 2, /* as a leaf: an address that is not the first of the chain */
    N_FRAME_SPACES
};

struct tree_frame {
    uint64_t address;
    uint8_t space; /* enum frame_space */
    bool is_leaf;
};

/* Node 0 is the root, and has no frame. Parents come before their children. */
struct tree_node {
    uint32_t parent, frame;
};

struct tree_leaf {
    uint32_t node, frame;
};

struct stack_tree {
    ARRAY(struct tree_frame) frames;
    ARRAY(struct tree_node) nodes;
    ARRAY(struct tree_leaf) leaves; /* by the number of their stack */
    /* Stacks of one outermost frame that are about as frequent are a bin, and numbered in a row. */
    ARRAY(uint32_t) bin_starts;
};

void stack_tree_done(struct stack_tree *tree);

static inline const struct tree_frame *stack_tree_leaf(const struct stack_tree *tree,
                                                       uint32_t stack)
{
    return &tree->frames.items[tree->leaves.items[stack].frame];
}

/* Appends the words of the stack's chain, and returns how many. */
size_t stack_tree_append_chain(const struct stack_tree *tree, uint32_t stack, struct buffer *out);

struct tree_builder {
    struct stack_tree tree; /* in order of arrival */
    struct map frames[N_FRAME_SPACES][2], nodes, stacks;
    ARRAY(struct tree_frame) path;
};

void tree_builder_done(struct tree_builder *builder);

/* Returns the stack's node. */
uint32_t tree_builder_add(struct tree_builder *builder, uint64_t ip, struct words chain);

/* The samples of a block: the thread of each, from 0 up to N_THREADS, and its stack. */
struct sample_stacks {
    const uint32_t *threads;
    uint32_t *stacks;
    size_t count, n_threads;
};

/* Appends the tree and the samples' stacks, which are nodes and become numbers. */
void tree_builder_finish(struct tree_builder *builder, const struct sample_stacks *samples,
                         struct buffer *out);

/* Reads that, and fills in the samples' stacks. False if it is malformed. */
bool stack_tree_read(struct stack_tree *tree, struct cursor *in,
                     const struct sample_stacks *samples);
