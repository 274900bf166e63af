/* The store's folder of incidents. The calls that take STORE block on the disk. */
#pragma once

#include "disk/trim_log.h"
#include "segment/window.h"

/* The daemon's own incidents have such names. It deletes no other file. */
#define INCIDENT_STEM_PATTERN \
    "[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]T[0-9][0-9][0-9][0-9][0-9][0-9]Z-*"

/* [daemon] incident-keep-time and incident-keep-size. */
struct incident_quota {
    uint64_t keep_ns, keep_bytes;
};

bool incident_name_is_ours(const char *name);

/* The disk space that all incidents take. */
uint64_t incident_dir_footprint(const char *store);

/* What the CPU samples of all incidents leave of the quota. */
uint64_t incident_dir_room_for_waits(const char *store, struct incident_quota quota);

typedef uint64_t incident_age(void *context, const struct instant *then, const struct instant *now);

/*
 * Deletes the incidents that are too old. Then, until EXTRA_BYTES more would fit, it deletes the
 * oldest waits, and once those are gone the oldest incidents. Returns whether any went.
 */
bool incident_dir_expire(const char *store, struct incident_quota quota, uint64_t extra_bytes,
                         struct trim_log *trims, incident_age *age, void *context);
