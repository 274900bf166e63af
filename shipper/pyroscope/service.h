/* A profile as Pyroscope wants it: apart for each unit or container, and within its limits. */
#pragma once

#include "base/buffer.h"
#include "query/query.h"
#include "query_context.h"

/* The request that the profile must come from. */
#define SERVICE_DIMENSIONS (PROFILE_BY_PROCESS_NAME | PROFILE_BY_CGROUP | PROFILE_BY_HOST)

/* One push. */
struct service_part {
    struct labels series;
    struct buffer pprof; /* gzipped */
    uint64_t id;         /* the same when the slice is encoded again */
};

/* All zeros is empty. It owns all that it points to. */
struct service_parts {
    ARRAY(struct service_part) list;
};

void service_parts_done(struct service_parts *parts);

/* A name that outlasts restarts, where the pod or the cgroup has one. The caller frees it. */
char *service_name(const struct profile_context *context);

struct service_request {
    const char *session;
    struct slice slice;
    size_t max_bytes; /* of a part, before compression */
};

/* Any thread. The parts' samples add up to the profile's. */
int service_parts_make(const struct profile *profile, const struct service_request *request,
                       struct service_parts *ret);
