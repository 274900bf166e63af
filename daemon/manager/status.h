/* The daemon's state as the socket reports it. Control thread only; nothing here reads the store.
 */
#pragma once

#include "manager/registry.h"

/* "running", "paused", "failed" or "stopped". STATUS is from managed_session_get_status(). */
const char *status_state_name(const struct managed_session *managed,
                              const struct session_status *status);

/* A Session, as the interface describes it. */
json_object *status_of_session(const struct managed_session *managed);

/* Fills in the reply to Status: for ONLY, or if that is NULL for every session. */
void status_of_daemon(const struct registry *registry, const struct managed_session *only,
                      uint64_t started_ns, json_object *reply);
