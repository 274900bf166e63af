#include "unwind/flow.h"

#include "unwind/instruction.h"

#define DEPTH_MAX (1 << 24)

/* The frame as it is before an instruction runs. */
struct state {
    enum state_kind {
        UNSEEN,
        FRAMELESS, /* the return address is `depth` bytes above the stack pointer */
        FRAMED,    /* the frame pointer is this function's */
        REALIGNED, /* so it is here, but the stack was moved before it was set */
        ADRIFT,    /* none of these */
        OUTERMOST,
    } kind : 8;
    int32_t fp_depth : 24; /* the depth after the caller's frame pointer was pushed, or 0 */
    int32_t depth;
};

struct path {
    size_t at;
    struct state state;
};

struct flow {
    const struct flow_function *function;
    struct state *states; /* for each byte */
    /* A call may never return, so what follows it is believed only if no branch leads there. */
    ARRAY(struct path) branches, after_calls;
    struct state at_switch; /* at the indirect jump that is likeliest to use a jump table */
    bool has_frame, calls_without_frame;
};

static const struct state at_entry = {.kind = FRAMELESS};

static bool is_framed(struct state state)
{
    return state.kind == FRAMED || state.kind == REALIGNED;
}

static struct state move_sp(struct state state, int64_t change)
{
    int64_t depth = state.depth - change;

    if (depth < 0 || depth >= DEPTH_MAX / 2)
        return (struct state){.kind = ADRIFT};
    state.depth = (int32_t)depth;
    if (state.fp_depth > state.depth)
        state.fp_depth = 0;
    return state;
}

static struct state apply_frameless(struct state state, const struct instruction *instruction)
{
    switch (instruction->effect) {
    case EFFECT_PUSH_FP:
        state = move_sp(state, instruction->value);
        if (!state.fp_depth)
            state.fp_depth = state.depth & (DEPTH_MAX / 2 - 1);
        return state;
    case EFFECT_POP_FP:
    case EFFECT_MOVE_SP:
        return move_sp(state, instruction->value);
    case EFFECT_SET_FP:
        /* Code without frames also copies the stack pointer there, to point at its locals. */
        return state.depth == 8 && state.fp_depth == 8 ? (struct state){.kind = FRAMED} : state;
    case EFFECT_LOSE_SP:
    case EFFECT_LEAVE:
        return (struct state){.kind = ADRIFT};
    default:
        return state;
    }
}

static struct state apply(struct state state, const struct instruction *instruction,
                          enum instruction_effect previous)
{
    enum instruction_effect effect = instruction->effect;

    if (state.kind == FRAMELESS)
        return apply_frameless(state, instruction);
    if (is_framed(state) && (effect == EFFECT_POP_FP || effect == EFFECT_LEAVE))
        return state.kind == FRAMED ? at_entry : (struct state){.kind = ADRIFT};
    if (state.kind == ADRIFT && effect == EFFECT_SET_FP && previous == EFFECT_PUSH_FP)
        return (struct state){.kind = REALIGNED};
    return state;
}

/* Notes where else the instruction leads. False if the next one is not to be followed now. */
static bool fork_paths(struct flow *flow, const struct instruction *instruction, struct path next)
{
    struct path target = {next.at + (size_t)instruction->value, next.state};

    switch (instruction->effect) {
    case EFFECT_JUMP:
    case EFFECT_BRANCH:
        array_push(&flow->branches, target);
        return instruction->effect == EFFECT_BRANCH;
    case EFFECT_CALL:
    case EFFECT_INDIRECT_CALL:
        flow->calls_without_frame |= next.state.kind == FRAMELESS;
        array_push(&flow->after_calls, next);
        return false;
    case EFFECT_INDIRECT_JUMP:
        /* With nothing on the stack, it may as well be a tail call. */
        if (is_framed(next.state) || next.state.depth)
            flow->at_switch = next.state;
        return false;
    case EFFECT_RETURN:
    case EFFECT_TRAP:
        return false;
    default:
        return true;
    }
}

static void follow_path(struct flow *flow, struct path path)
{
    const struct flow_function *function = flow->function;
    enum instruction_effect previous = EFFECT_NONE;

    while (path.at < function->size && flow->states[path.at].kind == UNSEEN) {
        struct instruction instruction =
            instruction_decode(function->code + path.at, function->size - path.at);

        if (instruction.effect == EFFECT_RETURN && path.state.kind != OUTERMOST)
            path.state = at_entry;
        for (size_t i = 0; i < instruction.length; i++)
            flow->states[path.at++] = path.state;
        path.state = apply(path.state, &instruction, previous);
        flow->has_frame |= is_framed(path.state);
        previous = instruction.effect;
        if (!fork_paths(flow, &instruction, path))
            return;
    }
}

static void follow_all(struct flow *flow, struct path first)
{
    follow_path(flow, first);
    while (flow->branches.count || flow->after_calls.count)
        follow_path(flow, flow->branches.count
                              ? flow->branches.items[--flow->branches.count]
                              : flow->after_calls.items[--flow->after_calls.count]);
}

/* For a case of a jump table, an exception handler, or a function that has no symbol. */
static struct state guess_state(const struct flow *flow, enum instruction_effect first)
{
    const struct flow_function *function = flow->function;

    if (function->entry == FLOW_STUBS || first == EFFECT_PUSH_FP)
        return at_entry;
    if (flow->at_switch.kind != UNSEEN)
        return flow->at_switch;
    if (flow->has_frame || (function->neighbours_have_frames && !flow->calls_without_frame))
        return (struct state){.kind = FRAMED};
    return (struct state){.kind = ADRIFT};
}

static void follow_unreached(struct flow *flow)
{
    const struct flow_function *function = flow->function;

    for (size_t at = 0; at < function->size; at++) {
        if (flow->states[at].kind != UNSEEN)
            continue;

        struct instruction first = instruction_decode(function->code + at, function->size - at);
        if (first.effect == EFFECT_PADDING || first.effect == EFFECT_TRAP)
            at += first.length - 1U;
        else
            follow_all(flow, (struct path){at, guess_state(flow, first.effect)});
    }
}

static struct state first_state(const struct flow_function *function)
{
    /* The head of a lazy table, `push GOT+8`, is reached with the number of the stub pushed. */
    bool is_lazy_head = function->entry == FLOW_STUBS && function->size >= 2 &&
                        function->code[0] == 0xff && function->code[1] == 0x35;

    if (function->entry == FLOW_PROCESS)
        return (struct state){.kind = OUTERMOST};
    return is_lazy_head ? move_sp(at_entry, -8) : at_entry;
}

static struct unwind_rule rule_for(struct state state)
{
    struct unwind_rule rule = rule_of_kind(state.kind == OUTERMOST ? RULE_ROOT : RULE_NONE);

    if (is_framed(state)) {
        rule.kind = RULE_FRAME_POINTER;
        rule.flags = state.kind == REALIGNED ? RULE_LOSES_SP : 0;
    } else if (state.kind == FRAMELESS) {
        rule = rule_at_depth(RULE_FRAMELESS, state.depth);
        if (state.fp_depth)
            rule.fp_slot = (int16_t)MAX(-8 - state.fp_depth, SLOT_LOST);
    }
    return rule;
}

static bool same_state(struct state a, struct state b)
{
    return a.kind == b.kind && a.depth == b.depth && a.fp_depth == b.fp_depth;
}

void flow_add_rows(const struct flow_function *function, struct rows *rows)
{
    _cleanup_free_ struct state *states = xcalloc(function->size, sizeof(*states));
    struct flow flow = {.function = function, .states = states};

    if (function->entry != FLOW_UNKNOWN)
        follow_all(&flow, (struct path){0, first_state(function)});
    follow_unreached(&flow);
    array_free(&flow.branches);
    array_free(&flow.after_calls);

    /* Padding never runs, so it goes with what precedes it and costs no row. */
    for (size_t start = 0, end = 1; start < function->size; start = end++) {
        while (end < function->size &&
               (states[end].kind == UNSEEN || same_state(states[end], states[start])))
            end++;
        rows_add(rows, function->address + start, function->address + end, rule_for(states[start]));
    }
}
