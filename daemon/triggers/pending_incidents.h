/*
 * Takes each incident from its firing to its file: it holds the segments back from expiry, syncs
 * the session, waits for the window to pass, and has the incident saver save it. Control thread
 * only.
 */
#pragma once

#include "triggers/incident.h"
#include "triggers/trigger.h"

#define PENDING_INCIDENTS_PENDING_MAX 16

struct pending_incidents;

/* HOST must outlive it. */
int pending_incidents_new(const struct trigger_host *host, struct pending_incidents **ret);
void pending_incidents_free(struct pending_incidents *pending_incidents);

void pending_incidents_set_quota(struct pending_incidents *pending_incidents,
                                 struct incident_quota quota);

/* The rule's last incident if its cool-down still lasts, or NULL. */
const struct incident *pending_incidents_cooling(const struct pending_incidents *pending_incidents,
                                                 const struct trigger_rule *rule);

/* -EBUSY if too many are pending. DONE, which may be NULL, is as for triggers_fire(). */
int pending_incidents_add(struct pending_incidents *pending_incidents,
                          const struct incident *incident, trigger_done *done, void *argument);

/* The reply of the method Trigger. */
json_object *pending_incidents_reply(const struct pending_incidents *pending_incidents,
                                     const struct incident *incident, bool changed);
