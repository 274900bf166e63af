/*
 * The process table: which program and thread each id meant at each recent time. Workers read
 * their rings late, so an entry outlives its process until they have all passed it.
 *
 * What the table cannot vouch for is "in doubt": everything at the start and after side-band
 * records were lost, until /proc has been read. It then answers "not yet", never
 * with a guess. Changes need the tracker's write lock, lookups its read lock. Changes come in time
 * order.
 */
#pragma once

#include "base/buffer.h"
#include "base/clock.h"
#include "processes/mappings.h"

#define COMM_SIZE 16
#define TIME_NEVER UINT64_MAX

/* Of processes, and of threads, with their recent past. More go unnamed. */
#define PROCESS_TABLE_ENTRIES_MAX (256 * 1024)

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
    uint8_t move_checks; /* see struct move_check */
    atomic_uint user;    /* the uid plus 1, or 0; the observer's, like `runtime` */
    struct mappings *mappings;
    struct followed *_Atomic runtime; /* the observer's; it may set this under the read lock */
    ARRAY(uint32_t) threads;          /* that have not exited */
};

/* One thread under one name. */
struct task {
    struct lifetime life;
    uint32_t pid;
    bool named;
    char comm[COMM_SIZE];
};

/* Called under the write lock. */
struct image_observer {
    /* The image has this mapping. It may be told so again. */
    void (*mapped)(void *context, struct image *image, const struct mapping *mapping);
    void (*freed)(void *context, struct image *image); /* only if it has a `runtime` */
    void *context;
};

struct process_table {
    struct map images, tasks; /* the newest of each id */
    struct mapping_pool pool;
    size_t image_count, task_count;
    struct free_list free_images, free_tasks;
    uint64_t last_serial;
    size_t garbage; /* entries that have ended, and wait for a sweep */

    uint64_t doubt_ns;      /* since when unknown pids are in doubt, or TIME_NEVER */
    uint64_t complete_ns;   /* no record since then is missing */
    ARRAY(uint32_t) unread; /* pids that were born in doubt */
    struct image_observer observer;
};

/* It begins in doubt, with records complete from NOW_NS on. */
void process_table_init(struct process_table *table, uint64_t now_ns);
void process_table_done(struct process_table *table);

/* Tells a new observer of what is there. With NULL, the old one lets go of all images. */
void process_table_observe(struct process_table *table, const struct image_observer *observer);

struct task_ids {
    uint32_t pid, tid;
};

void process_table_fork(struct process_table *table, struct task_ids child, struct task_ids parent,
                        uint64_t time_ns);
void process_table_exec(struct process_table *table, uint32_t pid, const char *comm,
                        uint64_t time_ns);
void process_table_rename(struct process_table *table, struct task_ids ids, const char *comm,
                          uint64_t time_ns);
void process_table_exit(struct process_table *table, struct task_ids ids, uint64_t time_ns);
void process_table_map(struct process_table *table, uint32_t pid, const struct mapping *mapping);

/* Records between the two times may be missing. */
void process_table_lose(struct process_table *table, uint64_t since_ns, uint64_t until_ns);

/* Frees what no sample from HORIZON_NS on can need. */
void process_table_sweep(struct process_table *table, uint64_t horizon_ns);

/* NULL if unknown. Then *RET_IN_DOUBT says whether asking later may help. */
const struct image *process_table_find_image(const struct process_table *table, uint32_t pid,
                                             uint64_t time_ns, bool *ret_in_doubt);

/* NULL if its name is unknown. */
const struct task *process_table_find_task(const struct process_table *table, struct task_ids ids,
                                           uint64_t time_ns);

/* The newest image of PID, unless our knowledge of it has ended. */
struct image *process_table_current_image(const struct process_table *table, uint32_t pid);

/* What /proc showed of a process */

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

struct pid_list {
    ARRAY(uint32_t) pids;
};

/* Whether there is anything to learn from reading PID. */
bool process_table_needs_reading(const struct process_table *table, uint32_t pid);

/* Ends the doubt about a process. Records outrank /proc, so the table must have caught up with the
 * end of the reading. */
void process_table_reconcile(struct process_table *table, const struct process_reading *reading);

/* Adds the pids of the images that are in doubt. */
void process_table_list_doubted(const struct process_table *table, struct pid_list *list);
