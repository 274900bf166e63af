/*
 * Reads the interpreter frames of the current task, for any BPF program. The first three maps are
 * the daemon's, and shared by all programs: see chain_probe_share().
 */
#pragma once

#include "kernel/kernel_types.bpf.h"

#define CHAIN_READ(walk, out, size, address) \
    (bpf_probe_read_user(out, size, (const void *)(address)) == 0)
#include "kernel/chain_walk.h"

#define CHAIN_KNOWN_THREADS 256
/* A thread that takes more steps to find is remembered. */
#define CHAIN_SHORT_SEARCH_STEPS 8

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, CHAIN_TARGETS_MAX);
    __type(key, uint32_t);
    __type(value, struct chain_target);
} chain_targets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct chain_asked);
} chain_asked SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, CHAIN_QUESTIONS_BYTES);
} chain_questions SEC(".maps");

struct chain_scratch {
    struct chain_walk walk;
    struct {
        uint64_t tid, state;
    } known[CHAIN_KNOWN_THREADS];
    uint32_t unused, mark;
    struct chain_capture capture;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct chain_scratch);
} chain_scratch SEC(".maps");

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct thread_struct___chain {
#ifdef __TARGET_ARCH_x86
    unsigned long fsbase;
#else
    struct {
        unsigned long tp_value;
    } uw;
#endif
};

struct task_struct___chain {
    struct thread_struct___chain thread;
    struct task_struct___chain *group_leader;
    uint64_t start_time;
};
#pragma clang attribute pop

/* On aarch64 the kernel saves it at a switch, so a program that has just begun still shows 0. */
static __always_inline uint64_t chain_thread_pointer(struct task_struct *task)
{
#ifdef __TARGET_ARCH_x86
    return BPF_CORE_READ((struct task_struct___chain *)task, thread.fsbase);
#else
    return BPF_CORE_READ((struct task_struct___chain *)task, thread.uw.tp_value);
#endif
}

struct chain_loop {
    struct chain_scratch *scratch;
    const struct chain_target *target;
    struct chain_asked *asked;
};

static long chain_search_once(uint32_t index, struct chain_loop *loop)
{
    return chain_search(&loop->scratch->walk, &loop->target->layout);
}

static long chain_step_once(uint64_t index, struct chain_loop *loop)
{
    struct chain_capture *capture = &loop->scratch->capture;
    struct chain_question question;
    struct chain_frame *frame;
    uint32_t *asked;
    uint64_t key;

    barrier_var(index);
    if (index >= CHAIN_FRAMES_MAX)
        return 1;
    frame = &capture->frames[index];
    if (!chain_step(&loop->scratch->walk, &loop->target->layout, frame))
        return 1;
    capture->count++;
    question = (struct chain_question){capture->image, frame->code, frame->fingerprint};
    key = chain_mix(question.fingerprint, question.image);
    asked = &loop->asked->keys[key % CHAIN_ASKED_SLOTS];
    if (question.fingerprint && *asked != key >> 32 &&
        bpf_ringbuf_output(&chain_questions, &question, sizeof(question), 0) == 0)
        *asked = key >> 32;
    return 0;
}

/* NULL unless PID, which is the current task's, has been entered. */
static __always_inline struct chain_scratch *chain_capture_current(uint32_t pid)
{
    const struct chain_target *target = bpf_map_lookup_elem(&chain_targets, &pid);
    uint32_t zero = 0, tid = bpf_get_current_pid_tgid();
    struct chain_scratch *scratch;
    struct chain_loop loop;
    struct chain_walk *walk;
    long steps;

    if (!target || BPF_CORE_READ((struct task_struct___chain *)bpf_get_current_task_btf(),
                                 group_leader, start_time) > target->found_ns)
        return NULL;
    scratch = bpf_map_lookup_elem(&chain_scratch, &zero);
    loop = (struct chain_loop){scratch, target, bpf_map_lookup_elem(&chain_asked, &zero)};
    if (!scratch || !loop.asked)
        return NULL;

    __auto_type known = &scratch->known[tid % CHAIN_KNOWN_THREADS];
    walk = &scratch->walk;
    walk->thread_pointer = chain_thread_pointer(bpf_get_current_task_btf());
    scratch->capture.image = target->image;
    chain_begin(walk, &target->layout, &scratch->capture);
    if (known->tid == tid)
        walk->frame = chain_top_frame(walk, &target->layout, known->state);
    steps = bpf_loop(CHAIN_SEARCH_STEPS_MAX, chain_search_once, &loop, 0);
    if (steps > CHAIN_SHORT_SEARCH_STEPS && walk->frame) {
        known->tid = tid;
        known->state = walk->thread;
    }
    bpf_loop(CHAIN_FRAMES_MAX, chain_step_once, &loop, 0);
    scratch->capture.is_cut = walk->frame || steps == CHAIN_SEARCH_STEPS_MAX;
    /* The state may have been freed, and be something else now. */
    if (scratch->capture.is_cut)
        known->tid = 0;
    return scratch;
}

static __always_inline uint64_t chain_capture_bytes(const struct chain_capture *capture)
{
    uint64_t count = capture->count;

    barrier_var(count);
    if (count > CHAIN_FRAMES_MAX)
        count = CHAIN_FRAMES_MAX;
    return CHAIN_CAPTURE_HEAD_BYTES + count * sizeof(struct chain_frame);
}
