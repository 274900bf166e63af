#include "manager/managed_session.h"

#include "base/log.h"
#include "base/text.h"

/* A unit or cgroup may be only seconds behind the daemon at boot; other obstacles last longer. */
#define RETRY_FIRST_NS (2 * NS_PER_SEC)
#define RETRY_DOUBLINGS_MAX 5
#define SAVE_RETRY_NS (10 * NS_PER_SEC)

struct managed_session_chore {
    struct chore chore;
    struct managed_session
        *managed_session; /* only `name` and `host->disk manager` are for the other thread */
    struct desired_state desired_state;
};

struct managed_session *managed_session_new(struct managed_session_host *host, const char *name)
{
    struct managed_session *managed_session = xnew(struct managed_session);

    managed_session->host = host;
    text_copy(managed_session->name, sizeof(managed_session->name), name);
    settings_init(&managed_session->desired_state.settings);
    managed_session->last.state = SESSION_STOPPED;
    return managed_session;
}

void managed_session_free(struct managed_session *managed_session)
{
    if (managed_session->session)
        session_free(managed_session->session);
    free(managed_session->reason);
    free(managed_session->removal_failure);
    free(managed_session);
}

static void set_reason(struct managed_session *managed_session, const char *reason)
{
    free(managed_session->reason);
    managed_session->reason = reason && reason[0] ? xstrdup(reason) : NULL;
}

void managed_session_load(struct managed_session *managed_session)
{
    struct desired_state desired_state;
    int r = desired_state_load(disk_manager_store(managed_session->host->disk_manager),
                               managed_session->name, &desired_state);

    if (r >= 0) {
        managed_session->desired_state = desired_state;
        managed_session->has_settings = true;
        return;
    }
    managed_session->reason =
        xasprintf("%s; start the session again, with its settings", error_text(r));
    managed_session->desired_state.should_record = true;
    managed_session->tries = 1;
    managed_session->next_try_ns = UINT64_MAX;
    log_error("session %s cannot resume: %s", managed_session->name, managed_session->reason);
}

static void add_chore(struct managed_session *managed_session, struct chore steps)
{
    struct managed_session_chore *chore = xnew(struct managed_session_chore);

    *chore = (struct managed_session_chore){steps, managed_session, managed_session->desired_state};
    chores_add(managed_session->host->chores, &chore->chore);
}

static int run_save(struct chore *chore)
{
    const struct managed_session_chore *save = (struct managed_session_chore *)chore;

    return desired_state_save(disk_manager_store(save->managed_session->host->disk_manager),
                              save->managed_session->name, &save->desired_state);
}

static void save_if_due(struct managed_session *managed_session);

static void finish_save(struct chore *chore, int result)
{
    struct managed_session *managed_session =
        ((struct managed_session_chore *)chore)->managed_session;
    bool changed_meanwhile = managed_session->is_unsaved;

    free(chore);
    if (result < 0 && managed_session->next_save_ns == 0)
        log_warning("a restart would forget the last change to session %s: %s; trying again",
                    managed_session->name, error_text(result));
    managed_session->is_saving = false;
    managed_session->is_unsaved = changed_meanwhile || result < 0;
    managed_session->next_save_ns =
        result >= 0 ? 0 : monotonic_ns() + (changed_meanwhile ? 0 : SAVE_RETRY_NS);
    save_if_due(managed_session);
    managed_session->host->progressed(managed_session->host->context);
}

static void save_if_due(struct managed_session *managed_session)
{
    if (!managed_session->is_unsaved || managed_session->is_saving ||
        managed_session->removal != REMOVAL_NONE || managed_session->next_save_ns > monotonic_ns())
        return;
    managed_session->is_unsaved = false;
    managed_session->is_saving = true;
    managed_session->save_began_ns = monotonic_ns();
    add_chore(managed_session, (struct chore){.run = run_save, .finish = finish_save});
}

void managed_session_save(struct managed_session *managed_session)
{
    managed_session->is_unsaved = true;
    if (managed_session->next_save_ns)
        managed_session->next_save_ns = monotonic_ns();
    save_if_due(managed_session);
}

static void adopt_desired_state(struct managed_session *managed_session,
                                const struct desired_state *desired_state)
{
    managed_session->desired_state = *desired_state;
    managed_session->has_settings = true;
    managed_session->tries = 0;
    managed_session->next_try_ns = 0;
    set_reason(managed_session, NULL);
    managed_session_save(managed_session);
}

int managed_session_check(const struct managed_session_host *host, const struct settings *settings)
{
    int r = configuration_allows(host->configuration, settings);

    return r < 0 ? r : session_check(settings);
}

int managed_session_start(struct managed_session *managed_session,
                          const struct desired_state *desired_state)
{
    struct managed_session_host *host = managed_session->host;
    const struct session_plan plan = {managed_session->name, &desired_state->settings,
                                      &host->configuration->labels,
                                      desired_state_time_left_ns(desired_state)};
    int r = configuration_allows(host->configuration, &desired_state->settings);

    if (r < 0)
        return r;
    if (host->running == SESSIONS_RUNNING_MAX)
        return fail(-ENOBUFS, "%d sessions are running, which is the limit; stop one",
                    SESSIONS_RUNNING_MAX);
    r = session_start(host->recorder, &plan, &managed_session->session);
    if (r < 0)
        return r;
    host->running++;
    managed_session->run = ++host->runs;
    adopt_desired_state(managed_session, desired_state);
    return 0;
}

void managed_session_interrupt(struct managed_session *managed_session, enum session_request how)
{
    if (!managed_session->session || managed_session->is_stopping)
        return;
    managed_session->is_stopping = true;
    (void)session_request(managed_session->session, how);
}

void managed_session_set_desired_state(struct managed_session *managed_session,
                                       const struct desired_state *desired_state)
{
    if (!desired_state->should_record ||
        !settings_equal(&managed_session->desired_state.settings, &desired_state->settings))
        managed_session_interrupt(managed_session, SESSION_STOP);
    adopt_desired_state(managed_session, desired_state);
}

void managed_session_stop(struct managed_session *managed_session, const char *reason)
{
    struct desired_state desired_state = managed_session->desired_state;

    desired_state.should_record = false;
    managed_session_set_desired_state(managed_session, &desired_state);
    set_reason(managed_session, reason);
}

static int run_removal(struct chore *chore)
{
    const struct managed_session *managed_session =
        ((struct managed_session_chore *)chore)->managed_session;
    int r = desired_state_delete(disk_manager_store(managed_session->host->disk_manager),
                                 managed_session->name);

    return r < 0 ? r
                 : disk_manager_remove(managed_session->host->disk_manager, managed_session->name);
}

static void finish_removal(struct chore *chore, int result)
{
    struct managed_session *managed_session =
        ((struct managed_session_chore *)chore)->managed_session;

    free(chore);
    managed_session->removal_failure = result < 0 ? xstrdup(error_text(result)) : NULL;
    managed_session->removal = result < 0 ? REMOVAL_NONE : REMOVAL_DONE;
    managed_session->host->progressed(managed_session->host->context);
}

void managed_session_remove(struct managed_session *managed_session)
{
    free(take_ptr(&managed_session->removal_failure));
    managed_session->desired_state.should_record = false;
    managed_session->removal = REMOVAL_BEGUN;
    add_chore(managed_session, (struct chore){.run = run_removal, .finish = finish_removal});
}

static void end_by_itself(struct managed_session *managed_session, const char *reason)
{
    log_notice("session %s has stopped: %s", managed_session->name, reason);
    managed_session_stop(managed_session, reason);
}

void managed_session_reap(struct managed_session *managed_session)
{
    bool was_asked = managed_session->is_stopping;

    /* A reload has claimed the name in the meantime. */
    if (managed_session->removal == REMOVAL_DONE && managed_session->desired_state.is_configured)
        managed_session->removal = REMOVAL_NONE;
    if (!managed_session->session)
        return;
    session_get_status(managed_session->session, &managed_session->last);
    if (managed_session->last.state != SESSION_STOPPED)
        return;
    session_free(take_ptr(&managed_session->session));
    managed_session->host->running--;
    managed_session->is_stopping = false;
    if (!was_asked)
        end_by_itself(managed_session, managed_session->last.reason);
}

static void try_to_start(struct managed_session *managed_session)
{
    const char *why_over = desired_state_why_over(&managed_session->desired_state);
    int r;

    if (why_over) {
        end_by_itself(managed_session, why_over);
        return;
    }
    r = managed_session_start(managed_session, &managed_session->desired_state);
    if (r >= 0) {
        log_info("session %s is recording", managed_session->name);
        return;
    }
    if (!managed_session->reason || !streq(managed_session->reason, error_text(r)))
        log_error("cannot start session %s: %s", managed_session->name, error_text(r));
    set_reason(managed_session, error_text(r));
    managed_session->next_try_ns =
        monotonic_ns() + (RETRY_FIRST_NS << MIN(managed_session->tries, RETRY_DOUBLINGS_MAX));
    managed_session->tries++;
}

static bool awaits_start(const struct managed_session *managed_session)
{
    return managed_session->desired_state.should_record && !managed_session->session &&
           managed_session->removal == REMOVAL_NONE;
}

uint64_t managed_session_resume(struct managed_session *managed_session)
{
    uint64_t next_ns = UINT64_MAX;

    if (awaits_start(managed_session) && managed_session->next_try_ns <= monotonic_ns())
        try_to_start(managed_session);
    save_if_due(managed_session);

    if (awaits_start(managed_session))
        next_ns = managed_session->next_try_ns;
    if (managed_session->is_unsaved && !managed_session->is_saving &&
        managed_session->removal == REMOVAL_NONE)
        next_ns = MIN(next_ns, managed_session->next_save_ns);
    return next_ns;
}

bool managed_session_is_settling(const struct managed_session *managed_session)
{
    return managed_session->is_stopping ||
           (awaits_start(managed_session) && managed_session->next_try_ns == 0);
}

bool managed_session_has_failed(const struct managed_session *managed_session)
{
    return awaits_start(managed_session) && managed_session->tries > 0;
}

void managed_session_get_status(const struct managed_session *managed_session,
                                struct session_status *ret)
{
    if (managed_session->session)
        session_get_status(managed_session->session, ret);
    else
        *ret = managed_session->last;
}
