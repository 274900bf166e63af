/*
 * A block holds the records of many chunks in columns, and gives each chunk back byte for byte. It
 * decodes alone. Samples are taken apart; any other record, and any sample that does not fit the
 * model, is carried as it is. For each type here, all zeros is empty. One thread at a time.
 */
#pragma once

#include "archive/field.h"

/* Of a sample, besides its id, address, thread, time and chain. */
#define BLOCK_WORDS_MAX 24

/* The first field is the header's; then each word has two. */
#define BLOCK_FIELDS_MAX (1 + 2 * (1 + BLOCK_WORDS_MAX))

/* What an event's attr says of its samples. */
struct sample_layout {
    uint32_t front_words; /* between the time and the chain */
    bool is_known, has_chain;
    uint64_t tick_ns; /* between the samples of a CPU, or 0 */
};

struct sample_layout sample_layout_of(const struct perf_event_attr *attr);

/* Some samples, and then some bytes of other records. */
struct block_run {
    uint32_t first_sample, n_samples;
    uint32_t first_byte, n_bytes;
};

struct block {
    struct sample_layout layout;
    ARRAY(struct block_run) runs;
    ARRAY(uint32_t) chunk_ends; /* in the runs */
    struct buffer others;

    ARRAY(uint64_t) tasks; /* the pid and the tid, as in a sample */
    ARRAY(uint64_t) times;
    ARRAY(uint32_t) threads; /* in the tasks */
    ARRAY(uint32_t) stacks;  /* in the tree */
    struct stack_tree tree;
    size_t n_fields;
    struct field fields[BLOCK_FIELDS_MAX];
};

void block_done(struct block *block);

/* Reuses BLOCK's memory. Malformed bytes are -EBADMSG, and leave it with no chunks. */
int block_decode(struct block *block, const void *bytes, size_t size);

/* The chunk's runs are from this one up to `chunk_ends[CHUNK]`. */
static inline size_t block_first_run(const struct block *block, size_t chunk)
{
    return chunk ? block->chunk_ends.items[chunk - 1] : 0;
}

/* Appends one sample's record; unless WITH_CHAIN, with an empty chain. False if it is too long. */
bool block_append_sample(const struct block *block, size_t sample, bool with_chain,
                         struct buffer *out);

/* Appends the records of one chunk. False if they are more than a chunk may hold. */
bool block_append_chunk(const struct block *block, size_t chunk, struct buffer *out);

/* Set `block.layout`, and leave the rest zero. */
struct block_builder {
    struct block block;
    struct tree_builder tree;
    struct map task_numbers;
};

void block_builder_done(struct block_builder *builder);

/* RECORDS are at most CHUNK_RAW_MAX of any bytes. The builder must not be full. */
void block_builder_add(struct block_builder *builder, struct cursor records);
bool block_builder_is_full(const struct block_builder *builder);

/* Appends the block, and leaves the builder empty, with the same layout. */
void block_builder_finish(struct block_builder *builder, struct buffer *out);
