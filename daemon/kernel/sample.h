/* A sample as the kernel gives it. Any thread. */
#pragma once

#include "unwind/unwind.h"

#include <linux/perf_event.h>

/* The pointers lead into the ring, or into a deferred sample. */
struct ring_sample {
    uint64_t ip, time_ns, period, cgroup;
    uint32_t pid, tid;
    uint16_t mode; /* PERF_RECORD_MISC_KERNEL, _USER, … */
    const uint64_t *kernel_frames;
    size_t kernel_count;
    struct unwind_sample user;
};

/* What was asked of the kernel, besides IP, TID, TIME and CALLCHAIN. */
struct sample_layout {
    uint64_t sample_type;
    uint64_t period; /* of samples that carry none */
};

/* False if the record is shorter than its fields. */
bool ring_sample_parse(const struct sample_layout *layout, const struct perf_event_header *record,
                       struct ring_sample *ret);

size_t ring_sample_register_count(const struct ring_sample *sample);

static inline bool ring_sample_has_user_part(const struct ring_sample *sample)
{
    return sample->user.abi || sample->user.chain_length || sample->mode == PERF_RECORD_MISC_USER;
}
