/*
 * The executable mappings of a process, now and in the recent past. Those that hold at any one
 * time never overlap. A forked child shares its parent's set until either changes it. The process
 * table's lock covers all of this.
 *
 * Real addresses would tell readers how a process's layout was randomised. So each mapping also has
 * a place at which it is stored, which owes nothing to its address and overlaps no other in the
 * set.
 */
#pragma once

#include "binaries/mapped_file.h"
#include "processes/free_list.h"

/* Code beyond these bounds goes unnamed, and stacks are cut there. */
#define MAPPINGS_PER_PROCESS_MAX 16384
#define MAPPINGS_REPLACED_MAX 4096
#define MAPPINGS_TOTAL_MAX (512 * 1024)

struct mapping {
    uint64_t start, end, offset;
    uint64_t bias; /* an address plus this is its stored place; mappings_add() sets it */
    uint64_t since_ns, until_ns;
    uint64_t mapped_ns;       /* earlier than since_ns for what remains of a split one */
    uint64_t serial;          /* unique; a mapping that is split gets new ones */
    struct mapped_file *file; /* NULL for anonymous memory */
    bool is_writable;         /* as it was reported; a set does not keep this */
};

/* The accounts of all sets. */
struct mapping_pool {
    size_t count;
    uint64_t last_serial;
    uint64_t refusals; /* what could not be entered, here or in the table */
    struct free_list sets;
};

/* As many as a small program has. */
#define MAPPINGS_INLINE 4

struct mappings {
    struct mapping_pool *pool;
    size_t references;
    ARRAY(struct mapping) live; /* highest first, because that is how the kernel hands them out */
    ARRAY(struct mapping) replaced;
    struct mapping first[MAPPINGS_INLINE]; /* the items of `live`, until there are more */
};

/* Once all its sets are gone. */
void mapping_pool_done(struct mapping_pool *pool);

struct mappings *mappings_new(struct mapping_pool *pool);
struct mappings *mappings_ref(struct mappings *set);
void mappings_unref(struct mappings *set);

/* Replaces what it overlaps, from its since_ns on. Takes its own reference to the file. */
void mappings_add(struct mappings **set, const struct mapping *mapping);

const struct mapping *mappings_find(const struct mappings *set, uint64_t address, uint64_t time_ns);
bool mappings_overlap(const struct mappings *set, uint64_t start, uint64_t end);

/* Forgets what was replaced before the horizon. */
void mappings_prune(struct mappings *set, uint64_t horizon_ns);
