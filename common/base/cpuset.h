/* Sets of CPU numbers, written as the kernel writes them: "0,2-3". Any thread. */
#pragma once

#include "base/macros.h"

#define CPUS_MAX 4096

struct cpuset {
    uint64_t words[CPUS_MAX / 64];
};

static inline bool cpuset_has(const struct cpuset *set, uint32_t cpu)
{
    return cpu < CPUS_MAX && (set->words[cpu / 64] >> (cpu % 64) & 1);
}

void cpuset_add(struct cpuset *set, uint32_t cpu);
uint32_t cpuset_count(const struct cpuset *set);

/* The lowest member that is CPU or above, or CPUS_MAX. */
uint32_t cpuset_next(const struct cpuset *set, uint32_t cpu);

#define cpuset_for_each(cpu, set) \
    for (uint32_t(cpu) = cpuset_next(set, 0); (cpu) < CPUS_MAX; (cpu) = cpuset_next(set, (cpu) + 1))

/* Adds the list to SET. A bad list is -EUSAGE. */
int cpuset_parse(const char *text, struct cpuset *set);

/* The caller frees the result. */
char *cpuset_format(const struct cpuset *set);

/* WHICH is "online", "present" or "possible". */
int cpuset_read(const char *which, struct cpuset *ret);
