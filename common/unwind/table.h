/*
 * The unwind rules of one binary, by file offset. A table never changes, so any number of threads
 * may use it without locks.
 */
#pragma once

#include "unwind/pages.h"

/* About 14 million rows, thirty times those of GCC's cc1plus. */
#define UNWIND_TABLE_MAX_BYTES (32 * MiB)

struct unwind_table;
struct unwind_rule;

/*
 * Checks the bytes that unwind_table_build made, perhaps in a process that is not trusted. Takes
 * over BYTES, which come from malloc, also on failure.
 */
int unwind_table_adopt(void *bytes, size_t size, struct unwind_table **ret);

/* Before a table that was built for PAGES is shared: it then says nothing of other code. */
void unwind_table_set_pages(struct unwind_table *table, const struct unwind_pages *pages);

/* NULL if the table is for the whole file. */
const struct unwind_pages *unwind_table_pages(const struct unwind_table *table);

bool unwind_table_covers(const struct unwind_table *table, uint64_t file_offset);

void unwind_table_free(struct unwind_table *table);
DEFINE_CLEANUP(struct unwind_table *, unwind_table_free)

/* The memory that it holds. */
size_t unwind_table_size(const struct unwind_table *table);

/* No two tables ever have the same, and none has 0. */
uint64_t unwind_table_serial(const struct unwind_table *table);

/* Never NULL: where nothing is known, the rule says so. */
const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint64_t file_offset);
