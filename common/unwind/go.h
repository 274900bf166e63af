/*
 * Rules for Go code. Its frame pointers alone would lose the caller of every function that has no
 * frame, so the stack depths in the function table are used instead. Any thread.
 */
#pragma once

#include "elf/go.h"
#include "unwind/rule.h"

/* A stretch of a function in which the stack has one depth. */
struct depth_run {
    struct elf_range range;
    int64_t depth;
    struct cursor values;
    uint64_t limit;
    unsigned unit;
    bool started;
};

/* The place before the first run. UNIT is the size of the shortest instruction. */
struct depth_run go_first_run(const struct go_function *function, unsigned unit);
bool go_next_run(struct depth_run *run);

/* Signal handlers return to the first byte of this one, so its rule must begin a byte earlier. */
bool go_is_signal_return(const struct go_function *function);

bool go_switches_stack(const struct go_function *function);

/* The rule that holds throughout the function, or one of RULE_OFFSET if its depths decide. */
struct unwind_rule go_special_rule(const struct go_function *function, unsigned unit);
