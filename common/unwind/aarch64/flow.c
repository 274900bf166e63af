/*
 * What the flow from the entry does not reach is a case of a jump table, an exception handler, or a
 * function that has no symbol. There each likely state is tried in turn, and kept only if the code
 * bears it out, by leaving with an empty stack or by joining known code in the same state.
 */
#include "unwind/aarch64/flow.h"

#include "base/array.h"

#define DEPTH_MAX (1 << 24)
#define UNKNOWN (-1)
/* Linkers' stubs jump through these. */
#define FIRST_VENEER_REGISTER 16
#define LAST_VENEER_REGISTER 17
/* Trials that fail may cover the same code again and again. */
#define VISITS_PER_INSTRUCTION 16

/* The frame before an instruction runs. Each number is a distance below the CFA, in bytes. */
struct state {
    int32_t sp;                 /* or UNKNOWN */
    int32_t fp;                 /* 0 unless x29 points into this frame */
    int32_t saved_fp, saved_lr; /* 0 while the register has the caller's value; or UNKNOWN */
    bool is_seen, is_settled;
};

struct path {
    size_t at;
    struct state state;
};

struct flow {
    const struct aarch64_code *code;
    struct state *states;
    /* A call may never return, so what follows it is believed only if nothing speaks against it. */
    ARRAY(struct path) branches, after_calls;
    ARRAY(size_t) visited;
    size_t visits_left;
    struct state at_switch, at_call;
    bool just_returned;                        /* only padding has followed a call */
    bool began_empty, confirmed, contradicted; /* of the state that is being tried */
};

static const struct state at_entry = {.is_seen = true};

static bool is_adrift(struct state state)
{
    return state.sp == UNKNOWN && !state.fp;
}

static bool is_empty(struct state state)
{
    return !state.sp && !state.saved_lr;
}

static bool agree(struct state a, struct state b)
{
    return (a.sp == b.sp || a.sp == UNKNOWN || b.sp == UNKNOWN) && a.fp == b.fp &&
           a.saved_lr == b.saved_lr;
}

static int32_t in_frame(int64_t distance)
{
    return distance >= 0 && distance < DEPTH_MAX ? (int32_t)distance : UNKNOWN;
}

/* What is no longer inside the frame has been loaded back. */
static void set_sp(struct state *state, int64_t distance)
{
    state->sp = in_frame(distance);
    if (state->sp != UNKNOWN && state->saved_fp > state->sp)
        state->saved_fp = 0;
    if (state->sp != UNKNOWN && state->saved_lr > state->sp)
        state->saved_lr = 0;
}

static void note_store(struct state *state, const struct operation *operation)
{
    for (int i = 0; i < 2; i++) {
        int32_t place = in_frame((int64_t)state->sp - operation->value - 8LL * i);

        if (place > 0 && operation->registers[i] == AARCH64_FP && !state->saved_fp)
            state->saved_fp = place;
        if (place > 0 && operation->registers[i] == AARCH64_LR && !state->saved_lr)
            state->saved_lr = place;
    }
}

static struct state apply(struct state state, const struct operation *operation)
{
    if (operation->kind == OPERATION_STORE && state.sp != UNKNOWN)
        note_store(&state, operation);
    if (operation->writes_lr && !state.saved_lr)
        state.saved_lr = UNKNOWN;
    if (operation->writes_fp) {
        state.saved_fp = state.saved_fp ?: UNKNOWN;
        state.fp = 0;
    }
    if (operation->kind == OPERATION_SET_FP && state.sp != UNKNOWN &&
        state.sp - operation->value == state.saved_fp && state.saved_fp > 0)
        state.fp = state.saved_fp;
    else if (operation->kind == OPERATION_SP_FROM_FP && state.fp)
        set_sp(&state, (int64_t)state.fp - operation->value);
    else if (operation->kind == OPERATION_SP_FROM_FP || operation->kind == OPERATION_LOSE_SP)
        state.sp = UNKNOWN;
    else if (operation->sp_change && state.sp != UNKNOWN)
        set_sp(&state, (int64_t)state.sp - operation->sp_change);
    return state;
}

static void weigh(struct flow *flow, bool agrees)
{
    *(agrees ? &flow->confirmed : &flow->contradicted) = true;
}

static void weigh_operation(struct flow *flow, const struct operation *operation,
                            struct state before)
{
    bool saves_record = operation->kind == OPERATION_STORE &&
                        operation->registers[0] == AARCH64_FP &&
                        operation->registers[1] == AARCH64_LR;
    /* Once a frame is complete, this is the next function's prologue. */
    bool pushes = operation->sp_change < 0 &&
                  (operation->kind == OPERATION_STORE || !before.fp || flow->just_returned);

    if (saves_record || (pushes && !flow->began_empty))
        weigh(flow, saves_record && !before.saved_lr);
    else if (before.sp == UNKNOWN)
        return;
    else if (operation->kind == OPERATION_RETURN)
        weigh(flow, before.sp == 0);
    else if (operation->sp_change > before.sp || (operation->writes_lr && !before.saved_lr))
        weigh(flow, false);
}

/* Notes where else the instruction leads. False if the next one is not to be followed now. */
static bool fork_paths(struct flow *flow, const struct operation *operation, struct path here)
{
    struct path target = {here.at + (size_t)(operation->value / INSTRUCTION_BYTES), here.state};
    bool has_popped_all = is_empty(here.state) && !flow->began_empty;

    switch (operation->kind) {
    case OPERATION_JUMP:
    case OPERATION_BRANCH:
        array_push(&flow->branches, target);
        flow->confirmed |= has_popped_all && target.at >= flow->code->count;
        return operation->kind == OPERATION_BRANCH;
    case OPERATION_CALL:
    case OPERATION_INDIRECT_CALL:
        flow->at_call = here.state;
        array_push(&flow->after_calls, (struct path){here.at + 1, here.state});
        return false;
    case OPERATION_INDIRECT_JUMP:
        /* With nothing on the stack, it may as well be a tail call. */
        if (!is_empty(here.state))
            flow->at_switch = here.state;
        else if (has_popped_all || (operation->registers[0] >= FIRST_VENEER_REGISTER &&
                                    operation->registers[0] <= LAST_VENEER_REGISTER))
            flow->confirmed = true;
        return false;
    case OPERATION_RETURN:
    case OPERATION_TRAP:
        return false;
    default:
        return true;
    }
}

static void follow_path(struct flow *flow, struct path path)
{
    for (; path.at < flow->code->count; path.at++) {
        struct state there = flow->states[path.at];

        if (there.is_seen) {
            /* A loop agrees with itself whatever state it began in. */
            if (!is_adrift(there) && !is_adrift(path.state) &&
                (there.is_settled || !agree(there, path.state)))
                weigh(flow, agree(there, path.state));
            return;
        }

        struct operation operation = aarch64_decode(instruction_at(flow->code, path.at));
        flow->states[path.at] = path.state;
        array_push(&flow->visited, path.at);
        weigh_operation(flow, &operation, path.state);
        flow->just_returned &= operation.kind == OPERATION_PADDING;
        path.state = apply(path.state, &operation);
        if (!fork_paths(flow, &operation, path))
            return;
    }
}

enum proof {
    PROOF_NONE,
    PROOF_NO_CONTRADICTION,
    PROOF_CONFIRMATION,
};

/* Follows the flow from START. If it lacks the PROOF, it leaves no trace and says false. */
static bool try_state(struct flow *flow, struct path start, enum proof proof)
{
    struct state at_switch = flow->at_switch, at_call = flow->at_call;
    size_t calls = flow->after_calls.count;

    if (!flow->visits_left)
        return false;
    flow->confirmed = flow->contradicted = start.state.is_settled = false;
    flow->began_empty = is_empty(start.state);
    flow->just_returned = !flow->began_empty;
    flow->visited.count = 0;
    array_push(&flow->branches, start);
    for (;;) {
        if (flow->branches.count)
            follow_path(flow, flow->branches.items[--flow->branches.count]);
        else if (proof == PROOF_CONFIRMATION && !flow->confirmed && flow->after_calls.count > calls)
            follow_path(flow, flow->after_calls.items[--flow->after_calls.count]);
        else
            break;
    }
    flow->visits_left -= MIN(flow->visits_left, flow->visited.count);

    bool keep = proof == PROOF_NONE ||
                (!flow->contradicted && (flow->confirmed || proof == PROOF_NO_CONTRADICTION));
    array_for_each (at, &flow->visited)
        flow->states[*at].is_seen = flow->states[*at].is_settled = keep;
    if (!keep) {
        flow->after_calls.count = calls;
        flow->at_switch = at_switch;
        flow->at_call = at_call;
    }
    return keep;
}

static bool follow_from(struct flow *flow, struct path start, enum proof proof)
{
    if (!start.state.is_seen || is_adrift(start.state) || !try_state(flow, start, proof))
        return false;
    while (flow->after_calls.count)
        try_state(flow, flow->after_calls.items[--flow->after_calls.count], PROOF_NO_CONTRADICTION);
    return true;
}

static void follow_unreached(struct flow *flow, enum proof proof)
{
    for (size_t at = 0; at < flow->code->count; at++) {
        if (flow->states[at].is_seen)
            continue;

        enum operation_kind kind = aarch64_decode(instruction_at(flow->code, at)).kind;
        struct state likely[] = {at_entry, flow->at_switch, flow->at_call};
        for (size_t i = 0; i < ARRAY_SIZE(likely); i++)
            if (kind == OPERATION_PADDING || kind == OPERATION_TRAP ||
                follow_from(flow, (struct path){at, likely[i]}, proof))
                break;
    }
}

static int32_t place_of(const struct unwind_rule *rule, int16_t slot)
{
    if (!is_on_stack(slot))
        return slot == SLOT_UNCHANGED ? 0 : UNKNOWN;
    return in_frame(rule->offset - 8LL * slot);
}

static struct state state_of(const struct unwind_rule *rule)
{
    return (struct state){
        .sp = rule->base == REGISTER_SP ? in_frame(rule->offset) : UNKNOWN,
        .fp = rule->base == REGISTER_FP ? MAX(in_frame(rule->offset), 0) : 0,
        .saved_fp = place_of(rule, rule->fp_slot),
        .saved_lr = place_of(rule, rule->return_slot),
        .is_seen = true,
    };
}

static int16_t slot_of(int32_t base, int32_t place)
{
    if (place <= 0)
        return place ? SLOT_LOST : SLOT_UNCHANGED;
    return slot_at(base - place);
}

static struct unwind_rule rule_of(struct state state)
{
    struct unwind_rule rule = aarch64_leaf_rule(RULE_INFERRED);

    if (!state.is_seen)
        return rule_of_kind(RULE_NONE);
    if (is_adrift(state) || state.saved_lr == UNKNOWN)
        return rule_of_kind(RULE_UNSUPPORTED);
    rule.base = state.fp ? REGISTER_FP : REGISTER_SP;
    rule.offset = state.fp ?: state.sp;
    rule.fp_slot = slot_of(rule.offset, state.saved_fp);
    rule.return_slot = slot_of(rule.offset, state.saved_lr);
    if (state.fp && has_frame_record(&rule))
        rule.flags = RULE_CALLS_WITH_FRAME;
    return rule;
}

struct unwind_rule *aarch64_follow_flow(const struct aarch64_code *code,
                                        const struct unwind_rule *first, bool are_stubs)
{
    _cleanup_free_ struct state *states = xcalloc(code->count + 1, sizeof(*states));
    struct unwind_rule *rules = xcalloc(code->count + 1, sizeof(*rules));
    struct flow flow = {
        .code = code, .states = states, .visits_left = VISITS_PER_INSTRUCTION * code->count};

    /* LLVM 14 may describe the whole frame at the first instruction, before there is one. */
    if (first && !follow_from(&flow, (struct path){0, at_entry}, PROOF_NO_CONTRADICTION))
        follow_from(&flow, (struct path){0, state_of(first)}, PROOF_NO_CONTRADICTION);
    follow_unreached(&flow, are_stubs ? PROOF_NONE : PROOF_CONFIRMATION);
    array_free(&flow.branches);
    array_free(&flow.after_calls);
    array_free(&flow.visited);
    for (size_t i = code->count; i-- > 0;) {
        /* A function may begin with what looks like padding. */
        if (!states[i].is_seen && is_empty(states[i + 1]) &&
            aarch64_decode(instruction_at(code, i)).kind == OPERATION_PADDING)
            states[i] = states[i + 1];
        rules[i] = rule_of(states[i]);
    }
    return rules;
}
