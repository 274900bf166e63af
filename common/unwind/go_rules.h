/*
 * Rules for Go code. Its frame pointers alone would lose the caller of every function that has no
 * frame, so the stack depths in the function table are used instead. Any thread.
 */
#pragma once

#include "elf/go.h"
#include "unwind/rows.h"

void go_add_rows(const struct go_function *function, struct rows *rows);

/* Signal handlers return to the first byte of this one, so its rule must begin a byte earlier. */
bool go_is_signal_return(const struct go_function *function);
