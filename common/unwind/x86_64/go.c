#include "base/text.h"
#include "unwind/makers.h"

static struct unwind_rule rule_for(const struct go_function *function, int32_t depth)
{
    struct unwind_rule rule = rule_at_depth(RULE_OFFSET, depth);

    if (depth && go_switches_stack(function))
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

void x86_64_add_go_rows(const struct go_function *function, struct rows *rows)
{
    struct unwind_rule special = go_special_rule(function, 1);

    if (special.kind != RULE_OFFSET) {
        rows_add(rows, function->range.start, function->range.end, special);
        return;
    }
    for (struct depth_run run = go_first_run(function, 1); go_next_run(&run);)
        rows_add(rows, run.range.start, run.range.end, rule_for(function, (int32_t)run.depth));
}
