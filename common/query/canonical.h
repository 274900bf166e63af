/*
 * Puts the two large tables of a profile, its stacks and its rows, in an order that does not depend
 * on how the work was shared. No thread can help with this, so it takes linear time.
 */
#pragma once

#include "query/profile.h"
#include "query/runs.h"

#define RANK_UNUSED UINT32_MAX

/* Sets to 0 the FRAME_RANKS of the stacks whose STACK_RANKS are not RANK_UNUSED. */
void canonical_mark_frames(const struct runs *stacks, const uint32_t *stack_ranks,
                           uint32_t *frame_ranks);

/* Fills in the profile's stacks with the used ones, and their STACK_RANKS. STACKS is spoilt. */
void canonical_order_stacks(struct runs *stacks, const uint32_t *frame_ranks, uint32_t *stack_ranks,
                            struct profile *profile);

void canonical_order_rows(struct profile *profile);
