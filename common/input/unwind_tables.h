/*
 * The unwind tables of the binaries in a recording with stack copies. A binary is used only if it
 * is the build that was mapped. Each is sought and parsed once. Any thread.
 */
#pragma once

#include "input/pool.h"
#include "unwind/table.h"

struct unwind_tables;

/* FOLDERS, which ends with NULL or is NULL, must outlive the result. */
struct unwind_tables *unwind_tables_new(const char *const *folders);
void unwind_tables_free(struct unwind_tables *tables);
DEFINE_CLEANUP(struct unwind_tables *, unwind_tables_free)

/* NULL if the binary is not at hand. It takes a lock, and may take a second. */
const struct unwind_table *unwind_tables_find(struct unwind_tables *tables,
                                              const struct code *code);
