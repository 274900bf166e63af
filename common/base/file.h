/* Descriptors and whole files. Any thread. */
#pragma once

#include "base/buffer.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/types.h>

/* Closes *FD unless it is negative, sets it to -1, and keeps errno. */
void close_fd(int *fd);
#define _cleanup_close_ _cleanup_(close_fd)

static inline int take_fd(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

DEFINE_CLEANUP(FILE *, fclose)
DEFINE_CLEANUP(DIR *, closedir)

/* These loop over short transfers and signals. A file that ends too soon is -ENODATA. */
int write_all(int fd, const void *data, size_t size);
int pwrite_all(int fd, const void *data, size_t size, uint64_t offset);
int pread_all(int fd, void *data, size_t size, uint64_t offset);

/* Replaces the contents of OUT. The caller has checked SIZE against that of the file. */
int pread_into(int fd, uint64_t size, uint64_t offset, struct buffer *out);

/* Replace the contents of OUT, with a NUL after them. More than MAX bytes is -EFBIG. */
int read_to_end(int fd, size_t max, struct buffer *out);
int read_file_at(int dir_fd, const char *path, size_t max, struct buffer *out);

/* A file that holds one number, such as a sysctl. */
int read_number_file(const char *path, long long *ret);

/* NULL, with errno set, on failure. */
DIR *open_directory_at(int dir_fd, const char *path);

/* The next entry other than "." and "..", or NULL. */
struct dirent *directory_next(DIR *directory);

/* A nameless file for reading and writing, in $TMPDIR or /var/tmp. */
int scratch_file_open(int *ret_fd);

/* Makes PATH and its missing parents. */
int make_directories_at(int dir_fd, const char *path, mode_t mode);

/* Makes the entries of the directory that holds PATH durable. */
int sync_parent_at(int dir_fd, const char *path);
