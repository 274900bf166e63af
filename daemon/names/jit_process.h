/*
 * Reaches the perf map of one process: /tmp/perf-PID.map in its own root, under the pid that it
 * sees itself. Anyone may write to /tmp, so the file must be a plain one of the process's user.
 * One thread.
 */
#pragma once

#include "names/jit_map.h"
#include "names/jit_verdicts.h"

#include <sys/types.h>

struct jit_process {
    int32_t pid;
    uint64_t image;
    int proc_fd, exit_fd; /* -1 once the program has ended; the second is readable when it does */
    int tmp_fd;           /* also -1 where it could block an unmount; the map is then a copy */
    uint32_t parent_pid;
    bool is_init;   /* of a pid namespace */
    uid_t users[2]; /* real and effective */
    char map_name[32];
    int64_t started_wall_ns;

    struct jit_map *map; /* NULL while there is none */
    ino_t map_inode, refused_inode;
    uint64_t copy_bytes;
    bool has_map_for_perf; /* one that is yet to be written, or is root's */

    uint64_t first_sampled_ns;
    uint64_t followed_ns, polled_ns, sampled_ns, ended_ns;
    uint64_t rested_ns; /* an expensive map is not read again before this */
};

/* NULL unless the process that had PID at TIME_NS still runs, and has a /tmp. */
struct jit_process *jit_process_new(int32_t pid, uint64_t image, uint64_t time_ns);
void jit_process_free(struct jit_process *process);

/* Looks for the map, reads what is new in it, and notices the end of the process. */
void jit_process_poll(struct jit_process *process, struct names_stats *stats);

struct jit_verdict jit_process_verdict(const struct jit_process *process);

/* Lets go of the process's file systems. The map stays as it is. */
void jit_process_end(struct jit_process *process);
