/*
 * Turns mapped files into build ids, unwind tables and saved symbols, when samples first need them.
 * Samples wait for ids and tables, but not for symbols. Any thread may call.
 */
#pragma once

#include "binaries/binary_cache.h"
#include "binaries/mapped_file.h"
#include "binaries/open_files.h"
#include "unwind/unwind.h"

struct disk_manager;
struct binaries;

/* READERS is the lock under which tables are used. It and the disk manager are borrowed. */
int binaries_new(struct disk_manager *disk_manager, pthread_rwlock_t *readers,
                 struct binaries **ret);

/* After the last mapped_file is gone. */
void binaries_free(struct binaries *binaries);

struct binary_cache *binaries_cache(struct binaries *binaries);
struct open_files *binaries_holds(struct binaries *binaries);

/* Whether the last attempt to start the loader's child failed. */
bool binaries_loader_fails(const struct binaries *binaries);

/* Finds out which binary the file is, and takes hold of it if it has yet to be read. */
void binaries_settle(struct binaries *binaries, const struct new_mapping *new_mapping);

struct binary_query {
    struct mapped_file *file;
    struct file_site site;
    uint64_t started_ns; /* the process has run its program since then, at the latest */
    uint64_t time_ns;
    bool needs_table;
    struct rules_request rules; /* if so */
};

/*
 * For a worker that holds `readers`. UNWIND_CODE_TABLE means that all it asked for is there, though
 * the table may not cover other addresses. What is missing is ordered, without waiting; when
 * nothing is, this takes no lock.
 */
enum unwind_code binaries_consult(struct binaries *binaries, const struct binary_query *query,
                                  const struct unwind_table **ret);

/* Whether binaries_note_frames() has any use for the frames in this file. */
bool mapped_file_needs_frames(const struct mapped_file *file);

/* Has the functions at these file offsets saved. For a worker, as it stores a sample. */
void binaries_note_frames(struct binaries *binaries, const struct binary_query *query,
                          const uint64_t *offsets, size_t count);

/* Waits, up to the deadline, if the file is about to be identified. */
void binaries_await_identity(struct binaries *binaries, const struct mapped_file *file,
                             uint64_t deadline_ns);

/* Waits until the symbols of all that has been sampled are saved; false at the deadline. */
bool binaries_await_symbols(struct binaries *binaries, uint64_t deadline_ns);

/* The same for a session's end, after which nothing is saved: it waits while there is progress. */
void binaries_finish_symbols(struct binaries *binaries);

/* Whether the file holds generated code, and is no binary. */
bool mapped_file_is_anonymous(const struct mapped_file *file);

/* NULL while the file is unidentified. */
struct build *mapped_file_build(const struct mapped_file *file);
