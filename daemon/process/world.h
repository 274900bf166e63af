/* What the tracker knows of the machine, and how the kernel's records change it. */
#pragma once

#include "process/cgroups.h"
#include "process/procfs.h"

#include <linux/perf_event.h>

struct names;

/* Reading needs the tracker's read lock, and changing its write lock. */
struct world {
    struct process_table table;
    struct cgroups cgroups;
    struct names *names; /* borrowed */

    /* Work that the records leave for the tracker's thread, because it may have to wait. */
    struct sightings sightings;
    struct pid_list without_cgroup;
};

void world_done(struct world *world);

/* Applies one side-band record. */
void world_apply(struct world *world, const struct perf_event_header *record, uint64_t time_ns);
