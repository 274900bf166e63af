/* Profiles in pprof's format, gzipped. Any thread. */
#pragma once

#include "base/buffer.h"
#include "query/profile.h"
#include "query/request.h"

/* For a file that stands alone. */
#define PPROF_DIMENSIONS                                                                     \
    (PROFILE_ADDRESSES | PROFILE_BY_PID | PROFILE_BY_PROCESS_NAME | PROFILE_BY_THREAD_NAME | \
     PROFILE_BY_CGROUP | PROFILE_BY_HOST | PROFILE_BY_WAIT | PROFILE_BY_WAKER)

/* All zeros is the whole profile in one part. */
struct pprof_options {
    /* If not NULL, only these rows of the profile, by index. */
    const uint32_t *rows;
    size_t row_count;

    /* If the duration is 0, both come from the profile's window. */
    int64_t time_ns;
    uint64_t duration_ns;

    /*
     * Limits, or 0. Rows are spread over as many parts as it takes, and each part is stamped 1 ms
     * after the one before, lest a server drop it as a repeat. One row is never split, so a part
     * with a single row can pass max_bytes.
     */
    size_t max_bytes; /* before compression */
    size_t max_samples;
    uint32_t max_depth; /* deeper stacks lose their outer frames, and are marked as truncated */

    /* For a server that makes a series of each. The process and a wait's kind are then frames. */
    bool without_labels;
};

/* PART lasts for the call. A negative result ends the encoding, and is passed on. */
typedef int pprof_sink(void *context, const struct buffer *part, size_t uncompressed_size);

/*
 * Gives SINK at least one part. Each dimension that the profile has becomes a label of its
 * samples, and locations have addresses if it was queried with PROFILE_ADDRESSES.
 */
int pprof_encode(const struct profile *profile, const struct pprof_options *options,
                 pprof_sink *sink, void *context);
