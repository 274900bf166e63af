/*
 * The unwind tables of the binaries in a recording with stack copies. A binary is used only if it
 * is the build that was mapped. Each is sought and parsed once. Any thread.
 */
#pragma once

#include "input/pool.h"
#include "unwind/table.h"

struct binaries;

/* FOLDERS, which ends with NULL or is NULL, must outlive the result. */
struct binaries *binaries_new(const char *const *folders);
void binaries_free(struct binaries *binaries);
DEFINE_CLEANUP(struct binaries *, binaries_free)

/* NULL if the binary is not at hand. It takes a lock, and may take a second. */
const struct unwind_table *binaries_table(struct binaries *binaries, const struct code *code);
