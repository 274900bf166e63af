/*
 * Takes each incident from its firing to its file: it holds the segments back from expiry, syncs
 * the session, waits for the window to pass, and has the clerk save it. Control thread only.
 */
#pragma once

#include "triggers/incident.h"
#include "triggers/trigger.h"

#define DOCKET_PENDING_MAX 16

struct docket;

/* HOST must outlive it. */
int docket_new(const struct trigger_host *host, struct docket **ret);
void docket_free(struct docket *docket);

void docket_set_quota(struct docket *docket, struct incident_quota quota);

/* The rule's last incident if its cool-down still lasts, or NULL. */
const struct incident *docket_cooling(const struct docket *docket, const struct trigger_rule *rule);

/* -EBUSY if too many are pending. DONE, which may be NULL, is as for triggers_fire(). */
int docket_add(struct docket *docket, const struct incident *incident, trigger_done *done,
               void *argument);

/* The reply of the method Trigger. */
json_object *docket_reply(const struct docket *docket, const struct incident *incident,
                          bool changed);
