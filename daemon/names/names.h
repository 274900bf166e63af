/*
 * Names that no mapped file holds: those of the kernel, its modules, BPF programs, JIT code and
 * pods. One thread, "names", does all the reading, and sleeps unless JIT code is being sampled.
 * Each session's writer says what a round's samples touched, and gets the records that name it.
 */
#pragma once

#include "base/buffer.h"
#include "base/build_id.h"
#include "base/clock.h"

/* The longest that a writer waits for the answer to one name request, as on a hung file system. */
#define NAMES_WAIT_NS (2 * NS_PER_SEC)

struct jit_verdicts;
struct disk_manager;
struct kernel_places;
struct names;
struct names_writer;

/*
 * Notes the BPF programs that are loaded, for names_new(). That takes CAP_SYS_ADMIN, so call it
 * before giving that up, and before starting any thread.
 */
void names_list_bpf_programs(void);

/* KEEPER must outlive the result. */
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
struct jit_verdicts *names_jit_verdicts(struct names *names);

struct names_stats {
    uint64_t jit_lines;         /* read from perf maps */
    uint64_t jit_lines_broken;  /* skipped as malformed */
    uint64_t jit_lines_dropped; /* forgotten to stay within the memory bound */
    uint64_t jit_maps_refused;  /* not a plain file of the process's user, or too large */
};

/* Any thread. */
struct names_stats names_stats(struct names *names);

struct jit_address {
    int32_t pid;
    uint64_t image;
    uint64_t address;
    uint64_t bias;    /* the address plus this is what the sample holds */
    uint64_t time_ns; /* of a sample; for one address, the round's first and last are enough */
};

/* Outside the core text. */
struct kernel_address {
    uint64_t real, stored;
};

struct named_cgroup {
    uint64_t id;
    const char *path;
};

/* What the samples of one round touched, in any order. All is borrowed for the call. */
struct names_round {
    uint64_t start_ns, end_ns; /* records are stamped within these */
    uint64_t deadline_ns;      /* for waiting */
    const struct kernel_address *kernel_addresses;
    size_t kernel_address_count;
    const struct jit_address *jit_addresses;
    size_t jit_address_count;
    const struct named_cgroup *cgroups;
    size_t cgroup_count;
};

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
