#include "unwind/go_rules.h"

#include "base/text.h"
#include "elf/leb128.h"

#define DEPTH_MAX (1 << 30)

struct depth_run {
    struct cursor values;
    struct elf_range range;
    int64_t depth;
    bool started;
};

/* A run is a change of depth, zigzag encoded, and a length. No change ends the list. */
static bool next_run(struct depth_run *run, uint64_t limit)
{
    uint32_t change = (uint32_t)cursor_uleb128(&run->values);

    if (!change && run->started)
        return false;
    run->started = true;
    run->depth += change & 1 ? -(int64_t)(change >> 1) - 1 : (int64_t)(change >> 1);

    uint64_t length = cursor_uleb128(&run->values);
    if (run->values.overrun || !length || length > limit - run->range.end)
        return false;
    run->range = (struct elf_range){run->range.end, run->range.end + length};
    return run->depth >= 0 && run->depth < DEPTH_MAX;
}

static struct depth_run first_run(const struct go_function *function)
{
    return (struct depth_run){
        .values = function->stack_depths,
        .range.end = function->range.start,
        .depth = -1,
    };
}

static bool has_frame(const struct go_function *function)
{
    for (struct depth_run run = first_run(function); next_run(&run, function->range.end);)
        if (run.depth)
            return true;
    return false;
}

bool go_is_signal_return(const struct go_function *function)
{
    return text_after_prefix(function->name, "runtime.sigreturn");
}

static struct unwind_rule flagged(enum rule_kind kind, enum rule_flag flag)
{
    struct unwind_rule rule = rule_of_kind(kind);

    rule.flags = (uint8_t)flag;
    return rule;
}

static bool switches_stack(const struct go_function *function)
{
    /* Go's own unwinder passes over the C frames here, so the table does not own up to it. */
    return function->switches_stack || streq(function->name, "runtime.cgocallback");
}

/* The rule that holds throughout the function, or one of RULE_OFFSET if its depths decide. */
static struct unwind_rule special_rule(const struct go_function *function)
{
    const char *name = function->name;

    /* It works for the goroutine, whose frames it leaves no way to. */
    if (streq(name, "runtime.morestack"))
        return rule_of_kind(RULE_OTHER_STACK);
    /* It leaves the goroutine for good, and the scheduler starts afresh. */
    if (streq(name, "runtime.mcall"))
        return flagged(RULE_ROOT, RULE_ONLY_IN_CALL);
    if (function->is_top_frame)
        return rule_of_kind(RULE_ROOT);
    if (go_is_signal_return(function))
        return rule_of_kind(RULE_SIGNAL);
    if (!function->switches_stack || has_frame(function))
        return rule_of_kind(RULE_OFFSET);
    /* Before Go 1.21 these have no frame, and the frame pointer is their caller's. */
    if (streq(name, "runtime.systemstack") || streq(name, "runtime.asmcgocall"))
        return flagged(RULE_STACK_SWITCH, RULE_SKIPS_CALLER);
    return rule_of_kind(RULE_OTHER_STACK);
}

static struct unwind_rule rule_for(const struct go_function *function, int32_t depth)
{
    struct unwind_rule rule = rule_at_depth(RULE_OFFSET, depth);

    if (depth && switches_stack(function))
        return rule_of_kind(RULE_STACK_SWITCH);
    if (depth) {
        rule.fp_slot = -16;
        rule.flags = RULE_CALLS_WITH_FRAME;
        /* From Go 1.21 on, the assembler gives it a frame pointer besides the one it sets up. */
        if (streq(function->name, "crosscall2"))
            rule.flags |= RULE_LINKS_TWICE;
    }
    rule.saved = SAVED_LOST;
    return rule;
}

void go_add_rows(const struct go_function *function, struct rows *rows)
{
    struct unwind_rule special = special_rule(function);

    if (special.kind != RULE_OFFSET) {
        rows_add(rows, function->range.start, function->range.end, special);
        return;
    }
    for (struct depth_run run = first_run(function); next_run(&run, function->range.end);)
        rows_add(rows, run.range.start, run.range.end, rule_for(function, (int32_t)run.depth));
}
