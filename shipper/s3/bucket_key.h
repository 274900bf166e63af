/*
 * Where a file goes in the bucket, below the prefix. Any thread.
 *
 *     segments/day=2026-03-01/host=web1/SESSION/STEM-HASH.perf.data
 *     tables/day=2026-03-01/host=web1/SESSION-STEM-HASH.jsonl.gz
 *     incidents/day=2026-03-01/host=web1/STEM-HASH.perf.data
 *
 * HASH begins the SHA-256 of the perf.data file, so two hosts of one name never overwrite each
 * other. Tables have a tree of their own, because SQL engines read every file in a folder.
 */
#pragma once

#include "base/macros.h"

enum bucket_tree {
    TREE_SEGMENTS,
    TREE_TABLES,
    TREE_INCIDENTS,
};

struct bucket_file {
    const char *name; /* "SESSION/STEM", or an incident's "STEM" */
    const char *host; /* any bytes, or NULL */
    int64_t start_wall_ns;
    const char *sha256_hex;
};

/* The caller frees the result. */
char *bucket_key(enum bucket_tree tree, const struct bucket_file *file);
