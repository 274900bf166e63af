/* Reads one process from /proc. It may wait for the process's memory lock, so hold none of ours. */
#pragma once

#include "processes/process_table.h"

void process_reading_done(struct process_reading *reading);

/* The files that it maps are added to NEW_MAPPINGS. With NULL, it reads only anonymous mappings. */
void procfs_read(uint32_t pid, struct new_mappings *new_mappings, struct process_reading *reading);

/* Adds every process. */
void procfs_list(struct pid_list *list);

/* Whether processes may run that we cannot see. */
bool procfs_in_pid_namespace(void);
