#include "manager/managed_session.h"

#include "base/log.h"
#include "base/text.h"

/* A unit or cgroup may be only seconds behind the daemon at boot; other obstacles last longer. */
#define RETRY_FIRST_NS (2 * NS_PER_SEC)
#define RETRY_DOUBLINGS_MAX 5
#define SAVE_RETRY_NS (10 * NS_PER_SEC)

struct session_work {
    struct work work;
    struct managed_session *managed; /* the other thread reads only `name` and `host` */
    struct desired_state desired;
};

struct managed_session *managed_session_new(struct managed_session_host *host, const char *name)
{
    struct managed_session *managed = xnew(struct managed_session);

    managed->host = host;
    text_copy(managed->name, sizeof(managed->name), name);
    settings_init(&managed->desired.settings);
    managed->last.state = SESSION_STOPPED;
    return managed;
}

void managed_session_free(struct managed_session *managed)
{
    if (managed->session)
        session_free(managed->session);
    free(managed->reason);
    free(managed->removal_failure);
    free(managed);
}

static void set_reason(struct managed_session *managed, const char *reason)
{
    free(managed->reason);
    managed->reason = reason && reason[0] ? xstrdup(reason) : NULL;
}

void managed_session_load(struct managed_session *managed)
{
    struct desired_state desired;
    int r = desired_state_load(disk_manager_store(managed->host->disk_manager), managed->name,
                               &desired);

    if (r >= 0) {
        managed->desired = desired;
        managed->has_settings = true;
        return;
    }
    managed->reason = xasprintf("%s; start the session again, with its settings", error_text(r));
    managed->desired.should_record = true;
    managed->tries = 1;
    managed->next_try_ns = UINT64_MAX;
    log_error("session %s cannot resume: %s", managed->name, managed->reason);
}

static void add_work(struct managed_session *managed, struct work steps)
{
    struct session_work *added = xnew(struct session_work);

    *added = (struct session_work){steps, managed, managed->desired};
    (void)work_queue_add(managed->host->queue, &added->work);
}

static int run_save(struct work *work)
{
    const struct session_work *save = (struct session_work *)work;

    return desired_state_save(disk_manager_store(save->managed->host->disk_manager),
                              save->managed->name, &save->desired);
}

static void save_if_due(struct managed_session *managed);

static void finish_save(struct work *work, int result)
{
    struct managed_session *managed = ((struct session_work *)work)->managed;
    bool changed_meanwhile = managed->is_unsaved;

    free(work);
    if (result < 0 && managed->next_save_ns == 0)
        log_warning("a restart would forget the last change to session %s: %s; trying again",
                    managed->name, error_text(result));
    managed->is_saving = false;
    managed->is_unsaved = changed_meanwhile || result < 0;
    managed->next_save_ns =
        result >= 0 ? 0 : monotonic_ns() + (changed_meanwhile ? 0 : SAVE_RETRY_NS);
    save_if_due(managed);
    managed->host->progressed(managed->host->context);
}

static void save_if_due(struct managed_session *managed)
{
    if (!managed->is_unsaved || managed->is_saving || managed->removal != REMOVAL_NONE ||
        managed->next_save_ns > monotonic_ns())
        return;
    managed->is_unsaved = false;
    managed->is_saving = true;
    managed->save_began_ns = monotonic_ns();
    add_work(managed, (struct work){.run = run_save, .finish = finish_save});
}

void managed_session_save(struct managed_session *managed)
{
    managed->is_unsaved = true;
    if (managed->next_save_ns)
        managed->next_save_ns = monotonic_ns();
    save_if_due(managed);
}

static void adopt_desired_state(struct managed_session *managed,
                                const struct desired_state *desired)
{
    managed->desired = *desired;
    managed->has_settings = true;
    managed->tries = 0;
    managed->next_try_ns = 0;
    set_reason(managed, NULL);
    managed_session_save(managed);
}

int managed_session_check(const struct managed_session_host *host, const struct settings *settings)
{
    int r = configuration_allows(host->configuration, settings);

    return r < 0 ? r : session_check(settings);
}

int managed_session_start(struct managed_session *managed, const struct desired_state *desired)
{
    struct managed_session_host *host = managed->host;
    const struct session_plan plan = {
        managed->name, &desired->settings, &host->configuration->labels,
        desired_state_time_left_ns(desired, managed->host->disk_manager)};
    int r = configuration_allows(host->configuration, &desired->settings);

    if (r < 0)
        return r;
    if (host->running == SESSIONS_RUNNING_MAX)
        return fail(-ENOBUFS, "%d sessions are running, which is the limit; stop one",
                    SESSIONS_RUNNING_MAX);
    r = session_start(host->recorder, &plan, &managed->session);
    if (r < 0)
        return r;
    host->running++;
    managed->run = ++host->runs;
    adopt_desired_state(managed, desired);
    return 0;
}

void managed_session_interrupt(struct managed_session *managed, enum session_request how)
{
    if (!managed->session || managed->is_stopping)
        return;
    managed->is_stopping = true;
    (void)session_request(managed->session, how);
}

void managed_session_set_desired_state(struct managed_session *managed,
                                       const struct desired_state *desired)
{
    if (!desired->should_record || !settings_equal(&managed->desired.settings, &desired->settings))
        managed_session_interrupt(managed, SESSION_STOP);
    adopt_desired_state(managed, desired);
}

void managed_session_stop(struct managed_session *managed, const char *reason)
{
    struct desired_state desired = managed->desired;

    desired.should_record = false;
    managed_session_set_desired_state(managed, &desired);
    set_reason(managed, reason);
}

static int run_removal(struct work *work)
{
    const struct managed_session *managed = ((struct session_work *)work)->managed;
    int r = desired_state_delete(disk_manager_store(managed->host->disk_manager), managed->name);

    return r < 0 ? r : disk_manager_remove(managed->host->disk_manager, managed->name);
}

static void finish_removal(struct work *work, int result)
{
    struct managed_session *managed = ((struct session_work *)work)->managed;

    free(work);
    managed->removal_failure = result < 0 ? xstrdup(error_text(result)) : NULL;
    managed->removal = result < 0 ? REMOVAL_NONE : REMOVAL_DONE;
    managed->host->progressed(managed->host->context);
}

void managed_session_remove(struct managed_session *managed)
{
    free(take_ptr(&managed->removal_failure));
    managed->desired.should_record = false;
    managed->removal = REMOVAL_BEGUN;
    add_work(managed, (struct work){.run = run_removal, .finish = finish_removal});
}

static void end_by_itself(struct managed_session *managed, const char *reason)
{
    log_notice("session %s has stopped: %s", managed->name, reason);
    managed_session_stop(managed, reason);
}

void managed_session_reap(struct managed_session *managed)
{
    bool was_asked = managed->is_stopping;

    /* A reload has claimed the name in the meantime. */
    if (managed->removal == REMOVAL_DONE && managed->desired.is_configured)
        managed->removal = REMOVAL_NONE;
    if (!managed->session)
        return;
    session_get_status(managed->session, &managed->last);
    if (managed->last.state != SESSION_STOPPED)
        return;
    session_free(take_ptr(&managed->session));
    managed->host->running--;
    managed->is_stopping = false;
    if (!was_asked)
        end_by_itself(managed, managed->last.reason);
}

static void try_to_start(struct managed_session *managed)
{
    const char *why_over = desired_state_why_over(&managed->desired, managed->host->disk_manager);
    int r;

    if (why_over) {
        end_by_itself(managed, why_over);
        return;
    }
    r = managed_session_start(managed, &managed->desired);
    if (r >= 0) {
        log_info("session %s is recording", managed->name);
        return;
    }
    if (!managed->reason || !streq(managed->reason, error_text(r)))
        log_error("cannot start session %s: %s", managed->name, error_text(r));
    set_reason(managed, error_text(r));
    managed->next_try_ns =
        monotonic_ns() + (RETRY_FIRST_NS << MIN(managed->tries, RETRY_DOUBLINGS_MAX));
    managed->tries++;
}

static bool awaits_start(const struct managed_session *managed)
{
    return managed->desired.should_record && !managed->session && managed->removal == REMOVAL_NONE;
}

uint64_t managed_session_resume(struct managed_session *managed)
{
    uint64_t next_ns = UINT64_MAX;

    if (awaits_start(managed) && managed->next_try_ns <= monotonic_ns())
        try_to_start(managed);
    save_if_due(managed);

    if (awaits_start(managed))
        next_ns = managed->next_try_ns;
    if (managed->is_unsaved && !managed->is_saving && managed->removal == REMOVAL_NONE)
        next_ns = MIN(next_ns, managed->next_save_ns);
    return next_ns;
}

bool managed_session_is_settling(const struct managed_session *managed)
{
    return managed->is_stopping || (awaits_start(managed) && managed->next_try_ns == 0);
}

bool managed_session_has_failed(const struct managed_session *managed)
{
    return awaits_start(managed) && managed->tries > 0;
}

void managed_session_get_status(const struct managed_session *managed, struct session_status *ret)
{
    if (managed->session)
        session_get_status(managed->session, ret);
    else
        *ret = managed->last;
}
