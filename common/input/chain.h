/*
 * The frames of one sample, however it has them: as a call chain, a deferred one, a copy of the
 * stack or the CPU's branch stack. One thread for each reader.
 */
#pragma once

#include "input/source.h"

/* More than a record can hold, with room for an unwound stack. */
#define CHAIN_FRAMES_MAX (8192 + USER_FRAMES_MAX)

/* Innermost first: the kernel's frames, then the user's. There is at least one. */
struct chain {
    uint64_t addresses[CHAIN_FRAMES_MAX];
    size_t count, kernel_count;
    bool truncated;
    bool unwound; /* from a copy of the stack */
};

/*
 * The unwind tables of the binaries in a recording with stack copies. A binary is used only if it
 * is the build that was mapped. Each is sought and parsed once. Any thread.
 */
struct unwind_tables;

/* FOLDERS, which ends with NULL or is NULL, must outlive the result. */
struct unwind_tables *unwind_tables_new(const char *const *folders);
void unwind_tables_free(struct unwind_tables *tables);
DEFINE_CLEANUP(struct unwind_tables *, unwind_tables_free)

/* Set `unwind_tables`, and leave the rest zero. */
struct chain_reader {
    struct unwind_tables *unwind_tables;
    struct map tables; /* those seen so far, without the lock */
    ARRAY(uint64_t) aligned;
    size_t host_chain_max; /* kernel.perf_event_max_stack, once it has been read */
    struct chain chain;
};

void chain_reader_done(struct chain_reader *reader);

/* TIME is the history's. The result lasts until the reader's next use. */
const struct chain *chain_read(struct chain_reader *reader, const struct source *source,
                               const struct parsed_sample *sample, const struct image *image,
                               uint64_t time);

/* What can be told without reading the chain. */
bool chain_is_marked_truncated(const struct parsed_sample *sample);

bool event_copies_stacks(const struct event *event);
