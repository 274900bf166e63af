/*
 * The seam between the walk, which knows maps and frames, and the architecture, which knows
 * registers and stack layouts. step_x86_64.c is the one implementation. Any thread.
 */
#pragma once

#include "unwind/rule.h"
#include "unwind/unwind.h"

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
    uint64_t registers[REGISTER_COUNT];
    uint32_t known; /* a bit for each register */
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

/* False if the sample lacks the registers to start from. */
bool step_begin(struct frame *frame, const struct unwind_sample *sample);

enum unwind_end step_to_caller(struct frame *frame, const struct unwind_rule *rule);

/* Whether code under RULE can have made a call. */
bool step_is_call_site(const struct unwind_rule *rule);
