/*
 * Names that no mapped file holds: those of the kernel, its modules, BPF programs, JIT code and
 * pods. One thread, "names", does all the reading, and sleeps unless JIT code is being sampled.
 * Each session's writer says what a round's samples refer to, and gets the records that name it.
 */
#pragma once

#include "names/bpf.h"
#include "names/name_request.h"

struct jit_statuses;
struct disk_manager;
struct kernel_places;
struct names;
struct names_writer;

/* The disk manager must outlive the result. */
int names_new(struct disk_manager *disk_manager, struct names **ret);

/* After every names_writer_free(). */
void names_free(struct names *names);
DEFINE_CLEANUP(struct names *, names_free)

/* For the kernel's MMAP2: its build id or, if it has none, the boot id as a content key. */
struct build_id names_kernel_id(const struct names *names);

struct kernel_places *names_kernel_places(struct names *names);

/*
 * Says that a process runs anonymous code, so that its perf map is within reach even after it has
 * ended. IMAGE tells apart the programs that had one pid, and grows. Any thread; it takes a lock
 * that is never held for long.
 */
void names_follow_jit(struct names *names, int32_t pid, uint64_t image);

/* What comes of names_follow_jit(). */
struct jit_statuses *names_jit_statuses(struct names *names);

/* Any thread. */
struct names_stats names_stats(struct names *names);

/* One for each session, used by its writer thread alone. */
struct names_writer *names_writer_new(struct names *names);
void names_writer_free(struct names_writer *writer);
DEFINE_CLEANUP(struct names_writer *, names_writer_free)

/* Forgets what was written, and has the kernel's symbols saved if the store lacks them. */
void names_writer_begin_segment(struct names_writer *writer);

/*
 * Appends the module MMAP2s, KSYMBOLs and notes that the segment lacks to RECORDS, which go after
 * the round's other context. It waits for the names thread up to the round's deadline, and not at
 * all when there is nothing to name. What is late comes with a later round, so call it for each.
 */
void names_writer_round(struct names_writer *writer, const struct names_round *round,
                        struct buffer *records);

/* Whether answers are still to come, and worth waiting for. */
bool names_writer_expects_answers(const struct names_writer *writer);
