/* Owns every session that the daemon knows of, in name order. Control thread only. */
#pragma once

#include "manager/managed_session.h"

#define MANAGED_SESSIONS_MAX 1024 /* stopped sessions included */

/* Fill in `host`; the rest begins as zeros. */
struct registry {
    struct managed_session_host host;
    ARRAY(struct managed_session *) sessions;
};

/* Blocks. Takes up the sessions in the store, and then those of the host's configuration. */
void registry_load(struct registry *registry);

/* Blocks. Seals and ends every session, and saves what is wanted of each for the next start. */
void registry_done(struct registry *registry);

/* NULL if there is none. A managed session may be freed whenever the loop turns. */
struct managed_session *registry_find(const struct registry *registry, const char *name);

/* The same, but -ESRCH with a message if there is none. */
int registry_get(const struct registry *registry, const char *name, struct managed_session **ret);

/* Starts a session under a name that has no managed session. On failure it still has none. */
int registry_start_new(struct registry *registry, const char *name,
                       const struct settings *settings);

/* Whether NEXT can replace the configuration without ending a recording that it cannot restart. */
int registry_check_configuration(const struct registry *registry, const struct configuration *next);

/*
 * Follows the host's configuration after a change. Adds the names of the sessions that it touches
 * to the arrays "started", "restarted" and "stopped" of CHANGES, which it makes.
 */
void registry_configure(struct registry *registry, json_object *changes);

/* Frees the sessions that have ended, and the managed sessions that were removed. */
void registry_reap(struct registry *registry);

/* Starts and saves whatever is due. Returns when to call again, or UINT64_MAX. */
uint64_t registry_resume(struct registry *registry);

/* Whether that RUN of the session has reached TICKET, or is over. */
bool registry_has_reached(const struct registry *registry, const char *name, uint64_t run,
                          uint64_t ticket);

/* The name of a session whose threads are stuck, or NULL. */
const char *registry_find_stuck(const struct registry *registry, uint64_t patience_ns);
