/* What the path of a cgroup says about who runs in it. Any thread. */
#pragma once

#include "base/macros.h"

#define CGROUP_NAME_SIZE 256
#define CGROUP_UNIT_SIZE 512

/* Each is empty if the path has none. */
struct cgroup_owner {
    /* The innermost systemd unit other than a slice: "redis.service", or "db1/redis.service" for
     * one of the systemd in the container db1. */
    char unit[CGROUP_UNIT_SIZE];
    /* The innermost container: its id of 64 hexadecimal digits, or else its name. */
    char container[CGROUP_NAME_SIZE];
    /* A short name for whichever of the two lies deeper: "redis", "db1/redis", "db1". */
    char service[CGROUP_UNIT_SIZE];
    char pod_uid[37]; /* as under /var/log/pods: with dashes, or a static pod's 32 digits */
};

void cgroup_owner_parse(const char *path, struct cgroup_owner *ret);

/* Whether any unit on PATH, slices and outer units included, matches the glob. */
bool cgroup_is_in_unit(const char *path, const char *unit_glob);

/* The same, but a container's unit also matches without the container's name. */
bool cgroup_is_in_unit_anywhere(const char *path, const char *unit_glob);

/* Whether any container on PATH has the name WANTED, or an id that begins with it. */
bool cgroup_is_in_container(const char *path, const char *wanted);
