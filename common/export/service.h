/* Who a profile's samples belong to, as fleet tools count them. Any thread. */
#pragma once

#include "query/profile.h"

/* A name that outlasts restarts, where the pod or the cgroup has one. The caller frees it. */
char *service_name(const struct profile_context *context);

/* What one session recorded of one unit or container on one host. */
struct service_instance {
    const struct profile_context *context; /* the first of its own */
    uint64_t id;                           /* the same in every profile */
    uint64_t samples;
    ARRAY(uint32_t) rows; /* never empty */
};

/* All zeros is empty. */
struct service_instances {
    ARRAY(struct service_instance) list; /* by id */
};

void service_instances_find(const struct profile *profile, struct service_instances *ret);
void service_instances_done(struct service_instances *instances);
