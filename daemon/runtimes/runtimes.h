/*
 * Finds the processes that run an interpreter or a virtual machine, and keeps a walker attached to
 * each. Only the memory of processes that some session wants is read, and only on reader threads.
 * One more thread, "runtimes", hands out their work. Any thread, except as marked.
 */
#pragma once

#include "base/json.h"
#include "kernel/chain_probe.h"
#include "processes/tracker.h"
#include "runtimes/chain.h"
#include "runtimes/readers.h"

/* Further processes keep their native frames. */
#define RUNTIMES_PROCESSES_MAX CHAIN_TARGETS_MAX

/* Beyond either bound, the process that takes most forgets what it knows, and learns it anew. */
#define RUNTIMES_PROCESS_MAX_BYTES (48 * MiB)
#define RUNTIMES_MAX_BYTES (192 * MiB)

/* Of samples that wait for a reader. Further ones keep their native frames. */
#define RUNTIMES_JOBS_MAX_BYTES (64 * MiB)

struct runtimes;

/* An image that may hold a runtime. It lasts as long as the image does. */
struct followed;

/* The tracker is borrowed. Nothing runs until the first watcher. */
struct runtimes *runtimes_new(struct tracker *tracker);

/* After the last watcher has left, and before the tracker goes. */
void runtimes_free(struct runtimes *runtimes);

/* A session. Processes that it wants are attached to before their first sample. */
struct runtimes_watcher {
    bool (*wants)(const void *context, uint32_t pid, const char *cgroup_path);
    const void *context;
};

/* For the control thread. The watcher is borrowed. */
int runtimes_join(struct runtimes *runtimes, const struct runtimes_watcher *watcher);
void runtimes_leave(struct runtimes *runtimes, const struct runtimes_watcher *watcher);

struct chain_probe *runtimes_probe(struct runtimes *runtimes);

/* An array with an object for each build that runs. The caller owns it. */
json_object *runtimes_list(struct runtimes *runtimes);
uint64_t runtimes_memory_bytes(const struct runtimes *runtimes);

/* The rest is for workers, which hold the tracker's read lock. None of it waits. */

/* Says that a wanted sample has a frame in a file. Cheap if that is known to hold no runtime. */
void runtimes_consider(struct runtimes *runtimes, const struct image *image,
                       const struct mapping *mapping);

/* Says that the process has a wanted sample. True if its runtime is about to be known. */
bool followed_note_sample(struct followed *followed);

/* NULL unless one is attached. */
const struct runtime_walker *followed_walker(const struct followed *followed);

/* A frame whose function's name says why the process's runtime has no walker; or 0. */
uint64_t followed_refusal(const struct followed *followed);

/* Whether waiting for a reader is of use. If so, it sees to it that one comes. */
bool followed_may_answer(struct followed *followed);

/* For a chain walker. */
void followed_merge(struct followed *followed, struct chain_merge *merge);

/* The first member of a struct that holds what the job needs. */
struct runtime_job {
    struct reader_task task; /* private, as is the next */
    struct followed *followed;
    size_t bytes;
    /* On a reader thread, unless the walker is not attached just then. */
    void (*run)(struct runtime_job *job, const struct runtime_walker *walker, void *state,
                struct runtime_process *process);
    void (*finish)(struct runtime_job *job); /* once, last */
};

/* False if there is no room; the caller then keeps the job. */
bool followed_submit(struct followed *followed, struct runtime_job *job);

/* Must follow soon after the last of several submissions. */
void runtimes_start_jobs(struct runtimes *runtimes);

/*
 * For a job as it runs: takes the tracker's read lock, which must be let go before any read of the
 * process. NULL, with no lock, once the image or the tracker is gone.
 */
const struct image *runtime_job_lock(struct runtime_job *job, uint64_t time_ns);
void runtime_job_unlock(struct runtime_job *job);
