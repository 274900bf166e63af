#include "manager/registry.h"

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"

/* A unit or cgroup may be only seconds behind the daemon at boot; other obstacles last longer. */
#define RETRY_FIRST_NS (2 * NS_PER_SEC)
#define RETRY_DOUBLINGS_MAX 5
#define SAVE_RETRY_NS (10 * NS_PER_SEC)

#define SECTION_GONE "its section is no longer in the configuration"

struct session_work {
    struct work work;
    struct managed_session *managed; /* the other thread reads only `name` and `registry` */
    struct desired_state desired;
};

static struct managed_session *managed_session_new(struct registry *registry, const char *name)
{
    struct managed_session *managed = xnew(struct managed_session);

    managed->registry = registry;
    text_copy(managed->name, sizeof(managed->name), name);
    settings_init(&managed->desired.settings);
    managed->last.state = SESSION_STOPPED;
    return managed;
}

/* Waits for its session to end. None of its work may be queued. */
static void managed_session_free(struct managed_session *managed)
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

/* Blocks. Takes up the saved desired state; if that cannot be read, the session has failed. */
static void managed_session_load(struct managed_session *managed)
{
    struct desired_state desired;
    int r = desired_state_load(disk_manager_store(managed->registry->disk_manager), managed->name,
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
    (void)work_queue_add(managed->registry->queue, &added->work);
}

static int run_save(struct work *work)
{
    const struct session_work *save = (struct session_work *)work;

    return desired_state_save(disk_manager_store(save->managed->registry->disk_manager),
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
    doorbell_ring(recorder_doorbell(managed->registry->recorder));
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

/* Saves the desired state even if it has not changed. */
static void managed_session_save(struct managed_session *managed)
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

int managed_session_check(const struct registry *registry, const struct settings *settings)
{
    int r = configuration_allows(registry->configuration, settings);

    return r < 0 ? r : session_check(settings);
}

int managed_session_start(struct managed_session *managed, const struct desired_state *desired)
{
    struct registry *registry = managed->registry;
    const struct session_plan plan = {
        managed->name, &desired->settings, &registry->configuration->labels,
        desired_state_time_left_ns(desired, managed->registry->disk_manager)};
    int r = configuration_allows(registry->configuration, &desired->settings);

    if (r < 0)
        return r;
    if (registry->running == SESSIONS_RUNNING_MAX)
        return fail(-ENOBUFS, "%d sessions are running, which is the limit; stop one",
                    SESSIONS_RUNNING_MAX);
    r = session_start(registry->recorder, &plan, &managed->session);
    if (r < 0)
        return r;
    registry->running++;
    managed->run = ++registry->runs;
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

/* Ends a session that does not fit DESIRED. managed_session_resume() starts the next. */
static void managed_session_set_desired_state(struct managed_session *managed,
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
    int r =
        desired_state_delete(disk_manager_store(managed->registry->disk_manager), managed->name);

    return r < 0 ? r : disk_manager_remove(managed->registry->disk_manager, managed->name);
}

static void finish_removal(struct work *work, int result)
{
    struct managed_session *managed = ((struct session_work *)work)->managed;

    free(work);
    managed->removal_failure = result < 0 ? xstrdup(error_text(result)) : NULL;
    managed->removal = result < 0 ? REMOVAL_NONE : REMOVAL_DONE;
    doorbell_ring(recorder_doorbell(managed->registry->recorder));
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

/* Frees a session that has ended. */
static void managed_session_reap(struct managed_session *managed)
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
    managed->registry->running--;
    managed->is_stopping = false;
    if (!was_asked)
        end_by_itself(managed, managed->last.reason);
}

static void try_to_start(struct managed_session *managed)
{
    const char *why_over =
        desired_state_why_over(&managed->desired, managed->registry->disk_manager);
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

/* Starts and saves whatever is due. Returns when to call again, or UINT64_MAX. */
static uint64_t managed_session_resume(struct managed_session *managed)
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

/* All sessions */

struct managed_session *registry_find(const struct registry *registry, const char *name)
{
    array_for_each (managed, &registry->sessions)
        if (streq((*managed)->name, name))
            return *managed;
    return NULL;
}

int registry_get(const struct registry *registry, const char *name, struct managed_session **ret)
{
    struct suggestion suggestion = {.typed = name};

    *ret = registry_find(registry, name);
    if (*ret)
        return 0;
    array_for_each (managed, &registry->sessions)
        suggestion_offer(&suggestion, (*managed)->name);
    if (suggestion.nearest)
        return fail(-ESRCH, "there is no session '%s'; did you mean '%s'?", name,
                    suggestion.nearest);
    return fail(
        -ESRCH,
        "there is no session '%s'; 'perfctl start' begins one, and 'perfctl status' lists them",
        name);
}

static int compare_sessions(const void *a, const void *b)
{
    return strcmp((*(struct managed_session *const *)a)->name,
                  (*(struct managed_session *const *)b)->name);
}

static struct managed_session *add_managed_session(struct registry *registry,
                                                   struct managed_session *managed)
{
    array_push(&registry->sessions, managed);
    array_sort(&registry->sessions, compare_sessions);
    return managed;
}

static struct managed_session *find_or_add(struct registry *registry, const char *name)
{
    struct managed_session *managed = registry_find(registry, name);

    return managed ? managed : add_managed_session(registry, managed_session_new(registry, name));
}

int registry_start_new(struct registry *registry, const char *name, const struct settings *settings)
{
    struct desired_state desired = desired_state_to_record(settings, false);
    struct managed_session *managed;
    int r;

    if (registry->sessions.count >= MANAGED_SESSIONS_MAX)
        return fail(-ENOBUFS, "there are %d sessions, which is the limit; use 'perfctl remove'",
                    MANAGED_SESSIONS_MAX);
    managed = managed_session_new(registry, name);
    r = managed_session_start(managed, &desired);
    if (r < 0)
        managed_session_free(managed);
    else
        add_managed_session(registry, managed);
    return r;
}

int registry_check_configuration(const struct registry *registry, const struct configuration *next)
{
    array_for_each (session, &next->sessions) {
        const struct managed_session *managed = registry_find(registry, session->name);
        _cleanup_free_ char *why = NULL;
        int r;

        if (!managed || !managed->session ||
            settings_equal(&managed->desired.settings, &session->settings))
            continue;
        r = session_check(&session->settings);
        if (r >= 0)
            continue;
        why = xstrdup(error_text(r));
        return fail(-EUSAGE, "%s: [session %s]: %s", session->place, session->name, why);
    }
    return 0;
}

/* Returns the kind of change, or NULL if no recording begins or ends. */
static const char *release_managed_session(struct managed_session *managed)
{
    bool was_recording = managed->desired.should_record;

    managed->desired.is_configured = false;
    managed_session_stop(managed, SECTION_GONE);
    return was_recording ? "stopped" : NULL;
}

static const char *configure_managed_session(struct managed_session *managed,
                                             const struct settings *settings)
{
    struct desired_state desired = desired_state_to_record(settings, true);
    bool is_same = managed->has_settings && settings_equal(&managed->desired.settings, settings);
    bool had_session = managed->session && !managed->is_stopping;

    if (is_same && managed->desired.is_configured)
        return NULL;
    if (is_same && had_session)
        desired.began = managed->desired.began;
    /* A stop lasts until a start, or the daemon's next. */
    if (managed->desired.is_configured)
        desired.should_record = managed->desired.should_record;
    managed_session_set_desired_state(managed, &desired);
    if (!desired.should_record || (is_same && had_session))
        return NULL;
    return had_session ? "restarted" : "started";
}

void registry_configure(struct registry *registry, json_object *changes)
{
    const struct configuration *configuration = registry->configuration;

    json_set(changes, "started", json_new_array());
    json_set(changes, "restarted", json_new_array());
    json_set(changes, "stopped", json_new_array());
    array_for_each (session, &configuration->sessions)
        find_or_add(registry, session->name);

    array_for_each (item, &registry->sessions) {
        struct managed_session *managed = *item;
        const struct settings *settings = configuration_session(configuration, managed->name);
        const char *change = NULL;

        if (settings)
            change = configure_managed_session(managed, settings);
        else if (managed->desired.is_configured)
            change = release_managed_session(managed);
        if (change)
            json_append(json_get(changes, change, json_type_array), json_new_text(managed->name));
        /* What kept it from starting may just have been mended. */
        if (managed->has_settings)
            managed->next_try_ns = 0;
        if (managed->session && !managed->is_stopping)
            session_set_labels(managed->session, &configuration->labels);
    }
}

/* A configured session starts afresh with the daemon, unless a duration of it is still running. */
static void load_managed_session(struct registry *registry, const char *name)
{
    struct managed_session *managed = find_or_add(registry, name);

    managed_session_load(managed);
    if (configuration_session(registry->configuration, name) &&
        (!managed->desired.should_record ||
         desired_state_why_over(&managed->desired, managed->registry->disk_manager)))
        managed->desired.is_configured = false;
}

void registry_load(struct registry *registry)
{
    _cleanup_(string_list_done) struct string_list saved = {0};
    _cleanup_(string_list_done) struct string_list stored = {0};
    _cleanup_json_ json_object *changes = json_new_object();

    desired_state_list(disk_manager_store(registry->disk_manager), &saved);
    array_for_each (name, &saved)
        if (registry->sessions.count < MANAGED_SESSIONS_MAX)
            load_managed_session(registry, *name);
    disk_manager_list_sessions(registry->disk_manager, &stored);
    array_for_each (name, &stored)
        if (registry->sessions.count < MANAGED_SESSIONS_MAX && session_name_check(*name) >= 0)
            find_or_add(registry, *name);
    registry_configure(registry, changes);
}

void registry_done(struct registry *registry)
{
    array_for_each (managed, &registry->sessions) {
        managed_session_reap(*managed);
        /* Somebody may have emptied the store since it was saved. */
        if ((*managed)->session || (*managed)->is_unsaved)
            managed_session_save(*managed);
        managed_session_interrupt(*managed, SESSION_SHUTDOWN);
    }
    if (registry->queue)
        work_queue_drain(registry->queue);
    array_for_each (managed, &registry->sessions)
        managed_session_free(*managed);
    array_free(&registry->sessions);
}

void registry_reap(struct registry *registry)
{
    size_t kept = 0;

    array_for_each (managed, &registry->sessions) {
        managed_session_reap(*managed);
        if ((*managed)->removal == REMOVAL_DONE)
            managed_session_free(*managed);
        else
            registry->sessions.items[kept++] = *managed;
    }
    registry->sessions.count = kept;
}

uint64_t registry_resume(struct registry *registry)
{
    uint64_t next_ns = UINT64_MAX;

    array_for_each (managed, &registry->sessions) {
        uint64_t due_ns = managed_session_resume(*managed);

        next_ns = MIN(next_ns, due_ns);
    }
    return next_ns;
}

bool registry_has_reached(const struct registry *registry, const char *name, uint64_t run,
                          uint64_t ticket)
{
    const struct managed_session *managed = registry_find(registry, name);

    return !managed || !managed->session || managed->run != run ||
           session_has_reached(managed->session, ticket);
}
