/*
 * A file that appears whole or not at all. Write to `stream` or to `fd`, not both. One thread.
 *
 *     _cleanup_(output_done) struct output output = {0};
 *     r = output_open(&output, AT_FDCWD, path, 0600);  …  return output_commit(&output);
 */
#pragma once

#include "base/file.h"

/* Ends the name of an unfinished file, where the file system cannot keep it nameless. */
#define OUTPUT_TEMPORARY_SUFFIX ".partial"

struct output {
    FILE *stream;
    int fd;
    bool direct;   /* a descriptor, a pipe or a device: no seeking, and no taking back */
    bool keep_old; /* set before committing: an existing file becomes PATH.old */
    int dir_fd;    /* borrowed */
    char *path, *temporary;
};

/*
 * A PATH of "-" is standard output; /dev/stderr, /dev/fd/N and their like are those descriptors.
 * Any other link to a file is replaced, not followed, so that it cannot steer root's writes.
 */
int output_open(struct output *output, int dir_fd, const char *path, mode_t mode);

bool output_is_stdout(const char *path);

/* Syncs the file and gives it its name. */
int output_commit(struct output *output);

/* Renames PATH, if it exists, to PATH.old. */
int output_retire(int dir_fd, const char *path);

/* Discards the file unless it was committed. */
void output_done(struct output *output);

/* All three steps, for contents that are in memory. */
int write_file_at(int dir_fd, const char *path, mode_t mode, const void *data, size_t size);
