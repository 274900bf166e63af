/*
 * The result of a query: how many samples had each stack, in each context and time bucket. Without
 * `any_order`, every table is in a canonical order, so a profile is the same for any number of
 * threads. It owns all that it points to, and does not change. Strings are outside text, and never
 * NULL unless said.
 */
#pragma once

#include "base/array.h"
#include "base/build_id.h"
#include "base/intern.h"
#include "base/labels.h"
#include "base/map.h"
#include "base/string_list.h"
#include "perfdata/runtime_frame.h"
#include "segment/gap.h"

/* One build of a binary, the kernel, a module, or anonymous code. */
struct profile_binary {
    const char *path; /* as recorded: "/usr/bin/x", "[kernel.kallsyms]", "[jit]", "[unknown]" */
    const char *name; /* the last part of the path */
    struct build_id id;
    /* File offsets (kernel and JIT code: addresses) that enclose those of its frames. */
    uint64_t start, end;
    uint64_t unnamed_frames; /* over all samples */
};

/* Functions are told apart by name, binary name and mode, so builds of one binary add up. */
struct profile_function {
    const char *name;   /* demangled; or "binary+0xOFFSET"; or "[unknown]" */
    const char *binary; /* as profile_binary.name; in a language, the name of its source file */
    bool kernel, jit;
    bool named;             /* false for the last two forms of name */
    enum language language; /* LANGUAGE_NONE for native code, and for what a perf map names */
};

struct profile_frame {
    uint32_t function, binary;
    uint64_t address; /* as profile_binary.start; 0 without PROFILE_ADDRESSES */
    const char *file; /* "" and 0 for native code without --lines or debug information */
    uint32_t line;
    bool inlined; /* into the next frame of the stack, which has the same address */
};

struct profile_stack {
    const uint32_t *frames; /* innermost first; at least one, unless the request wants none */
    uint32_t depth;
    bool truncated; /* known to stop short of its root; the marker is not among the frames */
};

struct profile_host {
    const char *name;
    /* Those of [labels], and "host", "machine_id", "boot_id" and "kernel" where known. */
    struct labels labels;
};

/* A dimension that was not asked for, or that the recording lacks, is -1 or "". */
struct profile_context {
    int32_t pid, tid, cpu;
    const char *process; /* the process's name */
    const char *thread;  /* the thread's name: perf's "comm" */
    const char *cgroup, *unit, *container, *pod;
    const struct profile_host *host; /* NULL without PROFILE_BY_HOST */
    const char *session;

    /* Whatever the dimensions, time on a CPU and time off it are never in one context. */
    bool is_wait;
    bool is_idle;      /* only if the selection names kinds */
    bool is_estimate;  /* the waits stand for others too */
    const char *wait;  /* the kind; with TIME_WALL, PROFILE_RUNNING for time on a CPU */
    const char *waker; /* the process that ended the wait or, for "cpu", that ran meanwhile */
    int32_t waker_pid;
};

#define PROFILE_RUNNING "running"

struct profile_row {
    uint32_t stack, context;
    uint32_t bucket; /* begins at bucket_origin_ns + bucket * step_ns */
    /* The period of waits is their nanoseconds in the bucket. A wait is a sample in each bucket. */
    uint64_t samples, period;
    /*
     * Nanoseconds, or else events, scaled up for what was not observed (exposure.h).
     * Divided by the recorded time of the window, or of the bucket, they are the rate in it.
     */
    uint64_t weight, bucket_weight;
};

/* The samples in which a frame is the innermost of its function or binary, but not of the stack. */
struct profile_caller {
    uint32_t frame;
    uint32_t distance;       /* the least from the innermost frame */
    struct profile_row sums; /* with no stack, context or bucket */
    uint64_t occurrences;    /* in all that was cut off the stacks; `sums` may be 0 beside it */
};

struct profile_event {
    const char *name;
    uint64_t samples;  /* in the window, before filters */
    bool has_cpu_time; /* it is a clock, so a rate is a number of cores */
    bool has_waits;    /* it is waits, or wall time, so a rate is a number of threads */
};

struct wall_range {
    int64_t start_ns, end_ns;
};

struct wall_ranges {
    ARRAY(struct wall_range) list; /* sorted and disjoint */
};

/* What a profile covers. Times are nanoseconds of the wall clock. */
struct coverage {
    int64_t start_ns, end_ns; /* the window, cut to the recording; the end is exclusive */
    /* The recording has no wall clock: its last sample is put at the file's modification time. */
    bool clock_estimated;
    bool has_cgroups, has_cpus;  /* the samples say which, so that a filter can match */
    uint64_t recorded_ns;        /* how much of the window at least one source was recording */
    struct wall_ranges recorded; /* when */
    struct map blind_buckets;    /* a set: those of which some CPU has lost all samples */
    struct gaps gaps;
    uint64_t lost;
    uint64_t samples, period, weight; /* the sums of the rows */
    /* If over 1, only one sample in so many was counted, so many times. Long waits all count. */
    uint64_t thinning;
    uint64_t truncated;              /* samples with a truncated stack */
    uint64_t frames, unnamed_frames; /* over all samples */
    struct string_list refusals;     /* why some runtimes have only native frames; sorted */
    uint32_t damaged;                /* parts of the input left out, each with a warning */

    /* Only with TIME_WAITS and TIME_WALL. */
    uint64_t idle_weight;       /* of the waits that pass the filter, but are left out as idle */
    uint64_t waits_left_out;    /* samples that pass the filter, but are idle or of other kinds */
    uint64_t waits_recorded_ns; /* with TIME_WALL, this may be less than `recorded_ns` */
    bool has_untimed_waits;     /* perf's sums, which are spread over its whole recording */
};

struct profile {
    struct coverage coverage;
    ARRAY(struct profile_event) events; /* every event of the source */
    const struct profile_event *event;  /* the one that the rows count */
    unsigned dimensions;                /* of the request */
    int64_t bucket_origin_ns;           /* a multiple of the step */
    uint64_t step_ns;                   /* 0: one bucket */
    uint32_t bucket_count;

    ARRAY(struct profile_host) hosts; /* of all sources, whatever the dimensions */
    ARRAY(struct profile_binary) binaries;
    ARRAY(struct profile_function) functions;
    ARRAY(struct profile_frame) frames;
    ARRAY(struct profile_stack) stacks;
    ARRAY(struct profile_context) contexts;
    ARRAY(struct profile_row) rows;       /* distinct, sorted by bucket, context and stack */
    ARRAY(struct profile_caller) callers; /* of stacks that were cut; in any order */

    /* What the tables point into. */
    struct intern texts, event_names;
    uint32_t *stack_frames;
};

/* How much of RANGE they cover. */
uint64_t wall_ranges_within(const struct wall_ranges *ranges, struct wall_range range);
struct wall_range cut_to_window(const struct coverage *coverage, int64_t start, int64_t end);

/* Cut to the window. */
struct wall_range bucket_range(const struct profile *profile, uint32_t bucket);

/*
 * Sorts COUNT indexes of rows by bucket, context, and then frames from the outermost, so that
 * neighbours are alike and compress well. CHOSEN is NULL for the first COUNT rows. The caller frees
 * the result.
 */
uint32_t *rows_by_callers(const struct profile *profile, const uint32_t *chosen, size_t count);

void profile_free(struct profile *profile);
DEFINE_CLEANUP(struct profile *, profile_free)
