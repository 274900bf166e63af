#include "unwind/go.h"

#include "base/text.h"

#define DEPTH_MAX (1 << 30)

/* A run is a change of depth, zigzag encoded, and a length. No change ends the list. */
bool go_next_run(struct depth_run *run)
{
    uint32_t change = (uint32_t)cursor_uleb128(&run->values);

    if (!change && run->started)
        return false;
    run->started = true;
    run->depth += change & 1 ? -(int64_t)(change >> 1) - 1 : (int64_t)(change >> 1);

    uint64_t length = cursor_uleb128(&run->values);
    if (run->values.overrun || !length || length > (run->limit - run->range.end) / run->unit)
        return false;
    run->range = (struct elf_range){run->range.end, run->range.end + length * run->unit};
    return run->depth >= 0 && run->depth < DEPTH_MAX;
}

struct depth_run go_first_run(const struct go_function *function, unsigned unit)
{
    return (struct depth_run){
        .values = function->stack_depths,
        .range.end = function->range.start,
        .depth = -1,
        .limit = function->range.end,
        .unit = unit,
    };
}

static bool has_frame(const struct go_function *function, unsigned unit)
{
    for (struct depth_run run = go_first_run(function, unit); go_next_run(&run);)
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

bool go_switches_stack(const struct go_function *function)
{
    /* Go's own unwinder passes over the C frames here, so the table does not own up to it. */
    return function->switches_stack || streq(function->name, "runtime.cgocallback");
}

struct unwind_rule go_special_rule(const struct go_function *function, unsigned unit)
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
    if (!function->switches_stack || has_frame(function, unit))
        return rule_of_kind(RULE_OFFSET);
    /* Before Go 1.21 these have no frame, and the frame pointer is their caller's. */
    if (streq(name, "runtime.systemstack") || streq(name, "runtime.asmcgocall"))
        return flagged(RULE_STACK_SWITCH, RULE_SKIPS_CALLER);
    return rule_of_kind(RULE_OTHER_STACK);
}
