/*
 * One named session, recording or not. A change is made to its desired state at once; the session
 * and the saved copy follow when they can, and the host hears of each step. Control thread only.
 */
#pragma once

#include "base/work_queue.h"
#include "manager/configuration.h"
#include "manager/desired_state.h"
#include "session/session.h"

/* What all managed sessions share. It outlives them. */
struct managed_session_host {
    struct disk_manager *disk_manager;
    struct recorder *recorder;
    struct work_queue *queue; /* for all that blocks; a session adds one save and one removal */
    const struct configuration *configuration;
    void (*progressed)(void *context); /* queued work has finished */
    void *context;
    uint64_t runs;    /* sessions started so far */
    unsigned running; /* and not yet ended */
};

enum removal_stage {
    REMOVAL_NONE,
    REMOVAL_BEGUN,
    REMOVAL_DONE,
};

/* Others may read the fields. */
struct managed_session {
    struct managed_session_host *host;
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

struct managed_session *managed_session_new(struct managed_session_host *host, const char *name);

/* Waits for its session to end. None of its work may be queued. */
void managed_session_free(struct managed_session *managed);

/* Blocks. Takes up the saved desired state; if that cannot be read, the session has failed. */
void managed_session_load(struct managed_session *managed);

/* Whether SETTINGS could be started here. It changes nothing. */
int managed_session_check(const struct managed_session_host *host, const struct settings *settings);

/* There must be no session. On failure nothing has changed. */
int managed_session_start(struct managed_session *managed, const struct desired_state *desired);

/* Ends a session that does not fit DESIRED. managed_session_resume() starts the next. */
void managed_session_set_desired_state(struct managed_session *managed,
                                       const struct desired_state *desired);

/* Ends the session, and leaves the desired state: it comes back unless another takes its place. */
void managed_session_interrupt(struct managed_session *managed, enum session_request how);

/* Stops it until further notice. REASON may be NULL. */
void managed_session_stop(struct managed_session *managed, const char *reason);

/* Begins to delete its data and its saved desired state. There must be no session. */
void managed_session_remove(struct managed_session *managed);

/* Frees a session that has ended. */
void managed_session_reap(struct managed_session *managed);

/* Starts and saves whatever is due. Returns when to call again, or UINT64_MAX. */
uint64_t managed_session_resume(struct managed_session *managed);

/* Saves the desired state even if it has not changed. */
void managed_session_save(struct managed_session *managed);

/* Whether a session of it is on its way out, or about to be started. */
bool managed_session_is_settling(const struct managed_session *managed);
bool managed_session_has_failed(const struct managed_session *managed);
void managed_session_get_status(const struct managed_session *managed, struct session_status *ret);
