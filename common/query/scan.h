/*
 * Counts the files of a plan on several threads. Each worker takes a file of its own while there
 * are any, and then helps with those that are left, so few files are open at a time.
 */
#pragma once

#include "input/chain.h"
#include "query/builder.h"
#include "query/exposure.h"

/* All is borrowed. */
struct scan_task {
    const struct selection *selection;
    const struct plan *plan;
    unsigned dimensions;
    struct profile *profile; /* has its buckets, and gets the gaps that damage or expiry leaves */
    struct pool *pool;
    struct problems *problems;
    struct unwind_tables *unwind_tables;
    struct exposure *exposure;
    struct event_set *event_set;
    struct builder *builder;
};

int scan_run(const struct scan_task *task);
