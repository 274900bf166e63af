/*
 * Turns the kernel's samples into stored ones: drops what the session does not want, finds the
 * stack, rebases its addresses, and lists what each sample touches. When all is warm it takes no
 * lock, allocates nothing and makes no system call. One for each worker, which holds the tracker's
 * read lock.
 */
#pragma once

#include "sampling/batch_builder.h"
#include "sampling/plan.h"
#include "sampling/selector.h"
#include "sampling/user_stack.h"
#include "names/jit_verdicts.h"
#include "names/kernel_places.h"
#include "processes/world.h"

struct translator {
    const struct capture_plan *plan; /* borrowed, as are the next two */
    const struct world *world;
    struct builder *builder;
    uint32_t cpu;
    uint64_t round_start_ns;
    struct selector selector;
    struct user_stack stack;
    struct jit_verdict_cache verdicts;
    struct kernel_place_cache kernel_places;
    uint64_t user_frames[USER_FRAMES_MAX]; /* of the last sample, at their real addresses */
};

enum sample_kind {
    SAMPLE_WANTED,
    SAMPLE_HALTED,
    SAMPLE_OF_ANOTHER, /* process */
};

/* Needs no table. It gives tasks that we cannot see PID_NONE. */
enum sample_kind translator_classify(const struct translator *translator,
                                     struct ring_sample *sample);

/*
 * Adds a wanted sample to the builder, which is not full, or drops it for its cgroup. False, with
 * nothing done, if it MAY_WAIT and would come out better later.
 */
bool translator_store(struct translator *translator, const struct ring_sample *sample,
                      bool may_wait);
