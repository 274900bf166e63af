/*
 * Keeps the process table up to date. Its thread, "tracker", wakes on the first side-band record,
 * at most every 10 ms, and does all that may have to wait: reaching files and reading /proc.
 * Workers never wait for that thread: they bring the table up to date themselves. Any thread may
 * call.
 */
#pragma once

#include "binaries/binaries.h"
#include "kernel/cgroups.h"
#include "processes/procfs.h"

struct names;
struct tracker;

/*
 * A process that has made anonymous code, and so may go on to mremap() it over a file's. No record
 * tells of that, so /proc is asked a few times.
 */
struct move_check {
    uint32_t pid;
    uint64_t image, since_ns;
    uint64_t due_ns, delay_ns;
};

/* What the tracker knows of the host. Reading needs its read lock, and changing its write lock. */
struct host_state {
    struct process_table table;
    struct cgroups cgroups;
    struct names *names; /* borrowed */

    /* Work that the records leave for the tracker's thread, because it may have to wait. */
    struct new_mappings new_mappings;
    struct pid_list without_cgroup;
    ARRAY(struct move_check) move_checks;
};

/* A thread that uses the table, or wants to hear when the host changes. */
struct tracker_reader {
    int doorbell;               /* rung when it should catch up, or look at CPUs and the clock */
    _Atomic uint64_t passed_ns; /* it will not ask about earlier times */
};

/* Both are borrowed. */
int tracker_start(struct disk_manager *disk_manager, struct names *names, struct tracker **ret);

/* After every reader has left, and every mapped_file from the table has been released. */
void tracker_free(struct tracker *tracker);

void tracker_join(struct tracker *tracker, struct tracker_reader *reader);
void tracker_leave(struct tracker *tracker, struct tracker_reader *reader);

/* See process_table_observe(). Hold no lock. */
void tracker_observe(struct tracker *tracker, const struct image_observer *observer);

/* Applies all records from before TIME_NS, which is not in the future. Hold no lock. */
void tracker_catch_up(struct tracker *tracker, uint64_t time_ns);

/* The read lock: once for a batch of samples, and never across a wait. */
const struct host_state *tracker_lock(struct tracker *tracker);
void tracker_unlock(struct tracker *tracker);

struct binaries *tracker_binaries(struct tracker *tracker);

/* Grows whenever CPUs have come or gone. */
uint64_t tracker_cpu_changes(const struct tracker *tracker);

/* For a reader that found a CPU's event dead. */
void tracker_check_cpus(struct tracker *tracker);

struct tracker_status {
    uint64_t processes, mappings, ring_bytes, lost, scans;
    uint64_t due_ns; /* since when its thread has had work that it has not finished */
};

struct tracker_status tracker_status(struct tracker *tracker);
