/* How a session samples, worked out from its settings and this machine. Constant once made. */
#pragma once

#include "config/settings.h"
#include "kernel/chain_probe.h"
#include "kernel/cpu_event.h"
#include "kernel/kernel_text.h"
#include "kernel/ring.h"

struct capture_plan {
    struct settings settings;
    enum stacks stacks; /* frame pointers where there is no unwinder */
    struct cpu_event_request event;
    uint64_t period;             /* 0 if the kernel varies it */
    uint64_t sample_interval_ns; /* expected, on a busy CPU */
    size_t batch_size;           /* of records, before compression */
    size_t deferred_samples_size;
    uint32_t compressors;  /* that the workers share; UINT32_MAX for one each */
    uint64_t memory_bytes; /* of the session, with every buffer full */

    struct kernel_text kernel;
    bool in_pid_namespace;
    struct runtimes *runtimes; /* borrowed; NULL if their frames are not recorded */
    struct chain_probe *probe; /* borrowed; NULL if it has nothing to do */
    struct chain_tap_options tap;
};

/* Fills the first group of fields. What this machine cannot do is -EUSAGE. */
int capture_plan_make(const struct settings *settings, struct capture_plan *plan);

/* The CPUs to sample, of those that are online now. */
int capture_plan_cpus(const struct capture_plan *plan, struct cpuset *ret);
