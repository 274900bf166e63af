/*
 * The unwind rules of one binary, by file offset. A table never changes, so any number of threads
 * may use it without locks.
 */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "base/macros.h"
#include "base/map.h"
#include "unwind/arch.h"
#include "unwind/rule.h"

/* A set of a file's pages: those for which unwind rules are wanted. All zeros is empty. */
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

/* About 14 million rows, thirty times those of GCC's cc1plus. */
#define UNWIND_TABLE_MAX_BYTES (32 * MiB)

struct unwind_table;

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

enum unwind_arch unwind_table_arch(const struct unwind_table *table);

/* The memory that it holds. */
size_t unwind_table_size(const struct unwind_table *table);

/* Never NULL: where nothing is known, the rule says so. */
const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint64_t file_offset);

/*
 * The bytes of a table. They pass from the loader to the daemon and are never stored.
 *
 *     header | rules | the file offset at which each block starts (u32) | blocks | zeros
 *
 * A block is a run of rows, padded with zeros, and a row is two LEB128 numbers: the index of a
 * rule, and how many bytes of code it covers. The commonest rules come first, so most rows take two
 * bytes. A look-up searches a few of the starts, then scans one block.
 */
#define TABLE_BLOCK_BYTES 32
#define TABLE_NUMBER_MAX_BYTES 5
/* So that a row which overruns the last block stays inside the table. */
#define TABLE_TAIL_BYTES 16
#define TABLE_RULES_MAX 16384

struct table_header {
    uint16_t rule_count, arch;
    uint32_t block_count;
};

/* Gathers rules in address order and encodes them as a table. All zeros is empty. One thread. */
struct unwind_row {
    uint32_t end; /* a file offset; the row starts where the one before it ends */
    uint32_t rule;
};

struct rows {
    enum unwind_arch arch;
    uint64_t bias; /* link-time address - file offset, of the code being described */
    uint64_t code_start, code_end; /* its link-time addresses; no bounds if both are 0 */
    uint8_t flags;                 /* for every rule that is added */
    ARRAY(struct unwind_row) list;
    ARRAY(struct rule_entry *) rules;
    struct map rules_by_hash;
    bool too_many;
};

void rows_done(struct rows *rows);

/*
 * Gives RULE to the link-time addresses from START up to END. Those that lie before the end of an
 * earlier call, outside the code, or 4 GiB or more into the file, are left out.
 */
void rows_add(struct rows *rows, uint64_t start, uint64_t end, struct unwind_rule rule);

/* Replaces OUT. ROWS is of no further use. */
int rows_encode(struct rows *rows, struct buffer *out);

/*
 * The rules that one thread has looked up lately. Between two of its wake-ups other programs push
 * the tables out of the CPU's caches, and a look-up then waits for memory four times over. This is
 * small enough to be fetched back in one go. It may outlive its tables. All zeros is empty.
 */
#define RULE_CACHE_BITS 11

struct rule_cache {
    struct rule_cache_entry {
        uint64_t table_serial;
        uint32_t file_offset;
        struct unwind_rule rule;
    } entries[1 << RULE_CACHE_BITS];
};

/* What unwind_table_find() gives, valid until the next call. */
const struct unwind_rule *rule_cache_find(struct rule_cache *cache,
                                          const struct unwind_table *table, uint64_t file_offset);

/* Worth calling before some hundreds of look-ups. */
void rule_cache_prefetch(const struct rule_cache *cache);
