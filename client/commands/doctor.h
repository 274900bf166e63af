/* From a host's state to findings with remedies. It looks at nothing itself. Any thread. */
#pragma once

#include "base/array.h"
#include "base/json.h"

#include <limits.h>

#define SYSCTL_ABSENT LLONG_MIN

/* All of it is borrowed. */
struct host_facts {
    const char *kernel_release;
    long long paranoid, kptr_restrict, max_sample_rate; /* the sysctls of those names */
    const char *refused_call; /* why kernel_check_calls() fails for the caller, or NULL */
    bool has_cgroup2;
    int own_probe, hardware_probe; /* event_kind_probe() of cpu-clock and cycles, as the caller */

    const json_object *status; /* the daemon's, or NULL */
    const char *status_error;  /* why not */

    const char *store;
    int store_error; /* 0 if the caller can read it, or a negative errno */
    uint64_t store_free_bytes;
};

enum severity {
    SEVERITY_OK,
    SEVERITY_WARNING, /* it records, but less well than it could */
    SEVERITY_FAILURE,
};

struct finding {
    const char *subject; /* static */
    enum severity severity;
    char *text; /* what was found and, unless all is well, how to mend it */
};

/* It owns the texts. */
struct diagnosis {
    ARRAY(struct finding) findings;
};

void diagnose(const struct host_facts *host, struct diagnosis *ret);
void diagnosis_done(struct diagnosis *diagnosis);
