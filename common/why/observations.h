/*
 * The CPU time and waits of a window and its base, on one axis of time and sorted by service.
 * One thread at a time.
 */
#pragma once

#include "query/query.h"
#include "why/change.h"

/* A program starts up to this long before the change that it causes. */
#define START_UP_NS NS_PER_SEC

enum observed_stream {
    OBSERVED_CPU,
    OBSERVED_WAITS,
    OBSERVED_STREAMS
};

struct observed_function {
    const struct profile_function *function;
    const char *file; /* of one of its frames, or "" */
};

struct observed_stack {
    const struct profile *profile;
    const struct profile_stack *stack;
    const uint32_t *functions; /* innermost first, each once */
    uint32_t count;
};

/* A group is one service's CPU time, or its waits of one kind. */
struct observation {
    uint32_t group, bucket;
    double ns;
    double square; /* the sum of each estimated sample's nanoseconds, squared */
    const struct profile_context *context;
    const struct observed_stack *stack;
};

struct observed_group {
    const struct observation *begin, *end;
    enum observed_stream stream;
};

struct observed_ranges {
    struct wall_range window, base; /* the base either encloses the window, or is apart */
    bool base_is_apart;
};

/* All zeros is empty. */
struct observations {
    struct observed_ranges ranges;
    uint64_t step_ns;
    struct time_axis axes[OBSERVED_STREAMS];
    ARRAY(struct observed_group) groups;
    ARRAY(struct observed_function) functions;
    ARRAY(struct observation) list, idle; /* idle waits have no bucket, and `ns` is their rate */
    ARRAY(const struct profile_context *) waited_before; /* the window: processes, idle ones too */
    ARRAY(struct observed_profile *) profiles;
    struct intern function_keys, group_keys;
    int64_t window_origin_ns, base_origin_ns; /* the times at which bucket 0 would begin */
    struct gaps gaps;
    struct string_list notes; /* what could not be compared */
    bool is_damaged, has_many_hosts, has_match;
};

/* The selection's window is ignored. Without HAS_FRAMES, all stacks are empty. */
int observations_load(struct observations *observations, const struct selection *selection,
                      const struct observed_ranges *ranges, bool has_frames);
void observations_done(struct observations *observations);

struct wall_range observations_time(const struct observations *observations,
                                    struct bucket_range range);
