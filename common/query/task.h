/* Whose a sample is, and whether a filter wants it. Any thread. */
#pragma once

#include "input/process_history.h"
#include "query/filter.h"

struct task {
    const struct image *image;    /* or NULL */
    const char *process, *thread; /* pooled; as in perf, ":TID" if the name is not known */
    struct cgroup_names cgroup;
    struct validity validity;
};

struct task task_of(const struct process_history *history, struct pool *pool,
                    const struct parsed_sample *sample, uint64_t time);

/* All but the filter's CPUs. */
bool task_is_wanted(const struct task *task, const struct parsed_sample *sample,
                    const struct filter *filter);
