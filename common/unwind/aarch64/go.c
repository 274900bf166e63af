/* A Go function has its return address at the stack pointer, and the caller's x29 just below. */
#include "base/text.h"
#include "unwind/aarch64/rule.h"
#include "unwind/makers.h"

/* How long x29 may be the caller's after a frame begins, and before it and its padding end. */
#define PROLOGUE_BYTES (2ULL * INSTRUCTION_BYTES)
#define EPILOGUE_BYTES (5ULL * INSTRUCTION_BYTES)

/* Their frames are not laid out so: a signal handler, the kernel or C code calls them. */
static bool is_irregular(const char *name)
{
    return streq(name, "runtime.asyncPreempt") || streq(name, "runtime.sigpanic") ||
           streq(name, "runtime.clone") || streq(name, "crosscall2") ||
           text_after_prefix(name, "runtime.debugCallV");
}

static struct unwind_rule rule_at(int32_t depth)
{
    struct unwind_rule rule = aarch64_leaf_rule(RULE_OFFSET);

    if (depth) {
        rule.offset = depth;
        rule.fp_slot = -1;
        rule.return_slot = 0;
        rule.flags = RULE_CALLS_WITH_FRAME;
    }
    return rule;
}

static void add_stack_switch(struct elf_range range, struct rows *rows)
{
    struct unwind_rule body = rule_of_kind(RULE_STACK_SWITCH), edge = body;
    uint64_t size = range.end - range.start;

    edge.flags = RULE_ONLY_IN_CALL;
    rows_add(rows, range.start, range.start + MIN(size, PROLOGUE_BYTES), edge);
    rows_add(rows, range.start, range.end - MIN(size, EPILOGUE_BYTES), body);
    rows_add(rows, range.start, range.end, edge);
}

void aarch64_add_go_rows(const struct go_function *function, struct rows *rows)
{
    struct unwind_rule special = is_irregular(function->name)
                                     ? rule_of_kind(RULE_UNSUPPORTED)
                                     : go_special_rule(function, INSTRUCTION_BYTES);

    if (special.kind != RULE_OFFSET) {
        rows_add(rows, function->range.start, function->range.end, special);
        return;
    }
    for (struct depth_run run = go_first_run(function, INSTRUCTION_BYTES); go_next_run(&run);)
        if (run.depth && go_switches_stack(function))
            add_stack_switch(run.range, rows);
        else
            rows_add(rows, run.range.start, run.range.end, rule_at((int32_t)run.depth));
}
