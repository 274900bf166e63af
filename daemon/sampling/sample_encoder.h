/*
 * Turns the kernel's samples into stored ones: drops what the session does not want, finds the
 * stack, rebases its addresses, and lists what each sample refers to. When all is warm it takes no
 * lock, allocates nothing and makes no system call. One for each worker, which holds the tracker's
 * read lock.
 */
#pragma once

#include "config/settings.h"
#include "kernel/cgroups.h"
#include "names/jit.h"
#include "names/kernel.h"
#include "processes/tracker.h"
#include "sampling/batch.h"
#include "sampling/plan.h"
#include "sampling/runtime_stack.h"

/*
 * Which samples a session keeps. Events always cover whole CPUs and the choice is made here, so a
 * unit is followed across restarts, and a process with all its threads. The kernel is told of what
 * can never be chosen: see chain_probe.h.
 */

#define SELECTOR_CACHE_SIZE 64

struct selector {
    const struct settings *settings; /* borrowed */
    struct {
        uint64_t cgroup;
        bool wanted;
    } cache[SELECTOR_CACHE_SIZE];
};

/* Any thread. */
bool selector_wants_path(const struct settings *settings, const char *path);

bool selector_wants_all(const struct settings *settings);

/* For a struct runtimes_watcher whose context is the settings. */
bool selector_wants_process(const void *settings, uint32_t pid, const char *cgroup_path);

bool selector_wants_cgroup(struct selector *selector, const struct cgroups *cgroups, uint64_t id);

struct sample_encoder {
    const struct capture_plan *plan; /* borrowed, as is the next */
    const struct host_state *state;
    struct batch_builder *builder;
    uint32_t cpu;
    uint64_t round_start_ns;
    struct selector selector;
    struct user_stack stack;
    struct rule_cache rules;
    struct runtime_stack runtime;
    struct jit_status_cache statuses;
    struct kernel_place_cache kernel_places;
    uint64_t user_frames[USER_FRAMES_MAX]; /* of the last sample, at their real addresses */
};

/* It has a builder of its own. The caller sets `state` whenever it takes the lock. */
void sample_encoder_init(struct sample_encoder *encoder, const struct capture_plan *plan,
                         struct tracker *tracker, uint32_t cpu, uint64_t round_start_ns);
void sample_encoder_done(struct sample_encoder *encoder);

enum sample_kind {
    SAMPLE_WANTED,
    SAMPLE_HALTED,
    SAMPLE_OF_ANOTHER, /* process, or cgroup */
};

/* Needs no table. It gives tasks that we cannot see PID_NONE. */
enum sample_kind sample_encoder_classify(const struct sample_encoder *encoder,
                                         struct ring_sample *sample);

/* Whether no sample that the kernel gives this cgroup will ever be wanted. */
bool sample_encoder_rejects_cgroup(struct sample_encoder *encoder, uint64_t id);

/*
 * Adds a wanted sample to the builder, which is not full, or drops it for its cgroup. False, with
 * nothing done, if it MAY_WAIT and would come out better later.
 */
bool sample_encoder_store(struct sample_encoder *encoder, const struct ring_sample *sample,
                          bool may_wait);
