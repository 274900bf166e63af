/*
 * Names JIT code in a recording of perf's, as perf does: from the runtime's /tmp/perf-PID.map. For
 * the thread that builds the history; the pool owns the names.
 */
#pragma once

#include "input/address_map.h"

#define JIT_MAP_MAX_BYTES (256 * MiB)

/* Adds nothing unless the file is root's or ours, and already existed at RECORDED_NS. */
void jit_map_load(struct pool *pool, int32_t pid, int64_t recorded_ns, struct address_map *symbols);
