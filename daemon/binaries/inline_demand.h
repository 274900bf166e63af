/*
 * When to read a binary's DWARF for its inlined functions. That takes far longer than its symbols
 * do, so it waits until enough samples have reached code whose inlined functions are not saved, and
 * for more of them each time. It takes no lock: workers add, and one thread saves.
 */
#pragma once

#include "symbols/save_inlines.h"

#include <stdatomic.h>

enum inline_source {
    INLINE_SOURCE_UNKNOWN,
    INLINE_SOURCE_FOUND,
    INLINE_SOURCE_NONE, /* or none that can be used */
};

/* All zeros wants nothing. */
struct inline_demand {
    struct inline_word {
        _Atomic uint64_t wanted, saved; /* a bit for each region */
    } * words;
    uint32_t word_count;
    _Atomic enum inline_source source;
    atomic_bool is_ordered, is_whole, has_file;
    atomic_uint samples, readings; /* of code that is not saved, since the last reading */
    atomic_uint failures;
    _Atomic uint64_t due_ns;
};

struct binary;

/* That of an identified binary, or one that is yet to be read. The vdso's wants nothing. */
struct inline_demand *binary_inlines(const struct binary *binary);

void inline_demand_init(struct inline_demand *demand, uint64_t file_bytes);
void inline_demand_done(struct inline_demand *demand);

/* Whether samples may still ask for something. */
static inline bool inline_demand_is_open(const struct inline_demand *demand)
{
    return demand->words && demand->source != INLINE_SOURCE_NONE && !demand->is_whole;
}

/* The file offsets of one sample's frames. False if all of them are saved. */
bool inline_demand_add(struct inline_demand *demand, const uint64_t *offsets, size_t count);

bool inline_demand_is_due(const struct inline_demand *demand, uint64_t now_ns);

/* Before saving, and after that has succeeded. */
void inline_demand_take(struct inline_demand *demand, struct inline_regions *ret);
void inline_demand_settle(struct inline_demand *demand, const struct inline_regions *taken,
                          const struct inlines_saved *saved);

/* What was saved is gone. */
void inline_demand_reopen(struct inline_demand *demand);
