/*
 * Gathers one CPU's stored samples, and what they touch, and compresses them into a batch. All its
 * memory is allocated once. One thread, in this order:
 *
 *     if (builder_is_full(builder)) hand over builder_finish(builder);
 *     write a sample at builder_room(builder), then builder_commit(builder);
 *     builder_touch(builder, …)…;
 */
#pragma once

#include "perfdata/chunk.h"
#include "sampling/batch.h"

#define KERNEL_FRAMES_MAX 256

/* Frames, two markers and the mark of a cut stack. */
#define CHAIN_ENTRIES_MAX (KERNEL_FRAMES_MAX + USER_FRAMES_MAX + 3)

struct builder;

/* It is full at BATCH_SIZE bytes of records, or at what one chunk can hold. */
struct builder *builder_new(uint32_t cpu, int level, size_t batch_size);
void builder_free(struct builder *builder);

/* Whether another sample, with all that it may touch, might not fit. */
bool builder_is_full(const struct builder *builder);

struct stored_sample *builder_room(struct builder *builder);
void builder_commit(struct builder *builder);

struct sample_counts *builder_counts(struct builder *builder);

/*
 * The touch that KIND, IMAGE and IDENTITY stand for, extended to TIME_NS. If it is new (*RET_NEW),
 * the caller fills in the rest.
 */
struct touch *builder_touch(struct builder *builder, enum touch_kind kind, uint64_t image,
                            uint64_t identity, uint64_t time_ns, bool *ret_new);

/* The caller owns the batch. NULL if there are no samples. */
struct batch *builder_finish(struct builder *builder);
