/* Folded stacks: "THREAD;outermost;…;innermost SAMPLES", sorted, each stack once. Any thread. */
#pragma once

#include "query/query.h"

#include <stdio.h>

#define FOLDED_DIMENSIONS PROFILE_BY_THREAD_NAME

/* A failed write is left in the stream's error flag. */
void folded_write(const struct profile *profile, FILE *out);
