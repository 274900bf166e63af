/*
 * The processes of one recording over time, from its context records: who had which name, and what
 * was mapped where. Records may be added in any order. Once sealed it does not change, so samples
 * can be looked up in any order, by any number of threads.
 */
#pragma once

#include "input/address_map.h"
#include "perfdata/parse.h"
#include "perfdata/recording.h"

/* Against bombs: the memory that context may take, given the size of its file. */
#define PROCESS_HISTORY_ALLOWANCE_BYTES (64 * MiB)
#define PROCESS_HISTORY_BYTES_PER_FILE_BYTE 64

struct process_history;

/* One program in one process, from its fork to the next use of its pid. */
struct image;

/* An answer holds from `from` up to, but without, `until`. Lookups only ever narrow it. */
struct validity {
    uint64_t from, until;
};
#define VALIDITY_ALWAYS ((struct validity){0, UINT64_MAX})

static inline bool validity_has(struct validity validity, uint64_t time)
{
    return time >= validity.from && time < validity.until;
}

/* Both must outlive it. RECORDING has the build ids that maps lack; it is NULL for a segment. */
struct process_history *process_history_new(struct pool *pool, const struct recording *recording,
                                            uint64_t file_size);
void process_history_free(struct process_history *history);

/* Ignores the types that it has no use for. Too much context is -EFBIG. */
int process_history_add(struct process_history *history, const struct raw_record *record,
                        const struct parsed_context *context);

/* Context from these times is lost, so from then on nothing older is believed. */
void process_history_note_loss(struct process_history *history, uint64_t first, uint64_t last);
void process_history_seal(struct process_history *history);

bool process_history_is_from_this_host(const struct process_history *history);

/* NULL if the pid is unknown. */
const struct image *process_history_image(const struct process_history *history, int32_t pid,
                                          uint64_t time, struct validity *validity);

/* Counts from 0 in each history. */
uint32_t image_number(const struct image *image);

/* Why the image's runtime has only native frames: a pooled sentence, or NULL. */
const char *image_refusal(const struct image *image);

/* If not, an address that looks like a runtime frame is none. */
bool process_history_has_runtimes(const struct process_history *history);

/* What runtime_function_key() gives for such a frame of IMAGE; 0 if that is unknown. */
uint64_t process_history_runtime_key(const struct image *image, uint64_t frame, uint64_t time);

struct cgroup_names {
    const char *path, *pod; /* pooled, or NULL */
};

/* Whose a sample is. */
struct sample_task {
    const struct image *image;    /* or NULL */
    const char *process, *thread; /* pooled; as in perf, ":TID" if the name is not known */
    struct cgroup_names cgroup;
    struct validity validity;
};

struct sample_task process_history_task(const struct process_history *history,
                                        const struct parsed_sample *sample, uint64_t time);

/* Its offset is as resolver_lookup() takes it; in code that is no file, it is the address. In
 * CODE_RUNTIME it is the line, with RUNTIME_FRAME_INLINED. */
struct place {
    const struct code *code; /* never NULL */
    uint64_t offset;
};

struct place process_history_find_kernel(const struct process_history *history, uint64_t address,
                                         uint64_t time, struct validity *validity);

/* IMAGE may be NULL. */
struct place process_history_find_user(const struct process_history *history,
                                       const struct image *image, uint64_t address, uint64_t time,
                                       struct validity *validity);

/* The addresses around ADDRESS that at any one time lie in the same map and JIT symbol. */
struct extent process_history_kernel_extent(const struct process_history *history,
                                            uint64_t address);
struct extent process_history_user_extent(const struct image *image, uint64_t address);

/* The user part of a call chain that the kernel sent in a record of its own; or none. */
struct words process_history_deferred_chain(const struct process_history *history, int32_t tid,
                                            uint64_t cookie);
