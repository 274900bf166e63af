/*
 * Opening paths that someone else controls. Nothing is opened for reading until it is known to be a
 * regular file, because merely opening a FIFO blocks and opening a device can act. Any thread.
 */
#pragma once

#include "base/macros.h"

#include <sys/stat.h>

/* An O_PATH descriptor, or -1. Symbolic links and ".." resolve as if ROOT_FD were "/". */
int reach_in_root(int root_fd, const char *path);

/* Opens what an O_PATH descriptor refers to: 1, or 0 if it is not a regular file. */
int reach_reopen(int path_fd, int *ret_fd);

/* Opens PATH, following links: 1, or 0 if there is no regular file. */
int reach_file(int dir_fd, const char *path, int *ret_fd);
