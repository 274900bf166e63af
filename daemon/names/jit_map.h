/*
 * One perf map, read as it grows: lines of "START SIZE NAME", in hexadecimal. Only an index is held
 * in memory; a name is read again when a sample needs it. One thread.
 */
#pragma once

#include "base/array.h"
#include "names/name_request.h"

#define JIT_MAP_MAX_BYTES (256 * MiB)
#define JIT_MAP_LINES_MAX (128U << 10) /* 4 MiB of index */

struct jit_line {
    uint64_t start;
    uint32_t size, offset;
    uint64_t unseen_ns, seen_ns; /* it was written between these; 0 for the first reading */
};

struct jit_map {
    int fd;
    ARRAY(struct jit_line) lines;
    size_t sorted_count; /* so many are in order of address */
    uint32_t largest_size;

    bool was_read, is_too_large;
    uint64_t read_bytes, ends_hash; /* the hash shows whether what was read has been rewritten */
    uint64_t looked_ns, file_size;
    struct timespec modified;
};

/* Takes over FD. */
struct jit_map *jit_map_new(int fd);
void jit_map_free(struct jit_map *map);
DEFINE_CLEANUP(struct jit_map *, jit_map_free)

/* Reads the whole lines that are new, and counts them in STATS. */
void jit_map_read(struct jit_map *map, uint64_t now_ns, struct names_stats *stats);

/* Forgets lines until at most KEEP are left: first those since replaced, then the oldest. */
void jit_map_trim(struct jit_map *map, size_t keep, struct names_stats *stats);

/*
 * The newest line that covered ADDRESS at TIME_NS, or else the first that did later, or NULL. Valid
 * until the map is read or trimmed.
 */
const struct jit_line *jit_map_find(struct jit_map *map, uint64_t address, uint64_t time_ns);

struct jit_version {
    struct jit_line line;
    bool is_doubtful; /* between its two times, other code may have had the address */
};

struct jit_versions {
    ARRAY(struct jit_version) list;
};

/* Sets VERSIONS to the line that jit_map_find() gives for FIRST_NS, and those that follow by
 * LAST_NS.
 */
void jit_map_trace(struct jit_map *map, uint64_t address, uint64_t first_ns, uint64_t last_ns,
                   struct jit_versions *versions);

/* The caller frees the result. NULL if the line is no longer in the file. */
char *jit_map_name(const struct jit_map *map, const struct jit_line *line);
