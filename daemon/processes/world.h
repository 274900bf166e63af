/* What the tracker knows of the machine, and how the kernel's records change it. */
#pragma once

#include "kernel/cgroups.h"
#include "processes/procfs.h"

#include <linux/perf_event.h>

struct names;

/*
 * A process that has made anonymous code, and so may go on to mremap() it over a file's. No record
 * tells of that, so /proc is asked a few times.
 */
struct suspect {
    uint32_t pid;
    uint64_t image, since_ns;
    uint64_t due_ns, delay_ns;
};

/* Reading needs the tracker's read lock, and changing its write lock. */
struct world {
    struct process_table table;
    struct cgroups cgroups;
    struct names *names; /* borrowed */

    /* Work that the records leave for the tracker's thread, because it may have to wait. */
    struct new_mappings new_mappings;
    struct pid_list without_cgroup;
    ARRAY(struct suspect) suspects;
};

void world_done(struct world *world);

/* Applies one side-band record. */
void world_apply(struct world *world, const struct perf_event_header *record, uint64_t time_ns);

/* Enters the moves that a reading of the suspect's anonymous mappings shows. */
void world_apply_moves(struct world *world, const struct suspect *suspect,
                       const struct process_reading *reading);
