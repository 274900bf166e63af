/*
 * Counts the files of a plan on several threads. Each worker takes a file of its own while there
 * are any, and then helps with those that are left, so few files are open at a time.
 */
#pragma once

#include "query/builder.h"
#include "query/counter.h"

#define SCAN_THREADS_MAX 256

/* All is borrowed. */
struct scan_task {
    const struct plan *plan;
    const struct counting *counting;
    struct builder *builder;
    struct problems *problems;
    struct gaps *gaps; /* gets those that damage or expiry leaves */
    uint64_t threads;  /* 0: one for each CPU that this process may use */
    const struct observer *observer;
};

int scan_run(const struct scan_task *task);
