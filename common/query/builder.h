/*
 * Merges the workers' partial profiles into one profile. Each distinct address is given its name
 * once, here, and from then on stacks are told apart by their frames. Any thread: a lock admits one
 * at a time.
 */
#pragma once

#include "query/partial_profile.h"
#include "query/profile.h"
#include "symbols/resolver.h"

struct builder;

/* The resolver is borrowed. */
struct builder *builder_new(struct resolver *resolver, unsigned dimensions, uint64_t input_bytes);
void builder_free(struct builder *builder);
DEFINE_CLEANUP(struct builder *, builder_free)

/* Gives new places their frames. False, unless MUST_WAIT, if another thread is at it. */
bool builder_name_places(struct builder *builder, struct partial_profile *partial, bool must_wait);

/*
 * No sample may be waiting. The caller clears PARTIAL. Too many distinct stacks is -EFBIG, or with
 * PROFILE_MAY_THIN, and far sooner, -E2BIG.
 */
int builder_absorb(struct builder *builder, struct partial_profile *partial);

const struct host_labels *host_labels_pool(struct pool *pool, const struct labels *labels);

/* For the profile's list, also if none of its samples is counted. */
void builder_add_host(struct builder *builder, const struct host_labels *host);

/* A counted sample is of an image with this refusal. */
void builder_add_refusal(struct builder *builder, const char *refusal);

/* Fills in the rows of one event, and what they use. Only builder_free() may follow. */
void builder_finish(struct builder *builder, uint32_t event, bool any_order,
                    struct profile *profile);
