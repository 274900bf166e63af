/* A set of a file's pages: those for which unwind rules are wanted. All zeros is empty. */
#pragma once

#include "base/macros.h"

/* It is ours, whatever the machine's. */
#define UNWIND_PAGE_BYTES (4 * KiB)
#define UNWIND_PAGES_MAX 1024

struct unwind_pages {
    uint32_t count;
    uint32_t numbers[UNWIND_PAGES_MAX]; /* ascending */
};

/* Adds the page that holds the offset. False if it is there already, or the set is full. */
bool unwind_pages_add(struct unwind_pages *pages, uint64_t file_offset);
void unwind_pages_add_all(struct unwind_pages *pages, const struct unwind_pages *more);

/* Whether any of the file offsets from START up to END is in the set. */
bool unwind_pages_meet(const struct unwind_pages *pages, uint64_t start, uint64_t end);
