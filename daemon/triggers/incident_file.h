/* The folder of incidents. Both calls block on the disk. One thread. */
#pragma once

#include "disk/disk_manager.h"
#include "triggers/incident.h"
#include "triggers/trigger.h"

/*
 * Writes the incident, and deletes the oldest others to make room in the quota. One that is larger
 * than the whole quota loses its beginning. -ERANGE if nothing was recorded in its window.
 */
int archive_save(struct disk_manager *disk_manager, const struct incident *incident,
                 struct incident_quota quota);

/* Deletes the incidents that are too old, and the oldest until EXTRA_BYTES more would fit. */
void archive_prune(struct disk_manager *disk_manager, struct incident_quota quota,
                   uint64_t extra_bytes);
