/*
 * The thread that does the triggers' disk work. The control thread makes all calls, and none but
 * the first two waits for the disk. The doorbell rings whenever some work has been done.
 */
#pragma once

#include "disk/disk_manager.h"
#include "triggers/incident.h"
#include "triggers/trigger.h"

struct incident_saver;

/* *RET_RECORD, which the caller owns, is what incident_saver_record() last wrote, or NULL. */
int incident_saver_new(struct disk_manager *disk_manager, struct incident_saver **ret,
                       json_object **ret_record);

/* Writes the newest record first. An incident that it has not begun to save is dropped. */
void incident_saver_free(struct incident_saver *incident_saver);

int incident_saver_doorbell(const struct incident_saver *incident_saver);

/* Nothing is deleted before the first call. */
void incident_saver_set_quota(struct incident_saver *incident_saver, struct incident_quota quota);

/* Has RECORD, which is borrowed, written to the store. Returns a ticket. */
uint64_t incident_saver_record(struct incident_saver *incident_saver, json_object *record);

/* True once that record or a later one is durable, or has failed. It keeps trying after that. */
bool incident_saver_has_tried(struct incident_saver *incident_saver, uint64_t ticket,
                              int *ret_result);

/* Takes a copy of INCIDENT to save. False if it has one already. */
bool incident_saver_save(struct incident_saver *incident_saver, const struct incident *incident);

/* True, once, when that has ended. A failure has been logged. */
bool incident_saver_take_result(struct incident_saver *incident_saver, int *ret_result);
