/*
 * A private temporary folder that goes however the program ends: by Ctrl-C, a closed pipe or
 * SIGKILL too. A child process waits for that. One thread. All zeros is none.
 */
#pragma once

#include <sys/types.h>

struct scratch_folder {
    char *path;
    pid_t cleaner;
    int pipe_fd; /* the cleaner acts once this is closed */
};

/* Makes PARENT/PREFIX-XXXXXX. */
int scratch_folder_make(struct scratch_folder *folder, const char *parent, const char *prefix);

/* Removes it, with all that it holds. */
void scratch_folder_done(struct scratch_folder *folder);
