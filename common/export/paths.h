/*
 * Call paths: a thread's name, then the frames from the outermost in, each reduced to a label of
 * the caller's choice. Stacks with equal labels become one path, also across profiles. One thread.
 */
#pragma once

#include "base/buffer.h"
#include "query/profile.h"

enum frame_kind {
    FRAME_USER,
    FRAME_KERNEL,
    FRAME_JIT,
    FRAME_UNNAMED, /* in user space */
    FRAME_THREAD,
    FRAME_TRUNCATED,
};

/* Appends the bytes that identify a frame. BINARY is "" for the last two kinds. */
typedef void path_labeller(struct buffer *out, enum frame_kind kind, const char *name,
                           const char *binary);

/* Set `labeller`, and leave the rest zero. */
struct paths {
    path_labeller *labeller;
    struct intern labels;
    struct intern list; /* arrays of label numbers */
};

void paths_done(struct paths *paths);

/* Returns the number of each row's path. The caller frees the array. */
uint32_t *paths_add_profile(struct paths *paths, const struct profile *profile);

/* Returns the numbers of all paths, ordered by their labels. The caller frees the array. */
uint32_t *paths_sort(const struct paths *paths);

static inline size_t paths_depth(const struct paths *paths, uint32_t path)
{
    return intern_size(&paths->list, path) / sizeof(uint32_t);
}
