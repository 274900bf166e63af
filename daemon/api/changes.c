/* The methods that change something. Each is logged with its caller. */
#include "api/methods.h"

#include "base/log.h"
#include "manager/status.h"

/* A slow disk delays the saving of a session's intent, but not the reply for longer than this. */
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

static int reply_when_saved(struct request *request, const struct slot *slot, json_object *reply)
{
    uint64_t waited_ns = slot ? monotonic_ns() - slot->save_began_ns : 0;

    if (slot && slot->is_saving && waited_ns < SAVE_WAIT_NS) {
        request_poke_after(request, SAVE_WAIT_NS - waited_ns + 10 * NS_PER_MS);
        return METHOD_WAITS;
    }
    json_set_bool(reply, "changed", request->changed);
    if (slot)
        json_set(reply, "session", status_of_session(slot));
    return METHOD_DONE;
}

static int fail_configured(const char *name, const char *remedy)
{
    return fail(-EBUSY, "the configuration owns session '%s'; %s, and run 'perfctl reload'", name,
                remedy);
}

static int choose_settings(const struct request *request, const struct slot *slot,
                           struct settings *ret)
{
    json_object *given = json_get(request->call.parameters, "settings", json_type_object);

    if (given) {
        int r = settings_from_json(given, ret);

        if (r < 0)
            return r;
        if (slot)
            settings_spare_history(ret, &slot->intent.settings);
    } else if (slot) {
        *ret = slot->intent.settings;
    } else {
        settings_init(ret);
    }
    if (json_get_bool(request->call.parameters, "wait") && !ret->duration_ns && !ret->pid)
        return fail(-EUSAGE, "--wait would wait for ever; add --duration or --pid");
    return 0;
}

static int replace_session(struct request *request, struct slot *slot,
                           const struct settings *settings)
{
    _cleanup_free_ char *difference = settings_difference(&slot->intent.settings, settings);
    int r;

    if (!json_get_bool(request->call.parameters, "replace"))
        return fail(-EBUSY,
                    "session '%s' is running with other settings (%s); start a second session "
                    "with 'perfctl start NAME', or add --replace",
                    slot->name, difference);
    r = slot_check(slot->host, settings);
    if (r < 0)
        return fail_context(r, "session '%s' stays as it is", slot->name);
    slot_interrupt(slot, SESSION_STOP);
    request->phase = PHASE_REPLACING;
    return METHOD_WAITS;
}

static int start_session(struct daemon *daemon, const char *name, const struct settings *settings)
{
    struct slot *slot = registry_find(&daemon->registry, name);
    struct intent intent = intent_to_record(settings, slot && slot->intent.is_configured);
    int r =
        slot ? slot_start(slot, &intent) : registry_start_new(&daemon->registry, name, settings);

    return r < 0 ? fail_context(r, "cannot start session '%s'", name) : 0;
}

/* METHOD_DONE once the session runs with the settings that were asked for. */
static int begin_start(struct daemon *daemon, struct request *request, const char *name)
{
    struct slot *slot = registry_find(&daemon->registry, name);
    struct settings settings;
    bool is_same;
    int r;

    if (slot && (slot->is_stopping || slot->removal != REMOVAL_NONE))
        return METHOD_WAITS;
    r = choose_settings(request, slot, &settings);
    if (r < 0)
        return r;
    is_same = slot && settings_equal(&slot->intent.settings, &settings);
    if (slot && slot->intent.is_configured && !is_same)
        return fail_configured(name, "start a second session, or change its section");
    if (slot && slot->session)
        return is_same ? METHOD_DONE : replace_session(request, slot, &settings);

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
    const struct slot *slot;

    if (request->phase != PHASE_BEGUN) {
        int r = begin_start(daemon, request, name);

        if (r != METHOD_DONE)
            return r;
    }
    slot = registry_find(&daemon->registry, name);
    if (slot && request->phase != PHASE_BEGUN)
        request->run = slot->run;
    request->phase = PHASE_BEGUN;
    if (waits_for_end && slot && slot->session && slot->run == request->run)
        return METHOD_WAITS;
    return reply_when_saved(request, slot, reply);
}

int method_stop(struct daemon *daemon, struct request *request, const char *name,
                json_object *reply)
{
    struct slot *slot = registry_find(&daemon->registry, name);

    if (request->phase == PHASE_NEW && slot && slot->intent.should_record) {
        log_action(request, "stopped session ", name);
        slot_stop(slot, NULL);
        request->changed = true;
    }
    request->phase = PHASE_BEGUN;
    if (slot && slot->is_stopping)
        return METHOD_WAITS;
    return reply_when_saved(request, slot, reply);
}

int method_rotate(struct daemon *daemon, struct request *request, const char *name,
                  json_object *reply)
{
    struct session_status status;
    struct slot *slot;
    int r = registry_get(&daemon->registry, name, &slot);

    if (r < 0)
        return r;
    if (request->phase == PHASE_NEW) {
        if (!slot->session)
            return fail(
                -EBUSY,
                "session '%s' is not running, so it has no open segment; see 'perfctl status'",
                name);
        log_action(request, "rotated session ", name);
        request->phase = PHASE_BEGUN;
        request->changed = true;
        request->run = slot->run;
        request->ticket = session_request(slot->session, SESSION_ROTATE);
    }
    if (!registry_has_reached(&daemon->registry, name, request->run, request->ticket))
        return METHOD_WAITS;
    slot_get_status(slot, &status);
    if (status.state == SESSION_PAUSED)
        return fail(-EIO, "cannot rotate session '%s', which is paused: %s", name, status.reason);
    return reply_when_saved(request, slot, reply);
}

static int begin_removal(struct request *request, struct slot *slot)
{
    if (slot->intent.is_configured)
        return fail_configured(slot->name, "delete its section first");
    if (slot->session)
        return fail(-EBUSY, "session '%s' is running; run 'perfctl stop %s' first", slot->name,
                    slot->name);
    log_action(request, "removed session ", slot->name);
    slot_remove(slot);
    request->phase = PHASE_BEGUN;
    request->changed = true;
    return METHOD_WAITS;
}

int method_remove(struct daemon *daemon, struct request *request, const char *name,
                  json_object *reply)
{
    struct slot *slot = registry_find(&daemon->registry, name);

    if (slot && (slot->is_stopping || slot->removal != REMOVAL_NONE))
        return METHOD_WAITS;
    if (slot && request->phase == PHASE_NEW)
        return begin_removal(request, slot);
    if (slot && slot->removal_failure)
        return fail(-EIO, "cannot remove session '%s': %s", name, slot->removal_failure);
    json_set_bool(reply, "changed", request->changed);
    return METHOD_DONE;
}

static bool is_settling(const struct registry *registry)
{
    array_for_each (slot, &registry->slots)
        if (slot_is_settling(*slot))
            return true;
    return false;
}

static void report_reload(const struct daemon *daemon, json_object *reply)
{
    json_object *failed = json_set(reply, "failed", json_new_array());

    json_object_object_foreach (daemon->reloads.changes, key, value)
        json_set(reply, key, json_object_get(value));
    array_for_each (slot, &daemon->registry.slots) {
        json_object *failure;

        if (!(*slot)->intent.is_configured || !slot_has_failed(*slot))
            continue;
        failure = json_append(failed, json_new_object());
        json_set_text(failure, "name", (*slot)->name);
        json_set_text(failure, "reason", (*slot)->reason);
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
