/* What a worker hands to the writer: compressed samples, and the context that they refer to. */
#pragma once

#include "perfdata/chunk.h"
#include "perfdata/wait.h"
#include "processes/process_table.h"
#include "runtimes/functions.h"
#include "unwind/unwind.h"

/* In the order in which the records for one sample must be written. */
enum context_ref_kind {
    REF_THREAD,
    REF_MAPPING,
    REF_TRUNCATED,
    REF_RUNTIME_MAP,
    REF_RUNTIME_FUNCTION,
    REF_RUNTIME_REFUSAL,
    REF_JIT_ADDRESS,
    REF_KERNEL_ADDRESS,
    REF_CGROUP,
    REF_WAIT_END,
};

/* A thread, mapping, address or cgroup that samples refer to, and that the segment must describe.
 * It is a copy, so that the process table need not wait for a slow disk. */
struct context_ref {
    enum context_ref_kind kind;
    uint32_t pid;
    uint64_t image;             /* its serial, or 0 if the process is unknown */
    uint64_t first_ns, last_ns; /* of the samples that refer to it */
    union {
        struct {
            uint32_t tid;
            char comm[COMM_SIZE], process_comm[COMM_SIZE];
        } thread;
        struct {
            uint64_t serial, start, end, offset; /* as stored */
            struct mapped_file *file;            /* a reference, or NULL */
            uint32_t stacks_truncated;           /* that ended here */
        } mapping;
        struct {
            uint64_t real, stored;
        } address;
        uint64_t cgroup; /* its id */
        enum language language;
        struct runtime_function *function; /* a reference, or NULL */
        struct wait_end wait_end;
    };
};

struct sample_counts {
    uint64_t samples, raw_bytes, compression_failures;
    uint64_t stacks_by_end[UNWIND_END_COUNT];
};

void sample_counts_add(struct sample_counts *sum, const struct sample_counts *more);

/* One thread at a time owns it. */
struct batch {
    struct batch *next;
    uint32_t cpu;
    uint64_t first_ns, last_ns;
    struct sample_counts counts;
    uint8_t *chunks;
    size_t chunks_size;
    struct context_ref *refs;
    size_t ref_count;
};

void batch_free(struct batch *batch);

/* The memory that it holds. */
size_t batch_size(const struct batch *batch);

#define KERNEL_FRAMES_MAX 256

/* Frames, two markers and the mark of a cut stack. */
#define CHAIN_ENTRIES_MAX (KERNEL_FRAMES_MAX + USER_FRAMES_MAX + 3)

/*
 * Gathers one CPU's stored samples, and what they refer to, and compresses them into a batch. It
 * allocates only then. One thread, in this order:
 *
 *     if (batch_builder_is_full(builder)) hand over batch_builder_finish(builder);
 *     write a sample at batch_builder_next_sample(builder), then batch_builder_commit(builder);
 *     batch_builder_add_ref(builder, …)…;
 */
struct batch_builder;

/* It is full at BATCH_SIZE bytes of records, or at what one chunk can hold. */
struct batch_builder *batch_builder_new(uint32_t cpu, int level, size_t batch_size);
void batch_builder_free(struct batch_builder *builder);

/* Before its first sample: the two then take turns at one compressor. OTHER may be in use. */
void batch_builder_share_compressor(struct batch_builder *builder, struct batch_builder *other);

/* Whether another sample, with all that it may refer to, might not fit. */
bool batch_builder_is_full(const struct batch_builder *builder);

struct stored_sample *batch_builder_next_sample(struct batch_builder *builder);
void batch_builder_commit(struct batch_builder *builder);

struct sample_counts *batch_builder_counts(struct batch_builder *builder);

/*
 * The reference that KIND, IMAGE and IDENTITY stand for, extended to TIME_NS. If it is new
 * (*RET_NEW), the caller fills in the rest.
 */
struct context_ref *batch_builder_add_ref(struct batch_builder *builder, enum context_ref_kind kind,
                                          uint64_t image, uint64_t identity, uint64_t time_ns,
                                          bool *ret_new);

/* The caller owns the batch. NULL if there are no samples. */
struct batch *batch_builder_finish(struct batch_builder *builder);
