/*
 * Distinct stacks. Each is a run: whether it is truncated, then its frames. They are told apart by
 * a 128-bit hash alone, which spares a lookup the cache misses of comparing them. All zeros is
 * empty. Not thread-safe.
 */
#pragma once

#include "query/pair_table.h"
#include "query/runs.h"

struct stacks {
    struct pair_table numbers; /* by hash */
    struct runs list;
};

void stacks_done(struct stacks *stacks);
struct pair stack_hash(struct run stack);
uint32_t stacks_add(struct stacks *stacks, struct run stack, struct pair hash);

/* Returns the new number for each of FROM's, which is left empty. The caller frees the result. */
uint32_t *stacks_absorb(struct stacks *stacks, struct stacks *from);

size_t stacks_bytes(const struct stacks *stacks);
