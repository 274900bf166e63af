/*
 * Ends the doubt about a process with what /proc showed of it. Records outrank /proc, so the table
 * must have caught up with the end of the reading. Needs the tracker's write lock.
 */
#pragma once

#include "processes/procfs.h"

/* Whether there is anything to learn from reading PID. */
bool reconcile_is_needed(const struct process_table *table, uint32_t pid);

void reconcile_process(struct process_table *table, const struct process_reading *reading);

/* Adds the pids of the images that are in doubt. */
void reconcile_list_doubted(const struct process_table *table, struct pid_list *list);
