/*
 * Takes single perf.data records apart. Records are in this machine's byte order and may be
 * unaligned. Results point into the record. Nothing here allocates, and any thread may call.
 */
#pragma once

#include "perfdata/events.h"
#include "perfdata/record.h"

/* A field that the record does not have. */
#define CPU_UNKNOWN UINT32_MAX
#define TASK_UNKNOWN (-1)

/* COUNT 64-bit words, perhaps unaligned. */
struct words {
    const uint8_t *data;
    size_t count;
};

static inline uint64_t words_at(struct words words, size_t index)
{
    uint64_t word;

    memcpy(&word, words.data + index * sizeof(word), sizeof(word));
    return word;
}

struct parsed_sample {
    const struct event *event;
    uint64_t ip, time, period, cgroup;
    int32_t pid, tid;
    uint32_t cpu;
    uint16_t mode;         /* PERF_RECORD_MISC_KERNEL, _USER, … */
    struct words chain;    /* with its markers */
    struct words branches; /* from, to and flags of each */
    uint64_t user_abi;
    struct words user_registers;
    const uint8_t *stack;
    size_t stack_size; /* the valid part */
    /* Offsets in the record, for rewriting it: where these fields are, or would be. */
    uint16_t chain_at, chain_end, user_at, user_end;
};

int parse_sample(const struct events *events, const struct raw_record *record,
                 struct parsed_sample *ret);

/* Only as far as the call chain: `branches` and all after it, and `cgroup`, are not set. */
int parse_sample_front(const struct events *events, const struct raw_record *record,
                       struct parsed_sample *ret);

/* Any record of the kernel's other than a sample. Unknown types have only the common fields. */
struct parsed_context {
    const struct event *event;
    uint64_t time;    /* 0 if it has none */
    int32_t pid, tid; /* whom it is about: from the body if that says, else from the trailer */
    uint32_t cpu;
    const char *name; /* MMAP, MMAP2, COMM, CGROUP, KSYMBOL */
    union {
        struct parsed_mmap mmap; /* MMAP, MMAP2 */
        struct {
            int32_t pid, tid;
        } parent;        /* FORK, EXIT */
        uint64_t lost;   /* LOST, LOST_SAMPLES */
        uint64_t cgroup; /* CGROUP */
        struct {
            uint64_t address;
            uint32_t length;
            uint16_t type, flags;
        } ksymbol;
        struct {
            uint64_t cookie;
            struct words chain;
        } deferred; /* RECORD_CALLCHAIN_DEFERRED */
    };
};

int parse_context(const struct events *events, const struct raw_record *record,
                  struct parsed_context *ret);

/* The event whose trailer such a record has. EVENTS is not empty. */
const struct event *parse_context_event(const struct events *events,
                                        const struct raw_record *record, bool swapped);
size_t parse_trailer_size(const struct event *event);
