/* From a frame to its caller on aarch64. */
#include "unwind/step.h"

#include "unwind/aarch64/rule.h"

/* Offsets in the kernel's signal frame, as its trampoline finds it. */
#define SIGNAL_ALT_STACK_BASE 144
#define SIGNAL_ALT_STACK_SIZE 160
#define SIGNAL_REGISTERS 312

#define RECORD_BYTES 16

/* The sizes of address space that kernels are built with, the commonest first. */
static const uint8_t address_bits[] = {48, 47, 42, 39};
#define LEAST_ADDRESS_MASK (BIT(39) - 1)

/*
 * Pointer authentication signs a return address in the bits above the address space, and no sample
 * says how large that is. It holds the stack, and the return address leads to code.
 */
static uint64_t strip_signature(const struct frame *frame, uint64_t word)
{
    uint64_t widest = word & (BIT(address_bits[0]) - 1);

    if (widest <= LEAST_ADDRESS_MASK || frame->sampled_sp >> address_bits[1])
        return widest;
    for (size_t i = 0; i < ARRAY_SIZE(address_bits) && !(frame->sampled_sp >> address_bits[i]);
         i++) {
        uint64_t address = word & (BIT(address_bits[i]) - 1);

        if (frame->probe(frame->probe_context, address))
            return address;
    }
    return widest;
}

static enum return_site probe_signed(const struct frame *frame, uint64_t word)
{
    return frame->probe(frame->probe_context, strip_signature(frame, word));
}

/* A call overwrites the link register, so the caller has saved it. */
static bool step_is_call_site(const struct unwind_rule *rule)
{
    return rule->return_slot != SLOT_UNCHANGED || rule->extra != AARCH64_LR;
}

static void step_begin(struct frame *frame)
{
    const struct unwind_sample *sample = frame->sample;
    uint64_t mask = sample->register_mask & (BIT(REGISTERS_MAX) - 1);

    for (unsigned i = 0; mask; mask &= mask - 1, i++) {
        unsigned number = aarch64_register((unsigned)__builtin_ctzll(mask));

        frame->registers[number] = sample->registers[i];
        frame->known |= BIT(number);
    }
}

static uint64_t slot_address(const struct frame *frame, const struct unwind_rule *rule,
                             int16_t slot)
{
    return frame->registers[rule->base] + 8 * (uint64_t)slot;
}

/* Whether x29 points at this frame's record. In a prologue or an epilogue it is the caller's. */
static bool is_linked(const struct frame *frame, const struct unwind_rule *rule)
{
    if (rule->kind == RULE_FRAME_POINTER || rule->kind == RULE_STACK_SWITCH)
        return true;
    return (rule->flags & RULE_CALLS_WITH_FRAME) &&
           (frame->chain_at ||
            frame->registers[REGISTER_FP] == slot_address(frame, rule, rule->fp_slot));
}

static enum unwind_end step_along_chain(struct frame *frame, const struct unwind_rule *rule)
{
    enum unwind_end end = is_linked(frame, rule) ? take_from_chain(frame) : beyond_the_copy(frame);

    if (end == STEP_TAKEN)
        frame->registers[REGISTER_IP] = strip_signature(frame, frame->registers[REGISTER_IP]);
    return end;
}

static enum unwind_end join_chain(struct frame *frame, const struct unwind_rule *rule)
{
    if (!is_linked(frame, rule) || !find_in_chain(frame, LEAST_ADDRESS_MASK))
        return beyond_the_copy(frame);
    return step_along_chain(frame, rule);
}

static enum unwind_end enter_caller(struct frame *frame, uint64_t sp, uint64_t return_address)
{
    frame->known &= BIT(REGISTER_FP);
    frame->known |= BIT(REGISTER_SP) | BIT(REGISTER_IP);
    frame->registers[REGISTER_SP] = sp;
    frame->registers[REGISTER_IP] = return_address;
    frame->is_exact = false;
    return STEP_TAKEN;
}

static void load_fp(struct frame *frame, uint64_t address)
{
    if (read_stack(frame, address, &frame->registers[REGISTER_FP]))
        frame->known |= BIT(REGISTER_FP);
    else
        frame->known &= ~BIT(REGISTER_FP);
}

/* Go saves x29 just below the stack pointer. */
static bool is_go_frame(const struct unwind_rule *rule)
{
    return rule->base == REGISTER_SP && rule->fp_slot == -1;
}

static void restore_fp(struct frame *frame, const struct unwind_rule *rule, uint64_t cfa)
{
    uint64_t address = slot_address(frame, rule, rule->fp_slot);

    if (rule->fp_slot == SLOT_LOST) {
        frame->known &= ~BIT(REGISTER_FP);
    } else if (is_go_frame(rule) && address == frame->sampled_fp &&
               address == frame->sampled_sp - 8) {
        /* The kernel did not copy it, but has followed it, and a caller in Go keeps it there. */
        frame->sampled_fp = frame->registers[REGISTER_FP] = cfa - 8;
        frame->chain_has_stub_entry = true;
    } else if (rule->fp_slot != SLOT_UNCHANGED &&
               (!is_go_frame(rule) || !frame->is_exact || is_linked(frame, rule))) {
        load_fp(frame, address);
    }
}

static enum unwind_end step_by_link_register(struct frame *frame, const struct unwind_rule *rule,
                                             uint64_t cfa)
{
    if (!frame->is_exact || !is_known(frame, rule->extra))
        return UNWIND_END_UNSUPPORTED;
    /* As in the middle of execve, where the registers are still those of the old program. */
    if (!frame->sample->stack_size)
        return beyond_the_copy(frame);

    uint64_t return_address = strip_signature(frame, frame->registers[rule->extra]);
    if (cfa < frame->registers[REGISTER_SP] || !frame->probe(frame->probe_context, return_address))
        return UNWIND_END_BAD_STACK;
    restore_fp(frame, rule, cfa);
    return enter_caller(frame, cfa, return_address);
}

/*
 * A frame record may lie anywhere in its frame, so following one tells only how high the caller's
 * stack pointer is at least. The caller's own record tells the rest.
 */
static bool recover_sp(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t sp = frame->registers[REGISTER_FP] - 8 * (uint64_t)rule->fp_slot;

    if (!(rule->flags & RULE_CALLS_WITH_FRAME) || !is_known(frame, REGISTER_FP) ||
        sp - frame->registers[REGISTER_SP] > FRAME_MAX_BYTES)
        return false;
    frame->registers[REGISTER_SP] = sp;
    frame->known |= BIT(REGISTER_SP);
    return true;
}

static enum unwind_end step_by_cfa(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t cfa, word;

    if (rule->base == REGISTER_SP && !is_known(frame, REGISTER_SP) && !recover_sp(frame, rule))
        return UNWIND_END_NO_FRAME;
    if (!is_known(frame, rule->base) || rule->return_slot == SLOT_LOST)
        return UNWIND_END_UNSUPPORTED;
    cfa = frame->registers[rule->base] + (uint64_t)rule->offset;
    if (rule->return_slot == SLOT_UNCHANGED)
        return step_by_link_register(frame, rule, cfa);
    if (cfa <= frame->registers[REGISTER_SP])
        return UNWIND_END_BAD_STACK;
    if (!read_stack(frame, slot_address(frame, rule, rule->return_slot), &word))
        return join_chain(frame, rule);
    /* Go's depths are wrong while a large frame is taken down in two steps. */
    if (is_go_frame(rule) && frame->is_exact && !is_linked(frame, rule) &&
        word != frame->registers[AARCH64_LR])
        return UNWIND_END_UNSUPPORTED;
    /* Libraries of coroutines end a stack so. */
    if (!word && rule->kind == RULE_OFFSET)
        return UNWIND_END_ROOT;
    restore_fp(frame, rule, cfa);
    return enter_caller(frame, cfa, strip_signature(frame, word));
}

static enum unwind_end step_by_frame_pointer(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t fp = frame->registers[REGISTER_FP], word;

    if (!is_known(frame, REGISTER_FP) || fp % 8 ||
        fp - frame->registers[REGISTER_SP] > FRAME_MAX_BYTES)
        return UNWIND_END_NO_RULES;
    if (!read_stack(frame, fp + 8, &word))
        return join_chain(frame, rule);
    load_fp(frame, fp);
    enter_caller(frame, fp + RECORD_BYTES, strip_signature(frame, word));
    frame->known &= ~BIT(REGISTER_SP);
    return STEP_TAKEN;
}

static enum unwind_end step_to_other_stack(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t fp = frame->registers[REGISTER_FP], word;
    /* By restore_fp, and wrongly for this caller. The kernel has followed the true one. */
    bool is_assumed = frame->chain_has_stub_entry && fp == frame->sampled_fp;

    if (is_assumed || fp < frame->registers[REGISTER_SP] || !read_stack(frame, fp + 8, &word))
        return join_chain(frame, rule);
    return step_by_frame_pointer(frame, rule);
}

static bool holds_return(const struct frame *frame, uint64_t start, uint64_t end,
                         enum return_site least)
{
    uint64_t word;

    for (uint64_t at = start; at < end && at - start < SEARCH_BYTES; at += 8)
        if (read_stack(frame, at, &word) && probe_signed(frame, word) >= least)
            return true;
    return false;
}

/*
 * In code that could not be read, x29 may still be the caller's. The return address that following
 * it would pass over is then in the link register, or in what looks like the frame. It could as
 * well be left from an earlier call, so it is not taken for a frame, but as a sign of a gap.
 */
static enum unwind_end step_unproven(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t sp = frame->registers[REGISTER_SP], fp = frame->registers[REGISTER_FP], next;
    uint64_t link = frame->is_exact ? strip_signature(frame, frame->registers[AARCH64_LR]) : 0;
    bool knows_sp = is_known(frame, REGISTER_SP);
    enum unwind_end end = step_by_frame_pointer(frame, rule);

    if (end != STEP_TAKEN)
        return end;

    uint64_t caller = frame->registers[REGISTER_IP];
    if (link && link == caller) {
        /* The function has saved it and called nothing since, unless it is one of a recursion. */
        if (read_stack(frame, frame->registers[REGISTER_FP] + 8, &next) &&
            strip_signature(frame, next) == link)
            frame->gap = UNWIND_END_NO_FRAME;
        return end;
    }

    enum return_site linked = frame->probe(frame->probe_context, link);
    frame->gap_is_here =
        frame->probe(frame->probe_context, caller) == RETURN_SITE_DESCRIBED &&
        (linked == RETURN_SITE_DESCRIBED || holds_return(frame, sp, fp, RETURN_SITE_DESCRIBED));
    if (frame->gap_is_here || linked ||
        (knows_sp && holds_return(frame, sp, MIN(fp, sp + RECORD_BYTES), RETURN_SITE_POSSIBLE)))
        frame->gap = UNWIND_END_NO_FRAME;
    return end;
}

static enum unwind_end step_over_signal(struct frame *frame)
{
    uint64_t sp = frame->registers[REGISTER_SP], alt_base, alt_size;

    if (!is_known(frame, REGISTER_SP))
        return UNWIND_END_NO_FRAME;
    if (!read_stack(frame, sp + SIGNAL_ALT_STACK_BASE, &alt_base) ||
        !read_stack(frame, sp + SIGNAL_ALT_STACK_SIZE, &alt_size))
        return beyond_the_copy(frame);
    for (unsigned i = 0; i < REGISTERS_MAX; i++)
        if (!read_stack(frame, sp + SIGNAL_REGISTERS + 8ULL * i,
                        &frame->registers[aarch64_register(i)]))
            return beyond_the_copy(frame);
    frame->known = BIT(REGISTERS_MAX) - 1;
    return enter_interrupted(frame, sp, alt_base, alt_size);
}

static enum unwind_end step_to_caller(struct frame *frame, const struct unwind_rule *rule)
{
    if (rule->kind == RULE_OTHER_STACK || (frame->is_exact && (rule->flags & RULE_ONLY_IN_CALL)))
        return UNWIND_END_OTHER_STACK;
    if (is_root(frame, rule))
        return UNWIND_END_ROOT;
    frame->on_other_stack |= rule->kind == RULE_STACK_SWITCH;
    if (frame->chain_at)
        return step_along_chain(frame, rule);

    switch (rule->kind) {
    case RULE_OFFSET:
    case RULE_INFERRED:
        return step_by_cfa(frame, rule);
    case RULE_SIGNAL:
        return step_over_signal(frame);
    case RULE_FRAME_POINTER:
        return step_unproven(frame, rule);
    case RULE_STACK_SWITCH:
        return step_to_other_stack(frame, rule);
    case RULE_AFTER_CLONE:
        if (!is_known(frame, 0))
            return UNWIND_END_NO_RULES;
        return frame->registers[0] ? step_by_cfa(frame, rule) : UNWIND_END_ROOT;
    case RULE_UNSUPPORTED:
        return UNWIND_END_UNSUPPORTED;
    default:
        return UNWIND_END_NO_RULES;
    }
}

const struct unwind_steps aarch64_steps = {step_begin, step_is_call_site, step_to_caller};
