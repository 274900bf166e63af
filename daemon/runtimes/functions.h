/*
 * The functions of all runtimes, each kept once however many processes run it. A function has its
 * number for as long as something refers to it. Any thread.
 */
#pragma once

#include "perfdata/runtime_frame.h"

/* The members are for reading only. */
struct runtime_function {
    uint64_t frame;
    uint64_t hash;
    size_t references, bytes;
    const char *file;
    char name[];
};

/* Returns a reference, or NULL if another function has the same hash. */
struct runtime_function *runtime_functions_add(enum language language, const char *name,
                                               const char *file);

/* Returns a reference to the function of any frame, or NULL if it is gone or has no name. */
struct runtime_function *runtime_functions_find(uint64_t frame);

void runtime_function_unref(struct runtime_function *function);

size_t runtime_functions_bytes(void);
