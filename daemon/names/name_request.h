/*
 * What a writer asks the names thread, and the answers. A request belongs to the names thread
 * from names_submit() until names_await() says that it is done, and otherwise to its writer.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "base/build_id.h"
#include "base/clock.h"
#include "symbols/cgroup.h"

struct names_stats {
    uint64_t jit_lines;         /* read from perf maps */
    uint64_t jit_lines_broken;  /* skipped as malformed */
    uint64_t jit_lines_dropped; /* forgotten to stay within the memory bound */
    uint64_t jit_maps_refused;  /* not a plain file of the process's user, or too large */
};

struct jit_address {
    int32_t pid;
    uint64_t image;
    uint64_t address;
    uint64_t bias;    /* the address plus this is what the sample holds */
    uint64_t time_ns; /* of a sample; for one address, the round's first and last are enough */
};

/* Outside the core text. */
struct kernel_address {
    uint64_t real, stored;
    uint64_t first_ns, last_ns; /* of its samples */
};

struct named_cgroup {
    uint64_t id;
    char *path;
};

/* What the samples of one round refer to, in any order. */
struct names_round {
    uint64_t start_ns, end_ns; /* records are stamped within these */
    uint64_t deadline_ns;      /* for waiting */
    ARRAY(struct kernel_address) kernel_addresses;
    ARRAY(struct jit_address) jit_addresses;
    ARRAY(struct named_cgroup) cgroups;
};

enum name_kind {
    NAME_UNKNOWN, /* kernel code at `start` that nothing names */
    NAME_MODULE,
    NAME_KERNEL_SYMBOL,
    NAME_JIT_SYMBOL,
    NAME_POD, /* `start` is the cgroup's id */
};

struct name_result {
    enum name_kind kind;
    uint64_t start; /* as stored */
    uint32_t size;
    char *name;

    struct build_id module_id;
    uint16_t ksymbol_type;

    int32_t pid;
    uint64_t image;
    uint64_t since_ns;
    uint64_t asked_ns;                      /* the oldest sample that it names */
    uint64_t image_first_ns, image_last_ns; /* times at which the image had the pid */
};

/* Of two that overlap, the later one is the newer. */
struct name_results {
    ARRAY(struct name_result) list;
    size_t jit_name_bytes;
};

static inline void name_results_clear(struct name_results *results)
{
    array_for_each (result, &results->list)
        free(result->name);
    array_free(&results->list);
    results->jit_name_bytes = 0;
}

struct pod_question {
    uint64_t cgroup_id;
    char uid[sizeof(((struct cgroup_owner *)NULL)->pod_uid)];
};

struct jit_questions {
    ARRAY(struct jit_address) list;
};

struct name_request {
    bool wants_kernel_saved;
    ARRAY(struct kernel_address) kernel_addresses;
    ARRAY(struct pod_question) pods;
    struct jit_questions jit; /* those that may yet be answered stay, for the next round */
    struct name_results answers;

    /* Under the names' lock. */
    struct name_request *next;
    bool is_open, is_abandoned;
};
