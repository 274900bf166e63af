/*
 * Folded stacks: "THREAD;outermost;…;innermost COUNT", sorted, each stack once. The count is
 * samples or, with waits, microseconds. In a profile by waker or by wait, that comes before THREAD.
 * Any thread.
 */
#pragma once

#include "query/query.h"

#include <stdio.h>

#define FOLDED_DIMENSIONS PROFILE_BY_THREAD_NAME

/* A failed write is left in the stream's error flag. */
void folded_write(const struct profile *profile, FILE *out);
