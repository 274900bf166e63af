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

/* The kind of rule that holds throughout the function, or RULE_OFFSET if its depths decide. */
static enum rule_kind special_kind(const struct go_function *function)
{
    /* These two leave the goroutine for good, and start afresh on the scheduler's stack. */
    if (function->is_top_frame || streq(function->name, "runtime.mcall") ||
        streq(function->name, "runtime.morestack"))
        return RULE_ROOT;
    if (go_is_signal_return(function))
        return RULE_SIGNAL;
    if (!function->switches_stack || has_frame(function))
        return RULE_OFFSET;
    return streq(function->name, "runtime.systemstack") ? RULE_STACK_SWITCH : RULE_NONE;
}

static struct unwind_rule rule_for(const struct go_function *function, int32_t depth)
{
    struct unwind_rule rule = rule_at_depth(RULE_OFFSET, depth);

    if (depth && function->switches_stack)
        return rule_of_kind(RULE_STACK_SWITCH);
    if (depth) {
        rule.fp_slot = -16;
        rule.flags = RULE_CALLS_WITH_FRAME;
    }
    rule.bx_slot = SLOT_LOST;
    return rule;
}

void go_add_rows(const struct go_function *function, struct rows *rows)
{
    enum rule_kind kind = special_kind(function);

    if (kind != RULE_OFFSET) {
        rows_add(rows, function->range.start, function->range.end, rule_of_kind(kind));
        return;
    }
    for (struct depth_run run = first_run(function); next_run(&run, function->range.end);)
        rows_add(rows, run.range.start, run.range.end, rule_for(function, (int32_t)run.depth));
}
