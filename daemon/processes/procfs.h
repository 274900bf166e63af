/* Reads one process from /proc. It may wait for the process's memory lock, so hold none of ours. */
#pragma once

#include "base/buffer.h"
#include "processes/table.h"

struct process_thread {
    uint32_t tid;
    bool exited;
    bool is_waiting; /* uninterruptibly, and so perhaps with the memory lock */
    char comm[COMM_SIZE];
};

/* All zeros is ready for use, and it may be used again and again. */
struct process_reading {
    uint32_t pid, parent_pid;
    uint64_t began_ns;                    /* when the reading did */
    bool is_stuck;                        /* so its mappings could not be read */
    ARRAY(struct process_thread) threads; /* empty if the process is gone */
    ARRAY(struct mapping) mappings;       /* the executable ones, lowest first */
    struct buffer text;
};

void process_reading_done(struct process_reading *reading);

/* The files that it maps are added to SIGHTINGS. With NULL, it reads only anonymous mappings. */
void procfs_read(uint32_t pid, struct new_mappings *new_mappings, struct process_reading *reading);

struct pid_list {
    ARRAY(uint32_t) pids;
};

/* Adds every process. */
void procfs_list(struct pid_list *list);

/* Whether processes may run that we cannot see. */
bool procfs_in_pid_namespace(void);

/* Whether we may read the mappings of other users' processes. */
bool procfs_may_read_others(void);
