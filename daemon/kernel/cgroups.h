/*
 * The paths of cgroup ids, kept a while after the cgroup is gone. Normally the kernel tags each
 * sample with an id of the unified hierarchy. Where it cannot, or the perf_event controller sits
 * on a v1 hierarchy (in which systemd makes no units), each process's cgroup is read from /proc
 * when it starts a program. The tracker's lock covers all that is not marked.
 */
#pragma once

#include "base/buffer.h"
#include "base/map.h"

#define CGROUPS_MAX 65536

struct cgroups {
    bool from_proc;
    int root_fd;
    bool in_namespace;
    char *namespace_prefix; /* which the kernel's records have, and our paths lack */
    struct map by_id;
};

void cgroups_init(struct cgroups *cgroups, bool kernel_tags_samples);
void cgroups_done(struct cgroups *cgroups);

/* Borrowed, or NULL. */
const char *cgroups_path(const struct cgroups *cgroups, uint64_t id);

typedef bool cgroup_test(const void *context, const char *path);

/* Whether any cgroup that exists, or lately did, passes the test. */
bool cgroups_any(const struct cgroups *cgroups, cgroup_test *test, const void *context);

/* From a CGROUP record. */
void cgroups_announce(struct cgroups *cgroups, uint64_t id, const char *path, uint64_t time_ns);

/* Adds a path from cgroups_read_process(), and returns the id that it makes up for it. */
uint64_t cgroups_adopt(struct cgroups *cgroups, const char *path, uint64_t time_ns);
void cgroups_confirm(struct cgroups *cgroups, uint64_t id, uint64_t time_ns);

/* Adds what cgroups_walk() found at that time, and empties FOUND. */
void cgroups_merge(struct cgroups *cgroups, struct map *found, uint64_t time_ns);

/* After all that exist at NOW_NS were confirmed: forgets those that ended before the horizon. */
void cgroups_sweep(struct cgroups *cgroups, uint64_t now_ns, uint64_t horizon_ns);

/* These need no lock. */

/* Maps the id of each cgroup to its path. */
void cgroups_walk(const struct cgroups *cgroups, struct map *found);

/* False only if PATH surely is no cgroup. */
bool cgroups_may_exist(const struct cgroups *cgroups, const char *path);

/* The path lies in TEXT; NULL if the process is gone. */
const char *cgroups_read_process(uint32_t pid, struct buffer *text);

/* The path that holds the process's unit, from the lines of /proc/PID/cgroup, which it changes. */
const char *cgroups_parse_membership(char *lines);

/* Where PATH leads from the cgroup ROOT. It may begin with "/..". The caller owns the result. */
char *cgroups_join_path(const char *root, const char *path);

/* The least of the host's memory and the current limits of our cgroup and its ancestors. Any
 * thread. */
uint64_t memory_limit(void);
