#include "manager/registry.h"

#include "base/text.h"

#define SECTION_GONE "its section is no longer in the configuration"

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

    return managed ? managed
                   : add_managed_session(registry, managed_session_new(&registry->host, name));
}

int registry_start_new(struct registry *registry, const char *name, const struct settings *settings)
{
    struct desired_state desired = desired_state_to_record(settings, false);
    struct managed_session *managed;
    int r;

    if (registry->sessions.count >= MANAGED_SESSIONS_MAX)
        return fail(-ENOBUFS, "there are %d sessions, which is the limit; use 'perfctl remove'",
                    MANAGED_SESSIONS_MAX);
    managed = managed_session_new(&registry->host, name);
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
    const struct configuration *configuration = registry->host.configuration;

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
    if (configuration_session(registry->host.configuration, name) &&
        (!managed->desired.should_record ||
         desired_state_why_over(&managed->desired, managed->host->disk_manager)))
        managed->desired.is_configured = false;
}

void registry_load(struct registry *registry)
{
    _cleanup_(session_names_done) struct session_names saved = {0};
    _cleanup_(session_names_done) struct session_names stored = {0};
    _cleanup_json_ json_object *changes = json_new_object();

    desired_state_list(disk_manager_store(registry->host.disk_manager), &saved);
    array_for_each (name, &saved.list)
        if (registry->sessions.count < MANAGED_SESSIONS_MAX)
            load_managed_session(registry, *name);
    disk_manager_list_sessions(registry->host.disk_manager, &stored);
    array_for_each (name, &stored.list)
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
    if (registry->host.queue)
        work_queue_drain(registry->host.queue);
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

const char *registry_find_stuck(const struct registry *registry, uint64_t patience_ns)
{
    array_for_each (managed, &registry->sessions)
        if ((*managed)->session && !session_is_healthy((*managed)->session, patience_ns))
            return (*managed)->name;
    return NULL;
}
