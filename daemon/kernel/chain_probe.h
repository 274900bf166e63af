/*
 * The BPF program that runs at each sample, and its maps. It reads interpreters' frames, and, since
 * an event takes only one program, also drops the samples that a session does not select. It is
 * attached to an event only once it has one of these to do. Any thread.
 */
#pragma once

#include "base/macros.h"
#include "kernel/chain_layout.h"

#include <linux/perf_event.h>

struct bpf_object;
struct chain_probe;
struct chain_tap;

typedef void chain_question_handler(void *context, const struct chain_question *question);

struct chain_probe *chain_probe_new(chain_question_handler *handler, void *context);

/* After every tap has been freed. */
void chain_probe_free(struct chain_probe *probe);

/* The first call takes some 50 ms; later ones give its result again. */
int chain_probe_load(struct chain_probe *probe);

/* Has OBJECT, which includes chain_capture.bpf.h and is not loaded yet, use the probe's maps. */
int chain_probe_share(struct chain_probe *probe, struct bpf_object *object);

/* For one thread, after a load: readable when chain_probe_take_questions() has some; or -1. */
int chain_probe_fd(const struct chain_probe *probe);
void chain_probe_take_questions(struct chain_probe *probe);

int chain_probe_enter(struct chain_probe *probe, uint32_t pid, const struct chain_target *target);

/* Unless PID has been entered for another image since. */
void chain_probe_remove(struct chain_probe *probe, uint32_t pid, uint64_t image);

/* What the taps of one session do. Either selection takes a probe that has been loaded. */
struct chain_tap_options {
    bool reads_frames;   /* a capture may then precede each sample in the ring */
    uint32_t pid;        /* if not 0, the samples of other processes are dropped */
    uint32_t cgroup_set; /* or else, if not 0, those of the cgroups in this set */
};

/* The number of a set that is empty. */
uint32_t chain_probe_new_cgroup_set(struct chain_probe *probe);

/* EVENT_FD is borrowed. Dropping only saves work: the ring may still get any sample. */
struct chain_tap *chain_tap_new(struct chain_probe *probe, const struct chain_tap_options *options,
                                int event_fd, uint32_t cpu);
void chain_tap_free(struct chain_tap *tap);

/* Adds a cgroup of the unified hierarchy to the tap's set, if it has one. */
void chain_tap_drop_cgroup(const struct chain_tap *tap, uint64_t id);

/* Of the LOST records that the kernel has just reported, how many were captures. */
uint64_t chain_tap_take_lost(struct chain_tap *tap, uint64_t lost);

/* The capture in a record of such a ring, or NULL. */
const struct chain_capture *chain_capture_in(const struct perf_event_header *record);

static inline size_t chain_capture_size(const struct chain_capture *capture)
{
    return capture ? CHAIN_CAPTURE_HEAD_BYTES + capture->count * sizeof(*capture->frames) : 0;
}
