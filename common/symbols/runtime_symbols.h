/*
 * Symbol files for the synthetic maps of runtime frames. perfctl takes those names from the notes
 * in a segment; stock perf needs a file. The maps of one segment share a made-up build id, whose
 * first bytes are the tag of its notes. One thread at a time.
 */
#pragma once

#include "base/intern.h"
#include "base/map.h"
#include "perfdata/record.h"
#include "segment/segment.h"

/* All zeros is empty. */
struct runtime_symbols {
    struct intern ids;
    struct map by_tag; /* the notes so far */
};

void runtime_symbols_done(struct runtime_symbols *symbols);

/* Takes the maps and notes among context records. */
void runtime_symbols_add(struct runtime_symbols *symbols, struct cursor records);
void runtime_symbols_add_segment(struct runtime_symbols *symbols, const struct segment *segment);

bool runtime_symbols_have(const struct runtime_symbols *symbols, const struct build_id *id);

/*
 * Writes the file of each id that has gained names since the last call, into a symbol store.
 * IS_PARTIAL says that more may follow. To grow the store by more than ROOM is -EDQUOT.
 */
int runtime_symbols_save(struct runtime_symbols *symbols, int store_fd, bool is_partial,
                         uint64_t room, uint64_t *ret_growth);

/* The file of one id, in memory. */
int runtime_symbols_open(const struct runtime_symbols *symbols, const struct build_id *id,
                         int *ret_fd);
