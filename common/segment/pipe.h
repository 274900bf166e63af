/*
 * A segment in perf's pipe form, which is all that perf reads from a pipe. The stream also carries
 * the segment's head and tail, in records that perf passes over, so the segment can be had back
 * byte for byte. docs/format.md has the layout. Any thread.
 */
#pragma once

#include "base/macros.h"

/* Whether perf, at the other end of FD, would need the pipe form. */
bool pipe_form_is_needed(int fd);

/* Writes to TO_FD the segment that this process has just sealed in FD. It is not checked. */
int pipe_form_write(int fd, int to_fd);

/*
 * If the file FD holds such a stream, returns 1 and a scratch file with the segment, or with as
 * much of it as had arrived. Otherwise 0.
 */
int pipe_form_restore(int fd, int *ret_fd);
