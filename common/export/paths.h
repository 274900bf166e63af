/*
 * Call paths: a thread's name, then the frames from the outermost in, each reduced to a label of
 * the caller's choice. Stacks with equal labels become one path, also across profiles. One thread.
 */
#pragma once

#include "base/buffer.h"
#include "query/profile.h"
#include "query/request.h"

enum frame_kind {
    FRAME_USER,
    FRAME_KERNEL,
    FRAME_JIT,
    FRAME_PYTHON, /* these four are in the order of enum language */
    FRAME_JAVA,
    FRAME_JAVASCRIPT,
    FRAME_PHP,
    FRAME_UNNAMED, /* in user space */
    FRAME_THREAD,
    FRAME_TRUNCATED,
    FRAME_WAIT,
};

/* What comes before the thread's name, as one more FRAME_THREAD. */
enum path_root {
    PATH_ROOT_THREAD, /* nothing */
    PATH_ROOT_WAIT,
    PATH_ROOT_WAKER,
};

static inline unsigned path_root_dimensions(enum path_root root)
{
    return root == PATH_ROOT_WAIT    ? PROFILE_BY_WAIT
           : root == PATH_ROOT_WAKER ? PROFILE_BY_WAKER
                                     : 0;
}

/* Appends the bytes that identify a frame. BINARY is "" from FRAME_THREAD on. */
typedef void path_labeller(struct buffer *out, enum frame_kind kind, const char *name,
                           const char *binary);

/* Set `labeller` and the two options, and leave the rest zero. */
struct paths {
    path_labeller *labeller;
    enum path_root root;
    bool ends_with_wait; /* a wait's kind is its innermost frame: "[lock]" */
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
