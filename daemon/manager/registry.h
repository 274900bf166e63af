/*
 * Owns every session that the daemon knows of. A change is made to a session's desired state at
 * once; the recording and the saved copy follow when they can. Control thread only.
 */
#pragma once

#include "base/work_queue.h"
#include "manager/configuration.h"
#include "manager/desired_state.h"
#include "session/session.h"

#define MANAGED_SESSIONS_MAX 1024 /* stopped sessions included */

enum removal_stage {
    REMOVAL_NONE,
    REMOVAL_BEGUN,
    REMOVAL_DONE,
};

/* One named session, recording or not. Others may read the fields. */
struct managed_session {
    struct registry *registry;
    char name[SESSION_NAME_MAX + 1];
    struct desired_state desired;
    bool has_settings; /* false if all that is known of it is its data, or an unreadable file */

    struct session *session; /* NULL unless it is recording or stopping */
    uint64_t run;            /* tells this session from earlier ones of the name */
    bool is_stopping;
    uint64_t next_reader_flush_ns;
    struct session_status last; /* of the session that ended last */

    char *reason;   /* why it is not recording, or NULL */
    unsigned tries; /* failed starts in a row */
    uint64_t next_try_ns;

    bool is_unsaved, is_saving;
    uint64_t save_began_ns;
    uint64_t next_save_ns; /* not 0 after a save has failed */
    enum removal_stage removal;
    char *removal_failure;
};

/* Fill in the first four fields; the rest begins as zeros. */
struct registry {
    struct disk_manager *disk_manager;
    struct recorder *recorder; /* its doorbell is also rung when queued work has finished */
    struct work_queue *queue;  /* for all that blocks; a session adds one save and one removal */
    const struct configuration *configuration;

    ARRAY(struct managed_session *) sessions; /* in name order */
    uint64_t runs;                            /* sessions started so far */
    unsigned running;                         /* and not yet ended */
};

/* Blocks. Takes up the sessions in the store, and then those of the configuration. */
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
 * Follows the configuration after a change. Adds the names of the sessions that it touches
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

/* Whether SETTINGS could be started here. It changes nothing. */
int managed_session_check(const struct registry *registry, const struct settings *settings);

/* There must be no session. On failure nothing has changed. */
int managed_session_start(struct managed_session *managed, const struct desired_state *desired);

/* Ends the session, and leaves the desired state: it comes back unless another takes its place. */
void managed_session_interrupt(struct managed_session *managed, enum session_request how);

/* Stops it until further notice. REASON may be NULL. */
void managed_session_stop(struct managed_session *managed, const char *reason);

/* Begins to delete its data and its saved desired state. There must be no session. */
void managed_session_remove(struct managed_session *managed);

/* Whether a session of it is on its way out, or about to be started. */
bool managed_session_is_settling(const struct managed_session *managed);
bool managed_session_has_failed(const struct managed_session *managed);
void managed_session_get_status(const struct managed_session *managed, struct session_status *ret);
