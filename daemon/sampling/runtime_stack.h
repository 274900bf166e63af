/*
 * Adds the frames of a process's runtime to a sample's native ones. One for each worker, which
 * holds the tracker's read lock. It never reads a process: what needs that goes to a reader thread,
 * and the sample waits.
 */
#pragma once

#include "runtimes/runtimes.h"
#include "sampling/user_stack.h"

/* Set the first member, and leave the rest zero. */
struct runtime_stack {
    struct runtimes *runtimes; /* borrowed; NULL if the session records none */
    struct map jobs;           /* by sample */
    uint64_t generated_ns;     /* of the latest sample in generated code */
    uint64_t missed_ns;        /* of the latest of several whose code changed before it was read */
    unsigned miss_score;
    size_t unstarted_bytes; /* of the jobs for which no reader was woken */

    /* Of the last walk. */
    bool has_frames;
    uint64_t refusal; /* see followed_refusal() */
};

void runtime_stack_done(struct runtime_stack *runtime);

/* Whether a reader is still at work on this sample, so that a walk now would be wasted. */
bool runtime_stack_is_pending(struct runtime_stack *runtime, const struct ring_sample *sample,
                              const struct image *image);

/* As user_stack_walk(), with runtime frames among the others. */
size_t runtime_stack_walk(struct runtime_stack *runtime, struct user_stack *stack,
                          const struct ring_sample *sample, const struct image *image,
                          uint64_t *frames);

/* Readers are woken for a few CPU samples at a time. This wakes them for the last few of a run. */
void runtime_stack_start_jobs(struct runtime_stack *runtime);

/* Once the sample is stored. */
void runtime_stack_forget(struct runtime_stack *runtime, const struct ring_sample *sample);
