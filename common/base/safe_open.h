/*
 * Opening paths that someone else controls. Nothing is opened for reading until it is known to be a
 * regular file, because merely opening a FIFO blocks and opening a device can act. Any thread.
 */
#pragma once

#include "base/macros.h"

#include <sys/stat.h>

/* An O_PATH descriptor, or -1. Symbolic links and ".." resolve as if ROOT_FD were "/". */
int safe_open_in_root(int root_fd, const char *path);

/* Opens what an O_PATH descriptor refers to: 1, or 0 if it is not a regular file. */
int safe_open_regular(int path_fd, int *ret_fd);

/* Opens PATH, following links: 1, or 0 if there is no regular file. */
int safe_open_at(int dir_fd, const char *path, int *ret_fd);

/* An empty file in memory, to stand in for one that must not stay open; or -1. */
int safe_open_copy_new(void);

/* A descriptor of the copy with an offset and locks of its own; or -1. */
int safe_open_copy_reopen(int fd);

/* Records who owns the original, after the last write. */
bool safe_open_copy_set_owner(int fd, uid_t owner);

/* The owner of the file or, for a copy, of its original; -1 if unknown. */
uid_t safe_open_owner(int fd);
