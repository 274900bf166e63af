/*
 * Parses the samples of an archive's block, without their chains. Most differ only in their
 * address, thread and time, so few records are put together and parsed. All zeros is empty. One
 * thread.
 */
#pragma once

#include "archive/block.h"

#define PACKED_FORMS 256
#define PACKED_VARYING_MAX 4

/* A parsed sample that serves for all with the same varying fields. */
struct packed_form {
    uint32_t values[PACKED_VARYING_MAX];
    uint8_t space; /* of the leaf, + 1; 0 if the entry is unused */
    struct parsed_sample parsed;
};

struct packed_samples {
    const struct block *block;
    const struct events *events;
    const uint32_t *varying[BLOCK_FIELDS_MAX];
    size_t n_varying;
    ARRAY(uint8_t) spaces; /* of each stack's leaf; unlike the tree, it fits in the cache */
    bool with_addresses;
    struct packed_form forms[PACKED_FORMS];
    struct buffer bytes;
};

void packed_samples_done(struct packed_samples *samples);

/* For each block. Both are borrowed until the next call. Unless WITH_ADDRESSES, each `ip` is 0. */
void packed_samples_begin(struct packed_samples *samples, const struct block *block,
                          const struct events *events, bool with_addresses);

/* *RET is valid until the next call. What it has beyond its scalars is empty. */
int packed_samples_get(struct packed_samples *samples, uint32_t number,
                       const struct parsed_sample **ret);

static inline uint8_t packed_samples_space(const struct packed_samples *samples, uint32_t number)
{
    return samples->spaces.items[samples->block->stacks.items[number]];
}

/* Whether two samples of one thread and space differ only in their addresses and times. */
static inline bool packed_samples_are_alike(const struct packed_samples *samples, uint32_t a,
                                            uint32_t b)
{
    uint32_t differences = 0;

    for (size_t i = 0; i < samples->n_varying; i++)
        differences |= samples->varying[i][a] ^ samples->varying[i][b];
    return !differences;
}

/* Its record, with an empty chain. Likewise valid until the next call. */
int packed_samples_record(struct packed_samples *samples, uint32_t number, struct cursor *ret);
