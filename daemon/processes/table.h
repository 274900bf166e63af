/*
 * The process table: which program and thread each id meant at each recent time. Workers read
 * their rings late, so an entry outlives its process until they have all passed it.
 *
 * What the table cannot vouch for is "in doubt": everything at the start and after side-band
 * records were lost, until /proc has been read (see reconcile.h). It then answers "not yet", never
 * with a guess. Changes need the tracker's write lock, lookups its read lock. Changes come in time
 * order.
 */
#pragma once

#include "base/clock.h"
#include "processes/mappings.h"

#define COMM_SIZE 16
#define TIME_NEVER UINT64_MAX

/* Of processes, and of threads, with their recent past. More go unnamed. */
#define TABLE_ENTRIES_MAX (256 * 1024)

/* One stretch in the history of a pid or tid. */
struct lifetime {
    uint64_t serial; /* unique, and growing */
    uint64_t since_ns;
    uint64_t until_ns;  /* where our knowledge ends */
    uint64_t exited_ns; /* a task is still sampled for a while after that */
    struct lifetime *earlier;
};

/* One program run by one process: from a fork or exec to the next exec. */
struct image {
    struct lifetime life;
    uint32_t pid, parent_pid;
    uint64_t doubt_ns;      /* from then on it is in doubt */
    uint64_t exec_until_ns; /* before then, the user registers are still the last program's */
    uint64_t cgroup;        /* where samples do not tell it */
    bool has_jit;
    uint8_t suspicions; /* see struct suspect */
    struct mappings *mappings;
    ARRAY(uint32_t) threads; /* that have not exited */
};

/* One thread under one name. */
struct task {
    struct lifetime life;
    uint32_t pid;
    bool named;
    char comm[COMM_SIZE];
};

struct process_table {
    struct map images, tasks; /* the newest of each id */
    struct mapping_pool pool;
    size_t image_count, task_count;
    uint64_t last_serial;
    size_t garbage; /* entries that have ended, and wait for a sweep */

    uint64_t doubt_ns;      /* since when unknown pids are in doubt, or TIME_NEVER */
    uint64_t complete_ns;   /* no record since then is missing */
    ARRAY(uint32_t) unread; /* pids that were born in doubt */
};

/* It begins in doubt, with records complete from NOW_NS on. */
void table_init(struct process_table *table, uint64_t now_ns);
void table_done(struct process_table *table);

struct task_ids {
    uint32_t pid, tid;
};

void table_fork(struct process_table *table, struct task_ids child, struct task_ids parent,
                uint64_t time_ns);
void table_exec(struct process_table *table, uint32_t pid, const char *comm, uint64_t time_ns);
void table_rename(struct process_table *table, struct task_ids ids, const char *comm,
                  uint64_t time_ns);
void table_exit(struct process_table *table, struct task_ids ids, uint64_t time_ns);
void table_map(struct process_table *table, uint32_t pid, const struct mapping *mapping);

/* Records between the two times may be missing. */
void table_lose(struct process_table *table, uint64_t since_ns, uint64_t until_ns);

/* Frees what no sample from HORIZON_NS on can need. */
void table_sweep(struct process_table *table, uint64_t horizon_ns);

/* NULL if unknown. Then *RET_IN_DOUBT says whether asking later may help. */
const struct image *table_find_image(const struct process_table *table, uint32_t pid,
                                     uint64_t time_ns, bool *ret_in_doubt);

/* NULL if its name is unknown. */
const struct task *table_find_task(const struct process_table *table, struct task_ids ids,
                                   uint64_t time_ns);

/* The newest image of PID, unless our knowledge of it has ended. */
struct image *table_current_image(const struct process_table *table, uint32_t pid);

/* For reconcile.c. These return NULL when the table is full. */
struct image *table_begin_image(struct process_table *table, uint32_t pid, uint64_t since_ns);
struct task *table_begin_task(struct process_table *table, struct task_ids ids, const char *comm,
                              uint64_t since_ns);
