/* Writing an incident to the store. It blocks on the disk. One thread. */
#pragma once

#include "disk/disk_manager.h"
#include "triggers/incident.h"

/*
 * Writes the incident, and deletes the oldest others to make room in the quota. One that is larger
 * than the whole quota loses its beginning. -ERANGE if nothing was recorded in its window.
 */
int incident_file_save(struct disk_manager *disk_manager, const struct incident *incident,
                       struct incident_quota quota);
