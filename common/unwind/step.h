/*
 * What the walk and the architectures share. The walk finds each frame's rule; an architecture's
 * step follows it to the caller. Private to this folder.
 */
#pragma once

#include "unwind/unwind.h"

#include <string.h>

/* A frame pointer further than this above the stack pointer is some other value. */
#define FRAME_MAX_BYTES (8 * MiB)
#define RECORD_SLACK_BYTES (2 * KiB)
/* How much of a frame is searched for a word of some kind. */
#define SEARCH_BYTES (4 * KiB)

#define BIT(number) (1ULL << (number))

/* What a word on the stack would return to. */
enum return_site {
    RETURN_SITE_NONE,
    RETURN_SITE_POSSIBLE,  /* code without call-frame information */
    RETURN_SITE_DESCRIBED, /* code whose rules allow a call there */
};

typedef enum return_site step_probe(void *context, uint64_t word);

/* The frame that the walk has reached. */
struct frame {
    const struct unwind_sample *sample;
    uint64_t registers[REGISTERS_MAX];
    uint64_t known; /* a bit for each register */
    bool is_exact;  /* it was interrupted at its address, and did not call from just before it */
    bool on_other_stack;
    uint64_t sampled_sp, sampled_fp;
    /* Once the kernel's chain has taken over, the entry that holds the next caller; else 0. */
    size_t chain_at;
    bool chain_has_stub_entry; /* its second entry is from a frame below sampled_fp */
    /* For the walk to set. */
    bool restores_all; /* also the registers that few rules need, which is slower */
    step_probe *probe;
    void *probe_context;
    /* Why a caller may be missing, or UNWIND_END_ROOT. The walk goes on past it. */
    enum unwind_end gap;
    bool gap_is_here; /* the last step left generated code, and probably passed over a frame */
};

/* Beside the values of enum unwind_end: the frame is now the caller. */
#define STEP_TAKEN UNWIND_END_COUNT

struct unwind_steps {
    /* Sets the registers of a frame that is otherwise ready, from those of its sample. */
    void (*begin)(struct frame *frame);
    /* Whether code under RULE can have made a call. */
    bool (*is_call_site)(const struct unwind_rule *rule);
    enum unwind_end (*to_caller)(struct frame *frame, const struct unwind_rule *rule);
};

extern const struct unwind_steps x86_64_steps, aarch64_steps;

static inline bool is_known(const struct frame *frame, unsigned number)
{
    return frame->known & BIT(number);
}

static inline bool read_stack(const struct frame *frame, uint64_t address, uint64_t *ret)
{
    uint64_t offset = address - frame->sampled_sp;
    size_t size = frame->sample->stack_size;

    if (offset >= size || size - offset < sizeof(*ret))
        return false;
    memcpy(ret, (const uint8_t *)frame->sample->stack + offset, sizeof(*ret));
    return true;
}

static inline enum return_site probe_slot(const struct frame *frame, uint64_t address)
{
    uint64_t word;

    return read_stack(frame, address, &word) ? frame->probe(frame->probe_context, word)
                                             : RETURN_SITE_NONE;
}

static inline enum unwind_end beyond_the_copy(const struct frame *frame)
{
    const struct unwind_sample *sample = frame->sample;

    if (frame->on_other_stack)
        return UNWIND_END_OTHER_STACK;
    if (sample->relies_on_chain)
        return UNWIND_END_NO_FRAME;
    /* The kernel takes a little off the largest sizes, to fit the record. */
    if (!sample->stack_size || sample->stack_size + RECORD_SLACK_BYTES < sample->stack_room)
        return UNWIND_END_STACK_ABSENT;
    return UNWIND_END_STACK_SIZE;
}

static inline bool is_root(const struct frame *frame, const struct unwind_rule *rule)
{
    return rule->kind == RULE_ROOT || rule->kind == RULE_FIBER_ENTRY ||
           (frame->sample->relies_on_chain && (rule->flags & RULE_CALLS_MAIN));
}

/*
 * The kernel followed frame pointers through all of memory, without knowing whether they were any.
 * Its walk is repeated here on the copy. If it came to this frame's own frame pointer, its next
 * entry is this frame's caller, and so on for as long as the rules show frames to be linked. Return
 * addresses are compared in the bits of MASK.
 */
static inline bool find_in_chain(struct frame *frame, uint64_t mask)
{
    const struct unwind_sample *sample = frame->sample;
    uint64_t fp = frame->sampled_fp, return_address;
    size_t at = 1 + frame->chain_has_stub_entry;

    if (!is_known(frame, REGISTER_FP))
        return false;
    for (; fp != frame->registers[REGISTER_FP]; at++)
        if (at >= sample->chain_length || !read_stack(frame, fp + 8, &return_address) ||
            ((return_address ^ sample->chain[at]) & mask) || !read_stack(frame, fp, &fp))
            return false;
    frame->chain_at = at;
    return true;
}

static inline enum unwind_end take_from_chain(struct frame *frame)
{
    if (frame->chain_at >= frame->sample->chain_length)
        return frame->sample->chain_is_full ? UNWIND_END_DEPTH : beyond_the_copy(frame);
    frame->registers[REGISTER_IP] = frame->sample->chain[frame->chain_at++];
    frame->is_exact = false;
    return STEP_TAKEN;
}

/* After the registers have been read from a signal frame at SP. */
static inline enum unwind_end enter_interrupted(struct frame *frame, uint64_t sp, uint64_t alt_base,
                                                uint64_t alt_size)
{
    uint64_t interrupted_sp = frame->registers[REGISTER_SP];

    if (sp - alt_base < alt_size && interrupted_sp - alt_base >= alt_size)
        frame->on_other_stack = true;
    else if (interrupted_sp <= sp)
        return UNWIND_END_BAD_STACK;
    frame->is_exact = true;
    return STEP_TAKEN;
}
