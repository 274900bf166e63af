/* Follows the control flow of one function, to learn its frame at each instruction. Any thread. */
#pragma once

#include "unwind/aarch64/instruction.h"

/*
 * Returns a rule for each instruction, to be freed: RULE_INFERRED, RULE_UNSUPPORTED where track of
 * the frame was lost, or RULE_NONE where nothing shows how the code is reached. Unless FIRST is
 * NULL, the code begins a function, or else in the state that FIRST describes. With ARE_STUBS, what
 * the flow does not reach is the target of calls. It needs about 40 bytes for each instruction.
 */
struct unwind_rule *aarch64_follow_flow(const struct aarch64_code *code,
                                        const struct unwind_rule *first, bool are_stubs);
