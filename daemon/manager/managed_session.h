/*
 * One named session, recording or not. A change is made to its intent at once; the session and the
 * saved copy follow when they can, and the host hears of each step. Control thread only.
 */
#pragma once

#include "manager/chores.h"
#include "manager/configuration.h"
#include "manager/desired_state.h"
#include "session/session.h"

/* What all slots share. It outlives them. */
struct slot_host {
    struct keeper *keeper;
    struct recorder *recorder;
    struct chores *chores;
    const struct configuration *configuration;
    void (*progressed)(void *context); /* a chore has finished */
    void *context;
    uint64_t runs;    /* sessions started so far */
    unsigned running; /* and not yet ended */
};

enum removal {
    REMOVAL_NONE,
    REMOVAL_BEGUN,
    REMOVAL_DONE,
};

/* Others may read the fields. */
struct slot {
    struct slot_host *host;
    char name[SESSION_NAME_MAX + 1];
    struct intent intent;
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
    enum removal removal;
    char *removal_failure;
};

struct slot *slot_new(struct slot_host *host, const char *name);

/* Waits for its session to end. No chore of it may be left. */
void slot_free(struct slot *slot);

/* Blocks. Takes up the saved intent; if that cannot be read, the slot has failed. */
void slot_load(struct slot *slot);

/* Whether SETTINGS could be started here. It changes nothing. */
int slot_check(const struct slot_host *host, const struct settings *settings);

/* There must be no session. On failure nothing has changed. */
int slot_start(struct slot *slot, const struct intent *intent);

/* Takes INTENT, and ends a session that no longer fits it. slot_resume() starts the next. */
void slot_set_intent(struct slot *slot, const struct intent *intent);

/* Ends the session, and leaves the intent: it comes back unless another takes its place. */
void slot_interrupt(struct slot *slot, enum session_request how);

/* Stops it until further notice. REASON may be NULL. */
void slot_stop(struct slot *slot, const char *reason);

/* Begins to delete its data and its saved intent. There must be no session. */
void slot_remove(struct slot *slot);

/* Frees a session that has ended. */
void slot_reap(struct slot *slot);

/* Starts and saves whatever is due. Returns when to call again, or UINT64_MAX. */
uint64_t slot_resume(struct slot *slot);

/* Saves the intent even if it has not changed. */
void slot_save(struct slot *slot);

/* Whether a session of it is on its way out, or about to be started. */
bool slot_is_settling(const struct slot *slot);
bool slot_has_failed(const struct slot *slot);
void slot_get_status(const struct slot *slot, struct session_status *ret);
