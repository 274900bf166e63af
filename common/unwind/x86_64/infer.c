#include "unwind/makers.h"
#include "unwind/x86_64/instruction.h"

#include <string.h>

/*
 * Follows the control flow of one function that has no call-frame information, to learn where its
 * frame pointer is set up and, where it is not, how deep the stack is. Any thread.
 */

struct flow_function {
    const uint8_t *code;
    size_t size;
    uint64_t address;
    enum flow_entry entry;
    bool neighbours_have_frames; /* decides about code that the flow does not reach */
};

/*
 * The flow is followed from the function's entry. What it does not reach is a case of a jump table,
 * an exception handler, or a function that has no symbol. There each likely state is tried in turn,
 * and kept only if the code bears it out, by returning with an empty stack or by joining known code
 * in the same state.
 */

#define DEPTH_MAX (1 << 24)
#define FUNCTION_ALIGNMENT 16

/* The frame as it is before an instruction runs. */
struct state {
    enum state_kind {
        UNSEEN,
        FRAMELESS, /* the return address is `depth` bytes above the stack pointer */
        FRAMED,    /* the frame pointer is this function's */
        REALIGNED, /* so it is here, but the stack was moved before it was set */
        ADRIFT,    /* none of these */
        OUTERMOST,
    } kind : 6;
    bool is_assumed : 1; /* FRAMED for want of anything better */
    bool is_settled : 1;
    uint32_t fp_depth : 24; /* the depth after the caller's frame pointer was pushed, or 0 */
    int32_t depth;
};

struct path {
    size_t at;
    struct state state;
};

struct span {
    size_t start, end;
};

/* What following the flow from one place has found. */
struct findings {
    struct state at_switch; /* at the indirect jump that is likeliest to use a jump table */
    bool has_frame, calls_without_frame;
    bool confirmed, contradicted; /* the state in which it began */
};

struct flow {
    const struct flow_function *function;
    struct state *states; /* for each byte */
    /* A call may never return, so what follows it is believed only if no branch leads there. */
    ARRAY(struct path) branches, after_calls;
    ARRAY(struct span) visited;
    struct findings found;
};

static const struct state at_entry = {.kind = FRAMELESS};

static bool same_state(struct state a, struct state b)
{
    return a.kind == b.kind && a.depth == b.depth && a.fp_depth == b.fp_depth;
}

static bool is_framed(struct state state)
{
    return state.kind == FRAMED || state.kind == REALIGNED;
}

static struct state move_sp(struct state state, int64_t change)
{
    int64_t depth = state.depth - change;

    if (depth < 0 || depth >= DEPTH_MAX)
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
            state.fp_depth = (uint32_t)state.depth & (DEPTH_MAX - 1);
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

static struct instruction decode_at(const struct flow *flow, size_t at)
{
    return instruction_decode(flow->function->code + at, flow->function->size - at);
}

/* After a call that never returns comes padding or, if none was needed, the next prologue. */
static bool may_be_next_function(const struct flow *flow, struct path after_call)
{
    struct instruction first = decode_at(flow, after_call.at);
    bool pushes =
        first.effect == EFFECT_PUSH_FP || (first.effect == EFFECT_MOVE_SP && first.value < 0);

    return first.effect == EFFECT_PADDING ||
           (pushes && after_call.state.kind == FRAMELESS &&
            (flow->function->address + after_call.at) % FUNCTION_ALIGNMENT == 0);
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
        flow->found.calls_without_frame |= next.state.kind == FRAMELESS;
        if (next.at < flow->function->size && !may_be_next_function(flow, next))
            array_push(&flow->after_calls, next);
        return false;
    case EFFECT_INDIRECT_JUMP:
        /* With nothing on the stack, it may as well be a tail call. */
        if (is_framed(next.state) || next.state.depth)
            flow->found.at_switch = next.state;
        return false;
    case EFFECT_RETURN:
    case EFFECT_TRAP:
        return false;
    default:
        return true;
    }
}

static void weigh(struct findings *found, bool agrees)
{
    *(agrees ? &found->confirmed : &found->contradicted) = true;
}

static void weigh_instruction(struct findings *found, const struct instruction *instruction,
                              struct state before, struct state after)
{
    bool pops = instruction->effect == EFFECT_LEAVE || instruction->value > 0;

    found->has_frame |= is_framed(after);
    if (before.kind != FRAMELESS)
        return;
    if (instruction->effect == EFFECT_RETURN)
        weigh(found, before.depth == 0);
    else if (after.kind == FRAMED || (after.kind == ADRIFT && pops))
        weigh(found, after.kind == FRAMED);
}

static void weigh_join(struct findings *found, struct state there, struct state arriving)
{
    if (there.kind == ADRIFT || arriving.kind == ADRIFT)
        return;
    /* A loop agrees with itself whatever state it began in. */
    if (there.is_settled || !same_state(there, arriving))
        weigh(found, same_state(there, arriving));
}

static void follow_path(struct flow *flow, struct path path, bool is_certain)
{
    enum instruction_effect previous = EFFECT_NONE;
    size_t start = path.at;
    bool goes_on = true;

    while (goes_on && path.at < flow->function->size && flow->states[path.at].kind == UNSEEN) {
        struct instruction instruction = decode_at(flow, path.at);
        struct state after = apply(path.state, &instruction, previous);
        bool returns = instruction.effect == EFFECT_RETURN && path.state.kind != OUTERMOST;

        weigh_instruction(&flow->found, &instruction, path.state, after);
        for (size_t i = 0; i < instruction.length; i++)
            flow->states[path.at++] = returns ? at_entry : path.state;
        path.state = after;
        previous = instruction.effect;
        goes_on = fork_paths(flow, &instruction, path);
    }
    array_push(&flow->visited, (struct span){start, path.at});
    if (goes_on && is_certain && path.at < flow->function->size)
        weigh_join(&flow->found, flow->states[path.at], path.state);
}

/* Follows the flow from AT. If it NEEDS_PROOF and finds none, it leaves no trace and says false. */
static bool try_state(struct flow *flow, size_t at, struct state state, bool needs_proof)
{
    struct findings before = flow->found;

    flow->found.confirmed = flow->found.contradicted = state.is_settled = false;
    flow->visited.count = 0;
    array_push(&flow->branches, (struct path){at, state});
    while (flow->branches.count || flow->after_calls.count) {
        if (flow->branches.count)
            follow_path(flow, flow->branches.items[--flow->branches.count], true);
        else
            follow_path(flow, flow->after_calls.items[--flow->after_calls.count], false);
    }

    bool keep = !needs_proof || (flow->found.confirmed && !flow->found.contradicted);
    array_for_each (span, &flow->visited)
        for (size_t i = span->start; i < span->end; i++) {
            flow->states[i].is_settled = true;
            if (!keep)
                flow->states[i] = (struct state){0};
        }
    if (!keep)
        flow->found = before;
    return keep;
}

/* PREVIOUS is the state of the code that lies before, which a call there may have returned in. */
static void guess_state(struct flow *flow, size_t at, struct state previous)
{
    const struct findings *found = &flow->found;
    struct state likely[] = {at_entry, found->at_switch, previous};

    for (size_t i = 0; i < ARRAY_SIZE(likely); i++)
        if (likely[i].kind != UNSEEN && likely[i].kind != ADRIFT &&
            try_state(flow, at, likely[i], flow->function->entry != FLOW_STUBS))
            return;

    bool framed =
        found->has_frame || (flow->function->neighbours_have_frames && !found->calls_without_frame);
    try_state(flow, at, (struct state){.kind = framed ? FRAMED : ADRIFT, .is_assumed = framed},
              false);
}

static void follow_unreached(struct flow *flow)
{
    struct state previous = {0};

    for (size_t at = 0; at < flow->function->size; at++) {
        if (flow->states[at].kind == UNSEEN) {
            struct instruction first = decode_at(flow, at);

            if (first.effect == EFFECT_PADDING || first.effect == EFFECT_TRAP) {
                at += first.length - 1U;
                continue;
            }
            guess_state(flow, at, previous);
        }
        previous = flow->states[at];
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
        rule.flags = state.kind == REALIGNED ? RULE_LOSES_SP : state.is_assumed ? RULE_UNPROVEN : 0;
    } else if (state.kind == FRAMELESS) {
        rule = rule_at_depth(RULE_FRAMELESS, state.depth);
        if (state.fp_depth)
            rule.fp_slot = (int16_t)MAX(-8 - state.fp_depth, SLOT_LOST);
    }
    return rule;
}

/* It needs 8 bytes of memory for each byte of code. */
static void flow_add_rows(const struct flow_function *function, struct rows *rows)
{
    _cleanup_free_ struct state *states = xcalloc(function->size, sizeof(*states));
    struct flow flow = {.function = function, .states = states};

    if (function->entry != FLOW_UNKNOWN)
        try_state(&flow, 0, first_state(function), false);
    follow_unreached(&flow);
    array_free(&flow.branches);
    array_free(&flow.after_calls);
    array_free(&flow.visited);

    /* Padding never runs, so it goes with what precedes it and costs no row. */
    for (size_t start = 0, end = 1; start < function->size; start = end++) {
        while (end < function->size &&
               (states[end].kind == UNSEEN || (same_state(states[end], states[start]) &&
                                               states[end].is_assumed == states[start].is_assumed)))
            end++;
        rows_add(rows, function->address + start, function->address + end, rule_for(states[start]));
    }
}

/* syscall; test %rax, %rax; jl error; jz thread; ret: glibc ends clone's rules before this. */
#define CLONE_TAIL "\x0f\x05\x48\x85\xc0\x7c"
#define CLONE_TAIL_BYTES 10
/* mov $SYS_rt_sigreturn, %rax; syscall */
#define SIGNAL_RETURN "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05"

struct window {
    const uint8_t *code;
    struct elf_range range;
    struct function_starts starts;
    bool has_frames;
};

static void window_done(struct window *window)
{
    array_free(&window->starts);
}

#define holds_at(window, address, literal) \
    window_holds(window, address, literal, sizeof(literal) - 1)

static bool window_holds(const struct window *window, uint64_t address, const char *bytes,
                         size_t size)
{
    return address >= window->range.start && address < window->range.end &&
           size <= window->range.end - address &&
           memcmp(window->code + (address - window->range.start), bytes, size) == 0;
}

/* Finds the targets of calls, which a stripped file has in place of symbols. */
static void sweep(struct window *window)
{
    size_t size = window->range.end - window->range.start;
    enum instruction_effect previous = EFFECT_NONE;

    for (size_t at = 0; at < size;) {
        struct instruction instruction = instruction_decode(window->code + at, size - at);

        at += instruction.length;
        if (instruction.effect == EFFECT_CALL && instruction.value)
            function_starts_add(&window->starts, window->range,
                                window->range.start + at + (uint64_t)instruction.value,
                                FLOW_CALLED);
        window->has_frames |= previous == EFFECT_PUSH_FP && instruction.effect == EFFECT_SET_FP;
        previous = instruction.effect;
    }
}

/* A library's entry address means nothing, so the code must look like the start of a process. */
static bool starts_process(const struct window *window, uint64_t address)
{
    if (holds_at(window, address, "\xf3\x0f\x1e\xfa")) /* endbr64 */
        address += 4;
    return holds_at(window, address, "\x48\x89\xe7") || /* mov %rsp, %rdi */
           holds_at(window, address, "\x31\xed") ||     /* xor %ebp, %ebp */
           holds_at(window, address, "\x48\x31\xed");
}

static void find_starts(struct inference *inference, struct window *window)
{
    uint64_t entry = inference->file->header.e_entry;

    sweep(window);
    if (starts_process(window, entry))
        function_starts_add(&window->starts, window->range, entry, FLOW_PROCESS);
    inference_complete_starts(inference, window->range, &window->starts);
}

static void add_piece(const struct window *window, struct function_start start, uint64_t end,
                      struct rows *rows)
{
    struct flow_function function = {
        .code = window->code + (start.address - window->range.start),
        .size = end - start.address,
        .address = start.address,
        .entry = start.entry,
        .neighbours_have_frames = window->has_frames,
    };

    if (function.size)
        flow_add_rows(&function, rows);
}

static uint64_t find_signal_return(const struct window *window)
{
    const uint8_t *found = memmem(window->code, window->range.end - window->range.start,
                                  SIGNAL_RETURN, sizeof(SIGNAL_RETURN) - 1);

    return found ? window->range.start + (uint64_t)(found - window->code) : UINT64_MAX;
}

static void add_functions(const struct window *window, struct rows *rows)
{
    const struct function_starts *starts = &window->starts;
    uint64_t trampoline = find_signal_return(window);

    for (size_t i = 0; i < starts->count; i++) {
        struct function_start start = starts->items[i];
        uint64_t end = i + 1 < starts->count ? starts->items[i + 1].address : window->range.end;

        /* Handlers return to its first byte, and callers are looked up a byte earlier. */
        if (trampoline > start.address && trampoline <= end) {
            add_piece(window, start, trampoline - 1, rows);
            rows_add(rows, trampoline - 1, trampoline + sizeof(SIGNAL_RETURN) - 1,
                     rule_of_kind(RULE_SIGNAL));
        }
        add_piece(window, start, end, rows);
    }
}

void x86_64_add_inferred_rows(struct inference *inference, const uint8_t *code,
                              struct elf_range range, bool is_plt, struct rows *rows)
{
    size_t size = range.end - range.start;
    _cleanup_(window_done) struct window window = {.code = code, .range = range};

    if (is_plt) {
        add_piece(&window, (struct function_start){range.start, FLOW_STUBS}, range.end, rows);
    } else if (size == CLONE_TAIL_BYTES && holds_at(&window, range.start, CLONE_TAIL)) {
        rows_add(rows, range.start, range.end, rule_at_depth(RULE_AFTER_CLONE, 0));
    } else {
        find_starts(inference, &window);
        add_functions(&window, rows);
    }
}

/*
 * Reading the padding after every function would read the whole file. It gets the rule of a
 * function's first and last instructions, with which its row then merges.
 */
bool x86_64_add_padding_rows(struct elf_range gap, struct rows *rows)
{
    uint64_t size = gap.end - gap.start;

    if (gap.end % FUNCTION_ALIGNMENT || size >= FUNCTION_ALIGNMENT || size == CLONE_TAIL_BYTES)
        return false;
    rows_add(rows, gap.start, gap.end, rule_at_depth(RULE_OFFSET, 0));
    return true;
}
