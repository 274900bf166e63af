/* The commands that read the store without analysing it. Main thread only. */
#pragma once

#include "commands/command.h"
#include "segment/segment.h"

extern const struct command list_command, snapshot_command, verify_command;

/* Sets "path", "start_us", "end_us", "samples" and "bytes". */
void json_set_file(json_object *object, const char *path, const struct segment_summary *summary,
                   uint64_t bytes);
