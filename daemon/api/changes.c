/* The methods that change something. Each is logged with its caller. */
#include "api/methods.h"

#include "base/log.h"
#include "manager/status.h"

/* A slow disk delays the saving of a session's desired state, but not the reply for longer than
 * this. */
#define SAVE_WAIT_NS (3 * NS_PER_SEC)

enum phase {
    PHASE_NEW,
    PHASE_REPLACING, /* the old session has been told to end */
    PHASE_BEGUN,
};

static void log_action(const struct request *request, const char *action, const char *name)
{
    log_notice("uid %u (pid %d) %s%s", request->peer->uid, request->peer->pid, action, name);
}

static int reply_when_saved(struct request *request, const struct managed_session *managed_session,
                            json_object *reply)
{
    uint64_t waited_ns = managed_session ? monotonic_ns() - managed_session->save_began_ns : 0;

    if (managed_session && managed_session->is_saving && waited_ns < SAVE_WAIT_NS) {
        request_poke_after(request, SAVE_WAIT_NS - waited_ns + 10 * NS_PER_MS);
        return METHOD_WAITS;
    }
    json_set_bool(reply, "changed", request->changed);
    if (managed_session)
        json_set(reply, "session", status_of_session(managed_session));
    return METHOD_DONE;
}

static int fail_configured(const char *name, const char *remedy)
{
    return fail(-EBUSY, "the configuration owns session '%s'; %s, and run 'perfctl reload'", name,
                remedy);
}

static int choose_settings(const struct request *request,
                           const struct managed_session *managed_session, struct settings *ret)
{
    json_object *given = json_get(request->call.parameters, "settings", json_type_object);

    if (given) {
        int r = settings_from_json(given, ret);

        if (r < 0)
            return r;
        if (managed_session)
            settings_spare_history(ret, &managed_session->desired_state.settings);
    } else if (managed_session) {
        *ret = managed_session->desired_state.settings;
    } else {
        settings_init(ret);
    }
    if (json_get_bool(request->call.parameters, "wait") && !ret->duration_ns && !ret->pid)
        return fail(-EUSAGE, "--wait would wait for ever; add --duration or --pid");
    return 0;
}

static int replace_session(struct request *request, struct managed_session *managed_session,
                           const struct settings *settings)
{
    _cleanup_free_ char *difference =
        settings_difference(&managed_session->desired_state.settings, settings);
    int r;

    if (!json_get_bool(request->call.parameters, "replace"))
        return fail(-EBUSY,
                    "session '%s' is running with other settings (%s); start a second session "
                    "with 'perfctl start NAME', or add --replace",
                    managed_session->name, difference);
    r = managed_session_check(managed_session->host, settings);
    if (r < 0)
        return fail_context(r, "session '%s' stays as it is", managed_session->name);
    managed_session_interrupt(managed_session, SESSION_STOP);
    request->phase = PHASE_REPLACING;
    return METHOD_WAITS;
}

static int start_session(struct daemon *daemon, const char *name, const struct settings *settings)
{
    struct managed_session *managed_session = registry_find(&daemon->registry, name);
    struct desired_state desired_state = desired_state_to_record(
        settings, managed_session && managed_session->desired_state.is_configured);
    int r = managed_session ? managed_session_start(managed_session, &desired_state)
                            : registry_start_new(&daemon->registry, name, settings);

    return r < 0 ? fail_context(r, "cannot start session '%s'", name) : 0;
}

/* METHOD_DONE once the session runs with the settings that were asked for. */
static int begin_start(struct daemon *daemon, struct request *request, const char *name)
{
    struct managed_session *managed_session = registry_find(&daemon->registry, name);
    struct settings settings;
    bool is_same;
    int r;

    if (managed_session &&
        (managed_session->is_stopping || managed_session->removal != REMOVAL_NONE))
        return METHOD_WAITS;
    r = choose_settings(request, managed_session, &settings);
    if (r < 0)
        return r;
    is_same =
        managed_session && settings_equal(&managed_session->desired_state.settings, &settings);
    if (managed_session && managed_session->desired_state.is_configured && !is_same)
        return fail_configured(name, "start a second session, or change its section");
    if (managed_session && managed_session->session)
        return is_same ? METHOD_DONE : replace_session(request, managed_session, &settings);

    r = start_session(daemon, name, &settings);
    if (r < 0)
        return r;
    log_action(request,
               request->phase == PHASE_REPLACING ? "replaced session " : "started session ", name);
    request->changed = true;
    return METHOD_DONE;
}

int method_start(struct daemon *daemon, struct request *request, const char *name,
                 json_object *reply)
{
    bool waits_for_end = json_get_bool(request->call.parameters, "wait");
    const struct managed_session *managed_session;

    if (request->phase != PHASE_BEGUN) {
        int r = begin_start(daemon, request, name);

        if (r != METHOD_DONE)
            return r;
    }
    managed_session = registry_find(&daemon->registry, name);
    if (managed_session && request->phase != PHASE_BEGUN)
        request->run = managed_session->run;
    request->phase = PHASE_BEGUN;
    if (waits_for_end && managed_session && managed_session->session &&
        managed_session->run == request->run)
        return METHOD_WAITS;
    return reply_when_saved(request, managed_session, reply);
}

int method_stop(struct daemon *daemon, struct request *request, const char *name,
                json_object *reply)
{
    struct managed_session *managed_session = registry_find(&daemon->registry, name);

    if (request->phase == PHASE_NEW && managed_session &&
        managed_session->desired_state.should_record) {
        log_action(request, "stopped session ", name);
        managed_session_stop(managed_session, NULL);
        request->changed = true;
    }
    request->phase = PHASE_BEGUN;
    if (managed_session && managed_session->is_stopping)
        return METHOD_WAITS;
    return reply_when_saved(request, managed_session, reply);
}

int method_rotate(struct daemon *daemon, struct request *request, const char *name,
                  json_object *reply)
{
    struct session_status status;
    struct managed_session *managed_session;
    int r = registry_get(&daemon->registry, name, &managed_session);

    if (r < 0)
        return r;
    if (request->phase == PHASE_NEW) {
        if (!managed_session->session)
            return fail(
                -EBUSY,
                "session '%s' is not running, so it has no open segment; see 'perfctl status'",
                name);
        log_action(request, "rotated session ", name);
        request->phase = PHASE_BEGUN;
        request->changed = true;
        request->run = managed_session->run;
        request->ticket = session_request(managed_session->session, SESSION_ROTATE);
    }
    if (!registry_has_reached(&daemon->registry, name, request->run, request->ticket))
        return METHOD_WAITS;
    managed_session_get_status(managed_session, &status);
    if (status.state == SESSION_PAUSED)
        return fail(-EIO, "cannot rotate session '%s', which is paused: %s", name, status.reason);
    return reply_when_saved(request, managed_session, reply);
}

static int begin_removal(struct request *request, struct managed_session *managed_session)
{
    if (managed_session->desired_state.is_configured)
        return fail_configured(managed_session->name, "delete its section first");
    if (managed_session->session)
        return fail(-EBUSY, "session '%s' is running; run 'perfctl stop %s' first",
                    managed_session->name, managed_session->name);
    log_action(request, "removed session ", managed_session->name);
    managed_session_remove(managed_session);
    request->phase = PHASE_BEGUN;
    request->changed = true;
    return METHOD_WAITS;
}

int method_remove(struct daemon *daemon, struct request *request, const char *name,
                  json_object *reply)
{
    struct managed_session *managed_session = registry_find(&daemon->registry, name);

    if (managed_session &&
        (managed_session->is_stopping || managed_session->removal != REMOVAL_NONE))
        return METHOD_WAITS;
    if (managed_session && request->phase == PHASE_NEW)
        return begin_removal(request, managed_session);
    if (managed_session && managed_session->removal_failure)
        return fail(-EIO, "cannot remove session '%s': %s", name, managed_session->removal_failure);
    json_set_bool(reply, "changed", request->changed);
    return METHOD_DONE;
}

static bool is_settling(const struct registry *registry)
{
    array_for_each (managed_session, &registry->managed_sessions)
        if (managed_session_is_settling(*managed_session))
            return true;
    return false;
}

static void report_reload(const struct daemon *daemon, json_object *reply)
{
    json_object *failed = json_set(reply, "failed", json_new_array());

    json_object_object_foreach (daemon->reloads.changes, key, value)
        json_set(reply, key, json_object_get(value));
    array_for_each (managed_session, &daemon->registry.managed_sessions) {
        json_object *failure;

        if (!(*managed_session)->desired_state.is_configured ||
            !managed_session_has_failed(*managed_session))
            continue;
        failure = json_append(failed, json_new_object());
        json_set_text(failure, "name", (*managed_session)->name);
        json_set_text(failure, "reason", (*managed_session)->reason);
    }
}

int method_reload(struct daemon *daemon, struct request *request, const char *name,
                  json_object *reply)
{
    (void)name;
    if (request->phase == PHASE_NEW) {
        log_action(request, "asked for a reload", "");
        request->phase = PHASE_BEGUN;
        request->ticket = daemon_reload(daemon);
    }
    if (daemon->reloads.finished < request->ticket)
        return METHOD_WAITS;
    if (daemon->reloads.failure)
        return fail(-EUSAGE, "the old configuration stays: %s", daemon->reloads.failure);
    if (is_settling(&daemon->registry))
        return METHOD_WAITS;
    report_reload(daemon, reply);
    return METHOD_DONE;
}

static void answer_trigger(void *request, int result, json_object *reply)
{
    request_answer(request, result < 0 ? varlink_new_failure(result) : varlink_new_reply(reply));
}

int method_trigger(struct daemon *daemon, struct request *request, const char *name,
                   json_object *reply)
{
    /* The answer may come before triggers_fire() returns, and frees the call. */
    _cleanup_json_ json_object *parameters = json_object_get(request->call.parameters);
    int r;

    (void)reply;
    log_action(request, "asked for an incident of ", name);
    request->is_held = true;
    r = triggers_fire(daemon->triggers, parameters, answer_trigger, request);
    return r < 0 ? r : METHOD_WAITS;
}
