/* Which samples are wanted. Repeats of one kind add up; different kinds narrow. Any thread. */
#pragma once

#include "base/array.h"
#include "base/cpuset.h"
#include "base/string_list.h"

struct filter_ids {
    ARRAY(int32_t) list;
};

/* All zeros lets everything through. It owns its strings. */
struct filter {
    struct filter_ids pids, tids;
    struct string_list comms, units, cgroups, containers, pods;
    struct cpuset cpus;
    bool by_cpu;
};

enum filter_kind {
    FILTER_PID,
    FILTER_TID,
    FILTER_COMM,
    FILTER_CPUS,
    FILTER_UNIT,
    FILTER_CGROUP,
    FILTER_CONTAINER,
    FILTER_POD,
};

void filter_done(struct filter *filter);

/* Adds the value of one flag, as it was typed. A bad one is -EUSAGE. */
int filter_add(struct filter *filter, enum filter_kind kind, const char *text);

bool filter_is_empty(const struct filter *filter);
bool filter_needs_cgroups(const struct filter *filter);

/* The key of --by that lists what the filter could have named. */
const char *filter_key(const struct filter *filter);

/* As flags: "--pid 1 --unit a.service". The caller frees the result. */
char *filter_describe(const struct filter *filter);

/* A sample is wanted if it passes all three. PROCESS is the process's name; POD may be "". */
bool filter_allows_cpu(const struct filter *filter, uint32_t cpu);
bool filter_allows_task(const struct filter *filter, int32_t pid, int32_t tid, const char *process);
bool filter_allows_cgroup(const struct filter *filter, const char *path, const char *pod);

struct parsed_sample;
struct sample_task;

/* The last two at once. */
bool filter_allows_sample(const struct sample_task *task, const struct parsed_sample *sample,
                          const struct filter *filter);
