/* From a frame to its caller on x86-64. The return address lies just below the CFA. */
#include "unwind/step.h"

#define CALL_ALIGNMENT 16

/* Offsets in the kernel's signal frame, as its trampoline finds it. */
#define SIGNAL_ALT_STACK_BASE 16
#define SIGNAL_ALT_STACK_SIZE 32
#define SIGNAL_REGISTERS 40

/* Our number for each of perf's registers; its flags and segment registers are of no use. */
#define UNUSED REGISTER_COUNT
static const uint8_t from_perf[] = {0,  3,      2,      1,      4,      5,      6,      7,
                                    16, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED, UNUSED,
                                    8,  9,      10,     11,     12,     13,     14,     15};

/* Where each of our registers is in a signal frame. */
static const uint8_t signal_order[REGISTER_COUNT] = {13, 12, 14, 11, 9, 8, 10, 15, 0,
                                                     1,  2,  3,  4,  5, 6, 7,  16};

/*
 * A call may change these, so a caller whose rules rely on one has agreed with its callee that it
 * does not. Hand-written assembly does so.
 */
#define SCRATCH_REGISTERS                                                        \
    (BIT(REGISTER_AX) | BIT(REGISTER_DX) | BIT(REGISTER_CX) | BIT(REGISTER_SI) | \
     BIT(REGISTER_DI) | 0xfU << REGISTER_R8)

/* The stack is aligned to 16 bytes at a call, so the caller has pushed something. */
static bool step_is_call_site(const struct unwind_rule *rule)
{
    return rule->kind != RULE_PLT &&
           !(rule->kind == RULE_OFFSET && rule->base == REGISTER_SP && rule->offset == 8);
}

static void step_begin(struct frame *frame)
{
    const struct unwind_sample *sample = frame->sample;
    uint64_t mask = sample->register_mask;

    for (unsigned i = 0; mask; mask &= mask - 1, i++) {
        unsigned perf_number = (unsigned)__builtin_ctzll(mask);

        if (perf_number < ARRAY_SIZE(from_perf) && from_perf[perf_number] != UNUSED) {
            frame->registers[from_perf[perf_number]] = sample->registers[i];
            frame->known |= BIT(from_perf[perf_number]);
        }
    }
}

/* Whether the frame pointer leads to the caller's, with the return address beside that. */
static bool is_linked(const struct frame *frame, const struct unwind_rule *rule)
{
    if (rule->kind == RULE_FRAME_POINTER || rule->kind == RULE_STACK_SWITCH)
        return true;
    if (rule->flags & RULE_CALLS_WITH_FRAME)
        return frame->chain_at || frame->registers[REGISTER_FP] + 16 ==
                                      frame->registers[REGISTER_SP] + (uint64_t)rule->offset;
    if (rule->base != REGISTER_FP)
        return false;
    /* GCC copies the return address when it realigns, to keep the chain. */
    if (rule->flags & RULE_FP_SLOT_FROM_FP)
        return rule->kind == RULE_INDIRECT && rule->fp_slot == 0;
    return rule->kind == RULE_OFFSET && rule->offset == 16 && rule->fp_slot == -16;
}

static enum unwind_end step_along_chain(struct frame *frame, const struct unwind_rule *rule)
{
    if (!is_linked(frame, rule))
        return beyond_the_copy(frame);
    if ((rule->flags & RULE_LINKS_TWICE) && frame->chain_at < frame->sample->chain_length &&
        !frame->probe(frame->probe_context, frame->sample->chain[frame->chain_at]))
        frame->chain_at++;
    return take_from_chain(frame);
}

static enum unwind_end join_chain(struct frame *frame, const struct unwind_rule *rule)
{
    if (!is_linked(frame, rule) || !find_in_chain(frame, UINT64_MAX))
        return beyond_the_copy(frame);
    return step_along_chain(frame, rule);
}

/*
 * Epilogues pop registers without saying so. A slot that is no longer inside the frame has been
 * popped, and the register has its caller's value again.
 */
static void restore(struct frame *frame, unsigned number, int16_t slot, uint64_t from, uint64_t cfa)
{
    uint64_t address = from + (uint64_t)slot;

    if (slot == SLOT_UNCHANGED)
        return;
    if (slot != SLOT_LOST && (address < frame->registers[REGISTER_SP] || address >= cfa))
        return;
    if (slot != SLOT_LOST && read_stack(frame, address, &frame->registers[number]))
        frame->known |= BIT(number);
    else
        frame->known &= ~BIT(number);
}

static void restore_saved(struct frame *frame, unsigned saved, uint64_t cfa)
{
    static const int16_t slots[SAVED_MAX + 1] = {SLOT_LOST, SLOT_UNCHANGED, -16, -24, -32, -40, -48,
                                                 -56};

    for (unsigned i = 0; i < SAVED_COUNT; i++, saved >>= SAVED_BITS)
        restore(frame, saved_register(i), slots[saved & SAVED_MAX], cfa, cfa);
}

static enum unwind_end enter_caller(struct frame *frame, const struct unwind_rule *rule,
                                    uint64_t cfa, uint64_t return_address)
{
    uint64_t fp_from = rule->flags & RULE_FP_SLOT_FROM_FP ? frame->registers[REGISTER_FP] : cfa;

    restore(frame, REGISTER_FP, rule->fp_slot, fp_from, cfa);
    if (frame->restores_all)
        restore_saved(frame, rule->saved, cfa);
    else
        frame->known &= BIT(REGISTER_FP) | SCRATCH_REGISTERS;
    frame->known &= ~BIT(REGISTER_SP);
    frame->known |= BIT(REGISTER_IP) | (rule->flags & RULE_LOSES_SP ? 0 : BIT(REGISTER_SP));
    frame->registers[REGISTER_SP] = cfa;
    frame->registers[REGISTER_IP] = return_address;
    frame->is_exact = false;
    return STEP_TAKEN;
}

/*
 * OpenSSL's SHA-2 moves its stack pointer as it runs, and so keeps its CFA just below that, where
 * the kernel does not copy. It is a duplicate of one in the frame, which is sought here.
 */
static bool find_saved_cfa(const struct frame *frame, const struct unwind_rule *rule, uint64_t *ret)
{
    uint64_t sp = frame->registers[REGISTER_SP];

    for (uint64_t at = sp; at - sp < SEARCH_BYTES && read_stack(frame, at, ret); at += 8) {
        uint64_t cfa = *ret + rule->extra;

        if (cfa - at < SEARCH_BYTES && cfa % CALL_ALIGNMENT == 0 &&
            probe_slot(frame, cfa - 8) == RETURN_SITE_DESCRIBED)
            return true;
    }
    return false;
}

static enum unwind_end step_by_cfa(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t sp = frame->registers[REGISTER_SP], return_address;
    uint64_t cfa = frame->registers[rule->base] + (uint64_t)rule->offset;

    if (!is_known(frame, rule->base))
        return UNWIND_END_UNSUPPORTED;
    if (rule->kind == RULE_PLT && (frame->registers[REGISTER_IP] & 15) >= rule->extra)
        cfa += 8;
    if (rule->kind == RULE_INDEXED)
        cfa = sp + (uint64_t)rule->offset + 8 * frame->registers[rule->base];
    if (rule->kind == RULE_INDIRECT || rule->kind == RULE_INDEXED) {
        if (rule->base == REGISTER_SP && rule->offset < 0 && sp == frame->sampled_sp) {
            if (!find_saved_cfa(frame, rule, &cfa))
                return UNWIND_END_UNSUPPORTED;
        } else if (!read_stack(frame, cfa, &cfa)) {
            return join_chain(frame, rule);
        }
        cfa += rule->extra;
    }
    if (rule->kind == RULE_RETURN_IN_REGISTER) {
        if (!frame->is_exact || !is_known(frame, rule->extra) || cfa < sp)
            return UNWIND_END_UNSUPPORTED;
        return enter_caller(frame, rule, cfa, frame->registers[rule->extra]);
    }
    if (cfa <= sp)
        return UNWIND_END_BAD_STACK;
    if (!read_stack(frame, cfa - 8, &return_address))
        return join_chain(frame, rule);
    /* Libraries of coroutines end a stack so. Rules that are missing a push must not find one. */
    if (!return_address && rule->kind < RULE_FRAME_POINTER && step_is_call_site(rule) &&
        cfa % CALL_ALIGNMENT == 0)
        return UNWIND_END_ROOT;
    return enter_caller(frame, rule, cfa, return_address);
}

static enum unwind_end step_by_frame_pointer(struct frame *frame, const struct unwind_rule *rule)
{
    struct unwind_rule linked = {.fp_slot = -16, .flags = rule->flags};
    uint64_t fp = frame->registers[REGISTER_FP], return_address;

    if (!is_known(frame, REGISTER_FP) || fp % 8)
        return UNWIND_END_NO_RULES;
    if (fp - frame->registers[REGISTER_SP] > FRAME_MAX_BYTES) {
        if (rule->kind != RULE_STACK_SWITCH)
            return UNWIND_END_NO_RULES;
    } else if (read_stack(frame, fp + 8, &return_address)) {
        frame->known &= ~SCRATCH_REGISTERS;
        return enter_caller(frame, &linked, fp + 16, return_address);
    }
    frame->on_other_stack |= rule->kind == RULE_STACK_SWITCH;
    return join_chain(frame, rule);
}

static bool holds_described_return(const struct frame *frame, uint64_t start, uint64_t end)
{
    for (uint64_t at = start | 8; at < end && at - start < SEARCH_BYTES; at += CALL_ALIGNMENT)
        if (probe_slot(frame, at) == RETURN_SITE_DESCRIBED)
            return true;
    return false;
}

/*
 * In code that could not be read, the frame pointer may still be the caller's. The return address
 * that following it would pass over then lies in what looks like the frame. It could as well be
 * left from an earlier call, so it is not taken for a frame, but as a sign of a gap.
 */
static enum unwind_end step_unproven(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t sp = frame->registers[REGISTER_SP], fp = frame->registers[REGISTER_FP], top;
    bool may_be_entering = frame->is_exact && fp != sp;

    /* Between `push %rbp` and `mov %rsp, %rbp` there is no doubt. */
    if (may_be_entering && read_stack(frame, sp, &top) && top == fp && probe_slot(frame, sp + 8)) {
        struct unwind_rule pushed = rule_at_depth(RULE_FRAMELESS, 8);

        return step_by_cfa(frame, &pushed);
    }

    enum unwind_end end = step_by_frame_pointer(frame, rule);
    if (end != STEP_TAKEN)
        return end;
    /* The frames of runtimes are full of leftovers, so only one that native code called is
     * searched.
     */
    frame->gap_is_here = frame->probe(frame->probe_context, frame->registers[REGISTER_IP]) ==
                             RETURN_SITE_DESCRIBED &&
                         holds_described_return(frame, sp, fp);

    /* Elsewhere it is enough to look where a prologue, or a stub that aligns the stack, has it. */
    bool may_be_stub = sp % CALL_ALIGNMENT == 0 && fp != sp;
    if (frame->gap_is_here || (may_be_entering && probe_slot(frame, sp)) ||
        (may_be_stub && probe_slot(frame, sp + 8)))
        frame->gap = UNWIND_END_NO_FRAME;
    return end;
}

static enum unwind_end step_over_signal(struct frame *frame)
{
    uint64_t sp = frame->registers[REGISTER_SP], alt_base, alt_size;

    if (!read_stack(frame, sp + SIGNAL_ALT_STACK_BASE, &alt_base) ||
        !read_stack(frame, sp + SIGNAL_ALT_STACK_SIZE, &alt_size))
        return beyond_the_copy(frame);
    for (unsigned i = 0; i < REGISTER_COUNT; i++)
        if (!read_stack(frame, sp + SIGNAL_REGISTERS + 8ULL * signal_order[i],
                        &frame->registers[i]))
            return beyond_the_copy(frame);
    frame->known = BIT(REGISTER_COUNT) - 1;
    return enter_interrupted(frame, sp, alt_base, alt_size);
}

/*
 * Around a call of duffzero or duffcopy, Go links a temporary frame below the stack pointer, where
 * the kernel does not copy. It leads to the function's own frame, whose place the rule gives.
 */
static void skip_go_stub_frame(struct frame *frame, const struct unwind_rule *rule)
{
    uint64_t sp = frame->registers[REGISTER_SP], fp = frame->registers[REGISTER_FP];

    if (!(rule->flags & RULE_CALLS_WITH_FRAME) || fp != sp - 16 || fp != frame->sampled_fp ||
        fp >= frame->sampled_sp)
        return;
    frame->sampled_fp = frame->registers[REGISTER_FP] = sp + (uint64_t)rule->offset - 16;
    frame->chain_has_stub_entry = true;
}

static enum unwind_end step_to_caller(struct frame *frame, const struct unwind_rule *rule)
{
    if (rule->kind == RULE_OTHER_STACK || (frame->is_exact && (rule->flags & RULE_ONLY_IN_CALL)))
        return UNWIND_END_OTHER_STACK;
    if (is_root(frame, rule))
        return UNWIND_END_ROOT;
    if (rule->flags & RULE_SKIPS_CALLER)
        frame->gap = UNWIND_END_OTHER_STACK;
    frame->on_other_stack |= frame->chain_at && rule->kind == RULE_STACK_SWITCH;
    if (frame->chain_at)
        return step_along_chain(frame, rule);
    skip_go_stub_frame(frame, rule);

    switch (rule->kind) {
    case RULE_OFFSET:
    case RULE_INDIRECT:
    case RULE_INDEXED:
    case RULE_PLT:
    case RULE_RETURN_IN_REGISTER:
        return step_by_cfa(frame, rule);
    case RULE_SIGNAL:
        return step_over_signal(frame);
    case RULE_FRAME_POINTER:
    case RULE_STACK_SWITCH:
        return rule->flags & RULE_UNPROVEN ? step_unproven(frame, rule)
                                           : step_by_frame_pointer(frame, rule);
    case RULE_AFTER_CLONE:
        if (!is_known(frame, REGISTER_AX))
            return UNWIND_END_NO_RULES;
        return frame->registers[REGISTER_AX] ? step_by_cfa(frame, rule) : UNWIND_END_ROOT;
    case RULE_FRAMELESS:
        return frame->is_exact ? step_by_cfa(frame, rule) : UNWIND_END_NO_RULES;
    case RULE_UNSUPPORTED:
        return UNWIND_END_UNSUPPORTED;
    default:
        return UNWIND_END_NO_RULES;
    }
}

const struct unwind_steps x86_64_steps = {step_begin, step_is_call_site, step_to_caller};
