/* What the path of a cgroup says about who runs in it. Any thread. */
#pragma once

#include "base/macros.h"

/* Each is empty if the path has none. */
struct cgroup_owner {
    char unit[256];     /* the innermost systemd unit other than a slice: "redis.service" */
    char container[65]; /* the innermost container's id, 64 hexadecimal digits */
    char pod_uid[37];   /* as under /var/log/pods: with dashes, or a static pod's 32 digits */
};

void cgroup_owner_parse(const char *path, struct cgroup_owner *ret);

/* Whether any unit on PATH, slices and outer units included, matches the glob. */
bool cgroup_is_in_unit(const char *path, const char *unit_glob);

/* Whether the id of any container on PATH begins with ID_PREFIX. */
bool cgroup_is_in_container(const char *path, const char *id_prefix);
