/*
 * Counts the samples of an archive's block by their stack numbers. Each frame and each node of the
 * block's tree is named once, and a stack is put together only the first time that a worker meets
 * its names. The result is exactly that of counting the records. One thread.
 */
#pragma once

#include "archive/block.h"
#include "query/builder.h"

struct packed_stacks;

/* All is borrowed. */
struct packed_stacks_setup {
    struct builder *builder;
    struct partial_profile *partial;
    unsigned dimensions;
    /* Defers WAITING with the frames of the block's SAMPLE, as for a record. */
    void (*defer)(void *context, uint32_t sample, const struct image *image, uint64_t time,
                  struct waiting_sample *waiting);
    void *context;
};

struct packed_stacks *packed_stacks_new(const struct packed_stacks_setup *setup);
void packed_stacks_free(struct packed_stacks *packed);

/* For each block. Both are borrowed until the next call. */
void packed_stacks_begin(struct packed_stacks *packed, const struct block *block,
                         const struct process_history *history);

/*
 * SAMPLE is the block's, and MODE its PERF_RECORD_MISC_*. ROW lacks only its stack. Returns a
 * number that stands for MODE, IMAGE and ROW.
 */
uint64_t packed_stacks_add(struct packed_stacks *packed, uint32_t sample, uint16_t mode,
                           const struct image *image, const struct counted_row *row);

/* The same, by such a number. False, with nothing added, if a flush has made it void. */
bool packed_stacks_add_again(struct packed_stacks *packed, uint32_t sample, uint64_t kind);

/* Counts what was added. It may wait for the builder. */
void packed_stacks_flush(struct packed_stacks *packed);

/* After a flush, when the partial profile was emptied: its numbers are no longer valid. */
void packed_stacks_forget(struct packed_stacks *packed);
