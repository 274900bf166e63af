/*
 * The thread that does the triggers' disk work. The control thread makes all calls, and none but
 * the first two waits for the disk. The doorbell rings whenever some work has been done.
 */
#pragma once

#include "disk/disk_manager.h"
#include "triggers/incident.h"
#include "triggers/trigger.h"

struct clerk;

/* *RET_RECORD, which the caller owns, is what clerk_record() last wrote, or NULL. */
int clerk_new(struct keeper *keeper, struct clerk **ret, json_object **ret_record);

/* Writes the newest record first. An incident that it has not begun to save is dropped. */
void clerk_free(struct clerk *clerk);

int clerk_doorbell(const struct clerk *clerk);

/* Nothing is deleted before the first call. */
void clerk_set_quota(struct clerk *clerk, struct incident_quota quota);

/* Has RECORD, which is borrowed, written to the store. Returns a ticket. */
uint64_t clerk_record(struct clerk *clerk, json_object *record);

/* True once that record or a later one is durable, or has failed. It keeps trying after that. */
bool clerk_has_tried(struct clerk *clerk, uint64_t ticket, int *ret_result);

/* Takes a copy of INCIDENT to save. False if it has one already. */
bool clerk_save(struct clerk *clerk, const struct incident *incident);

/* True, once, when that has ended. A failure has been logged. */
bool clerk_take_result(struct clerk *clerk, int *ret_result);
