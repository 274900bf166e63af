/* What a worker hands to the writer: compressed samples, and all that they touched. */
#pragma once

#include "processes/table.h"
#include "unwind/unwind.h"

/* In the order in which the records for one sample must be written. */
enum touch_kind {
    TOUCH_THREAD,
    TOUCH_MAPPING,
    TOUCH_TRUNCATED,
    TOUCH_JIT_ADDRESS,
    TOUCH_KERNEL_ADDRESS,
    TOUCH_CGROUP,
};

/* A copy, so that the process table need not wait for a slow disk. */
struct touch {
    enum touch_kind kind;
    uint32_t pid;
    uint64_t image;             /* its serial, or 0 if the process is unknown */
    uint64_t first_ns, last_ns; /* of the samples that touched it */
    union {
        struct {
            uint32_t tid;
            char comm[COMM_SIZE], process_comm[COMM_SIZE];
        } thread;
        struct {
            uint64_t serial, start, end, offset; /* as stored */
            struct mapped_file *file;            /* a reference, or NULL */
            uint32_t stacks_cut;                 /* that ended here */
        } mapping;
        struct {
            uint64_t real, stored;
        } address;
        uint64_t value; /* a cgroup id */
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
    struct touch *touches;
    size_t touch_count;
};

void batch_free(struct batch *batch);

/* The memory that it holds. */
size_t batch_size(const struct batch *batch);
