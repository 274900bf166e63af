/* An incident that has been decided on: its record, which outlives the daemon, and its file. */
#pragma once

#include "base/json.h"
#include "disk/disk_manager.h"
#include "triggers/rule.h"

#define TRIGGER_REASON_MAX 1024

/* A plain value. */
struct incident {
    char stem[TRIGGER_NAME_SIZE + 32]; /* its file's name, without the suffix */
    char trigger[TRIGGER_NAME_SIZE], session[TRIGGER_NAME_SIZE];
    char reason[TRIGGER_REASON_MAX + 1];
    struct instant fired; /* an elapsed instant */
    uint64_t before_ns, after_ns;
    bool is_pending; /* false: it is only remembered, for the cool-down */
    bool has_failed; /* saving it was given up */
};

/* One that fires now. */
struct incident incident_make(const struct trigger_rule *rule, const char *reason);

struct window incident_window(const struct incident *incident);

/* The caller frees it. PART is 0 but for the further files of a window over a reboot. */
char *incident_path(const struct incident *incident, const char *store, size_t part);

json_object *incident_to_json(const struct incident *incident);

/* False for anything that incident_to_json() does not make. */
bool incident_from_json(const json_object *object, struct incident *ret);

/*
 * Blocks. Writes the incident, and deletes the oldest others to make room in the quota. One that is
 * larger than the whole quota loses its beginning. -ERANGE if nothing was recorded in its window.
 */
int incident_save(struct disk_manager *disk, const struct incident *incident,
                  struct incident_quota quota);
