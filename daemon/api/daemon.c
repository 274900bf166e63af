/*
 * The daemon's parts, and the loop that joins them. Control thread only.
 *
 * The loop never waits for the disk. A method that must wait begins its work and is served again
 * whenever something has progressed, until it can answer. Each such turn first frees the sessions
 * that have ended, then serves the waiting requests, and last starts the sessions that should be
 * recording and are not. So `start --replace` has the first claim on the name that it freed, and
 * if it fails, or its client has gone, the old session comes back by itself.
 */
#include "api/daemon.h"

#include "api/built_in.h"
#include "api/server.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "binaries/loader.h"
#include "config.h"
#include "disk/packer.h"
#include "kernel/privileges.h"
#include "manager/service.h"
#include "manager/status.h"
#include "names/names.h"

#include <signal.h>
#include <unistd.h>

/* Reloads are numbered. All that are asked for while one is under way are met by the next. */
struct reloads {
    uint64_t asked, begun, finished;
    char *failure;        /* of the last that finished, or NULL */
    json_object *changes; /* likewise, from registry_configure() */
};

/* A trigger that waits for a round to reach the disk. */
struct pending_sync {
    char name[SESSION_NAME_MAX + 1];
    uint64_t run, ticket;
    void (*done)(void *);
    void *argument;
};

struct daemon {
    struct daemon_paths paths;
    uint64_t started_ns;
    struct configuration configuration;
    struct access_policy policy;
    bool may_sample; /* as tried at the start */
    struct reloads reloads;

    struct event_base *base;
    struct event *signals[3], *doorbell, *work_done, *retry;
    struct listener *listener;
    struct server *server;
    struct registry registry; /* it has the disk manager, the recorder and the queue */
    struct packer *packer;
    struct triggers *triggers;
    ARRAY(struct pending_sync) syncs;
    struct service *service;
    bool is_stopping;
};

struct reload_work {
    struct work work;
    struct daemon *daemon;
    struct configuration configuration;
};

/* Has the loop take a turn soon. */
static void daemon_wake(struct daemon *daemon)
{
    doorbell_ring(recorder_doorbell(daemon->registry.recorder));
}

static bool is_recording(void *context, const char *name)
{
    const struct daemon *daemon = context;
    const struct managed_session *managed = registry_find(&daemon->registry, name);

    return managed && managed->session;
}

static void sync_for_trigger(void *context, const char *name, void (*done)(void *), void *argument)
{
    struct daemon *daemon = context;
    const struct managed_session *managed = registry_find(&daemon->registry, name);
    struct pending_sync sync = {.done = done, .argument = argument};

    if (!managed || !managed->session) {
        done(argument);
        return;
    }
    text_copy(sync.name, sizeof(sync.name), name);
    sync.run = managed->run;
    sync.ticket = session_request(managed->session, SESSION_FLUSH);
    array_push(&daemon->syncs, sync);
    daemon_wake(daemon);
}

static void finish_syncs(struct daemon *daemon)
{
    for (size_t i = 0; i < daemon->syncs.count;) {
        struct pending_sync sync = daemon->syncs.items[i];

        if (!registry_has_reached(&daemon->registry, sync.name, sync.run, sync.ticket)) {
            i++;
            continue;
        }
        daemon->syncs.items[i] = daemon->syncs.items[--daemon->syncs.count];
        sync.done(sync.argument);
    }
}

static void take_turn(void *argument)
{
    struct daemon *daemon = argument;
    uint64_t next_ns, now_ns;

    doorbell_clear(recorder_doorbell(daemon->registry.recorder));
    registry_reap(&daemon->registry);
    finish_syncs(daemon);
    server_poke(daemon->server);
    next_ns = registry_resume(&daemon->registry);
    /* Again, for a reload that waits to hear how its sessions started. */
    server_poke(daemon->server);
    service_update(daemon->service);

    now_ns = monotonic_ns();
    if (next_ns != UINT64_MAX)
        loop_timer_set(daemon->retry, next_ns > now_ns ? next_ns - now_ns : 0);
}

/* All but the sessions, which the registry follows. */
static void apply_configuration(struct daemon *daemon)
{
    const struct configuration *configuration = &daemon->configuration;

    daemon->policy.admin_group = configuration->admin_group;
    listener_admit(daemon->listener, &daemon->policy);
    disk_manager_set_limits(daemon->registry.disk_manager, &configuration->limits);
    triggers_configure(daemon->triggers, &configuration->triggers, configuration->incidents);
}

static int switch_configuration(struct daemon *daemon, struct configuration *next)
{
    struct configuration old = daemon->configuration;
    int r = registry_check_configuration(&daemon->registry, next);

    if (r < 0)
        return r;
    daemon->configuration = *next;
    *next = old;
    json_object_put(daemon->reloads.changes);
    daemon->reloads.changes = json_new_object();
    registry_configure(&daemon->registry, daemon->reloads.changes);
    apply_configuration(daemon);
    log_notice("reloaded the configuration");
    return 0;
}

static int run_reload(struct work *work)
{
    struct reload_work *reload = (struct reload_work *)work;

    return configuration_load(reload->daemon->paths.configuration, &reload->configuration);
}

static void begin_reload(struct daemon *daemon);

static void conclude_reload(struct daemon *daemon, struct configuration *next, int result)
{
    struct reloads *reloads = &daemon->reloads;

    if (result >= 0)
        result = switch_configuration(daemon, next);
    free(reloads->failure);
    reloads->failure = result < 0 ? xstrdup(error_text(result)) : NULL;
    if (reloads->failure)
        log_error("keeping the old configuration: %s", reloads->failure);
    reloads->finished = reloads->begun;
    begin_reload(daemon);
    daemon_wake(daemon);
}

static void finish_reload(struct work *work, int result)
{
    _cleanup_free_ struct reload_work *reload = (struct reload_work *)work;

    if (!reload->daemon->is_stopping)
        conclude_reload(reload->daemon, &reload->configuration, result);
    configuration_done(&reload->configuration);
}

static void begin_reload(struct daemon *daemon)
{
    struct reloads *reloads = &daemon->reloads;
    struct reload_work *reload;

    if (reloads->begun != reloads->finished || reloads->begun == reloads->asked)
        return;
    reloads->begun = reloads->asked;
    reload = xnew(struct reload_work);
    reload->work = (struct work){.run = run_reload, .finish = finish_reload};
    reload->daemon = daemon;
    (void)work_queue_add(daemon->registry.queue, &reload->work);
}

/* The reload is done when `reloads.finished` reaches the result. */
static uint64_t daemon_reload(struct daemon *daemon)
{
    daemon->reloads.asked++;
    begin_reload(daemon);
    return daemon->reloads.asked;
}

/*
 * The methods. Each is called with parameters of the right types from a caller who may, and again
 * after any progress for as long as it returns METHOD_WAITS. A failure is a negative code. Those
 * that change something are logged with their caller.
 */

enum {
    METHOD_WAITS = 0, /* or has answered the request itself */
    METHOD_DONE = 1,  /* REPLY is filled in */
};

/* NAME is the session that the call names, or the default. */
typedef int method(struct daemon *daemon, struct request *request, const char *name,
                   json_object *reply);

/* A reply waits no longer than this for the desired state to be saved. */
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

static int reply_when_saved(struct request *request, const struct managed_session *managed,
                            json_object *reply)
{
    uint64_t waited_ns = managed ? monotonic_ns() - managed->save_began_ns : 0;

    if (managed && managed->is_saving && waited_ns < SAVE_WAIT_NS) {
        request_poke_after(request, SAVE_WAIT_NS - waited_ns + 10 * NS_PER_MS);
        return METHOD_WAITS;
    }
    json_set_bool(reply, "changed", request->changed);
    if (managed)
        json_set(reply, "session", status_of_session(managed));
    return METHOD_DONE;
}

static int fail_configured(const char *name, const char *remedy)
{
    return fail(-EBUSY, "the configuration owns session '%s'; %s, and run 'perfctl reload'", name,
                remedy);
}

static int choose_settings(const struct request *request, const struct managed_session *managed,
                           struct settings *ret)
{
    json_object *given = json_get(request->call.parameters, "settings", json_type_object);

    if (given) {
        int r = settings_from_json(given, ret);

        if (r < 0)
            return r;
        if (managed)
            settings_spare_history(ret, &managed->desired.settings);
    } else if (managed) {
        *ret = managed->desired.settings;
    } else {
        settings_init(ret);
    }
    if (json_get_bool(request->call.parameters, "wait") && !ret->duration_ns && !ret->pid)
        return fail(-EUSAGE, "--wait would wait for ever; add --duration or --pid");
    return 0;
}

static int replace_session(struct request *request, struct managed_session *managed,
                           const struct settings *settings)
{
    _cleanup_free_ char *difference = settings_difference(&managed->desired.settings, settings);
    int r;

    if (!json_get_bool(request->call.parameters, "replace"))
        return fail(-EBUSY,
                    "session '%s' is running with other settings (%s); start a second session "
                    "with 'perfctl start NAME', or add --replace",
                    managed->name, difference);
    r = managed_session_check(managed->registry, settings);
    if (r < 0)
        return fail_context(r, "session '%s' stays as it is", managed->name);
    managed_session_interrupt(managed, SESSION_STOP);
    request->phase = PHASE_REPLACING;
    return METHOD_WAITS;
}

static int start_session(struct daemon *daemon, const char *name, const struct settings *settings)
{
    struct managed_session *managed = registry_find(&daemon->registry, name);
    struct desired_state desired =
        desired_state_to_record(settings, managed && managed->desired.is_configured);
    int r = managed ? managed_session_start(managed, &desired)
                    : registry_start_new(&daemon->registry, name, settings);

    return r < 0 ? fail_context(r, "cannot start session '%s'", name) : 0;
}

/* METHOD_DONE once the session runs with the settings that were asked for. */
static int begin_start(struct daemon *daemon, struct request *request, const char *name)
{
    struct managed_session *managed = registry_find(&daemon->registry, name);
    struct settings settings;
    bool is_same;
    int r;

    if (managed && (managed->is_stopping || managed->removal != REMOVAL_NONE))
        return METHOD_WAITS;
    r = choose_settings(request, managed, &settings);
    if (r < 0)
        return r;
    is_same = managed && settings_equal(&managed->desired.settings, &settings);
    if (managed && managed->desired.is_configured && !is_same)
        return fail_configured(name, "start a second session, or change its section");
    if (managed && managed->session)
        return is_same ? METHOD_DONE : replace_session(request, managed, &settings);

    r = start_session(daemon, name, &settings);
    if (r < 0)
        return r;
    log_action(request,
               request->phase == PHASE_REPLACING ? "replaced session " : "started session ", name);
    request->changed = true;
    return METHOD_DONE;
}

static int method_start(struct daemon *daemon, struct request *request, const char *name,
                        json_object *reply)
{
    bool waits_for_end = json_get_bool(request->call.parameters, "wait");
    const struct managed_session *managed;

    if (request->phase != PHASE_BEGUN) {
        int r = begin_start(daemon, request, name);

        if (r != METHOD_DONE)
            return r;
    }
    managed = registry_find(&daemon->registry, name);
    if (managed && request->phase != PHASE_BEGUN)
        request->run = managed->run;
    request->phase = PHASE_BEGUN;
    if (waits_for_end && managed && managed->session && managed->run == request->run)
        return METHOD_WAITS;
    return reply_when_saved(request, managed, reply);
}

static int method_stop(struct daemon *daemon, struct request *request, const char *name,
                       json_object *reply)
{
    struct managed_session *managed = registry_find(&daemon->registry, name);

    if (request->phase == PHASE_NEW && managed && managed->desired.should_record) {
        log_action(request, "stopped session ", name);
        managed_session_stop(managed, NULL);
        request->changed = true;
    }
    request->phase = PHASE_BEGUN;
    if (managed && managed->is_stopping)
        return METHOD_WAITS;
    return reply_when_saved(request, managed, reply);
}

static int method_rotate(struct daemon *daemon, struct request *request, const char *name,
                         json_object *reply)
{
    struct session_status status;
    struct managed_session *managed;
    int r = registry_get(&daemon->registry, name, &managed);

    if (r < 0)
        return r;
    if (request->phase == PHASE_NEW) {
        if (!managed->session)
            return fail(
                -EBUSY,
                "session '%s' is not running, so it has no open segment; see 'perfctl status'",
                name);
        log_action(request, "rotated session ", name);
        request->phase = PHASE_BEGUN;
        request->changed = true;
        request->run = managed->run;
        request->ticket = session_request(managed->session, SESSION_ROTATE);
    }
    if (!registry_has_reached(&daemon->registry, name, request->run, request->ticket))
        return METHOD_WAITS;
    managed_session_get_status(managed, &status);
    if (status.state == SESSION_PAUSED)
        return fail(-EIO, "cannot rotate session '%s', which is paused: %s", name, status.reason);
    return reply_when_saved(request, managed, reply);
}

static int begin_removal(struct request *request, struct managed_session *managed)
{
    if (managed->desired.is_configured)
        return fail_configured(managed->name, "delete its section first");
    if (managed->session)
        return fail(-EBUSY, "session '%s' is running; run 'perfctl stop %s' first", managed->name,
                    managed->name);
    log_action(request, "removed session ", managed->name);
    managed_session_remove(managed);
    request->phase = PHASE_BEGUN;
    request->changed = true;
    return METHOD_WAITS;
}

static int method_remove(struct daemon *daemon, struct request *request, const char *name,
                         json_object *reply)
{
    struct managed_session *managed = registry_find(&daemon->registry, name);

    if (managed && (managed->is_stopping || managed->removal != REMOVAL_NONE))
        return METHOD_WAITS;
    if (managed && request->phase == PHASE_NEW)
        return begin_removal(request, managed);
    if (managed && managed->removal_failure)
        return fail(-EIO, "cannot remove session '%s': %s", name, managed->removal_failure);
    json_set_bool(reply, "changed", request->changed);
    return METHOD_DONE;
}

static bool is_settling(const struct registry *registry)
{
    array_for_each (managed, &registry->sessions)
        if (managed_session_is_settling(*managed))
            return true;
    return false;
}

static void report_reload(const struct daemon *daemon, json_object *reply)
{
    json_object *failed = json_set(reply, "failed", json_new_array());

    json_object_object_foreach (daemon->reloads.changes, key, value)
        json_set(reply, key, json_object_get(value));
    array_for_each (managed, &daemon->registry.sessions) {
        json_object *failure;

        if (!(*managed)->desired.is_configured || !managed_session_has_failed(*managed))
            continue;
        failure = json_append(failed, json_new_object());
        json_set_text(failure, "name", (*managed)->name);
        json_set_text(failure, "reason", (*managed)->reason);
    }
}

static int method_reload(struct daemon *daemon, struct request *request, const char *name,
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

static int method_trigger(struct daemon *daemon, struct request *request, const char *name,
                          json_object *reply)
{
    /* The answer may come before triggers_fire() returns, and frees the call. */
    _cleanup_json_ json_object *parameters = json_object_get(request->call.parameters);
    int r;

    (void)reply;
    log_action(request, "asked for an incident of ", name);
    request->is_held = true;
    r = triggers_fire(daemon->triggers, name, parameters, answer_trigger, request);
    return r < 0 ? r : METHOD_WAITS;
}

/* Each flush costs a sync and worse compression, so readers cannot force them any faster. */
#define READER_FLUSH_SPACING_NS (100 * NS_PER_MS)

static int method_status(struct daemon *daemon, struct request *request, const char *name,
                         json_object *reply)
{
    struct managed_session *only = NULL;

    if (json_get_text(request->call.parameters, "name")) {
        int r = registry_get(&daemon->registry, name, &only);

        if (r < 0)
            return r;
    }
    status_of_daemon(&daemon->registry, only, daemon->started_ns, reply);
    if (daemon->triggers)
        json_set(reply, "unsaved_incidents", triggers_list_unsaved(daemon->triggers));
    json_set_bool(reply, "may_sample", daemon->may_sample);
    json_set(reply, "capabilities", privileges_list());
    return METHOD_DONE;
}

static struct instant instant_of(const json_object *parameters, const char *key, int64_t absent)
{
    const int64_t limit_us = INT64_MAX / (int64_t)NS_PER_US;
    int64_t us = json_get_int(parameters, key);

    if (!json_get(parameters, key, json_type_int))
        return instant_at_wall(absent);
    return instant_at_wall(CLAMP(us, -limit_us, limit_us) * (int64_t)NS_PER_US);
}

static void add_segments(json_object *reply, const struct catalog *covering)
{
    json_object *segments = json_set(reply, "segments", json_new_array());

    array_for_each (entry, &covering->entries) {
        json_object *segment = json_append(segments, json_new_object());
        const struct span *span = &entry->summary.span;

        json_set_text(segment, "path", entry->path);
        json_set_text(segment, "state", entry->is_open ? "open" : "sealed");
        json_set_uint(segment, "length", entry->bytes);
        json_set_int(segment, "start_us", span_wall_start(span) / (int64_t)NS_PER_US);
        json_set_int(segment, "end_us", span_wall_end(span) / (int64_t)NS_PER_US);
        json_set_uint(segment, "samples", entry->summary.samples);
    }
}

static void release_pin(void *pin)
{
    disk_manager_unpin(pin);
}

static void pin_window(struct request *request, const struct managed_session *managed,
                       const struct window *window, json_object *reply)
{
    _cleanup_(catalog_done) struct catalog covering = {0};
    bool is_brief = json_get_bool(request->call.parameters, "brief");
    struct disk_manager *disk_manager = managed->registry->disk_manager;
    struct session_status status;

    request_attach(
        request, disk_manager_pin(disk_manager, managed->name, window, is_brief ? NULL : &covering),
        release_pin);
    json_set_text(reply, "store", disk_manager_store(disk_manager));
    managed_session_get_status(managed, &status);
    if (request->flush_wall_ns && status.state == SESSION_RUNNING)
        json_set_int(reply, "cut_us", request->flush_wall_ns / (int64_t)NS_PER_US);
    add_segments(reply, &covering);
}

/* False if it is too soon; the request is then served again when it is not. */
static bool begin_flush(const struct daemon *daemon, struct request *request,
                        struct managed_session *managed)
{
    uint64_t now_ns = monotonic_ns();

    if (access_role(&daemon->policy, request->peer) == ROLE_READER) {
        if (now_ns < managed->next_reader_flush_ns) {
            request_poke_after(request, managed->next_reader_flush_ns - now_ns + NS_PER_MS);
            return false;
        }
        managed->next_reader_flush_ns = now_ns + READER_FLUSH_SPACING_NS;
    }
    request->flush_wall_ns = wall_ns();
    request->run = managed->run;
    request->ticket = session_request(managed->session, SESSION_FLUSH);
    return true;
}

static int method_snapshot(struct daemon *daemon, struct request *request, const char *name,
                           json_object *reply)
{
    const struct window window = {instant_of(request->call.parameters, "since_us", INT64_MIN),
                                  instant_of(request->call.parameters, "until_us", INT64_MAX)};
    struct managed_session *managed;
    int r = registry_get(&daemon->registry, name, &managed);

    if (r < 0)
        return r;
    if (window.since.wall_ns >= window.until.wall_ns)
        return fail(-EUSAGE, "the window is empty; since_us must be before until_us");
    if (managed->session && !request->run && !begin_flush(daemon, request, managed))
        return METHOD_WAITS;
    if (!registry_has_reached(&daemon->registry, name, request->run, request->ticket))
        return METHOD_WAITS;
    pin_window(request, managed, &window, reply);
    return METHOD_DONE;
}

#define PARAMETERS_MAX 4

/* Every parameter may be left out or null. */
struct method_entry {
    const char *name;
    method *run;
    enum role role;
    struct parameter {
        const char *name;
        json_type type;
    } parameters[PARAMETERS_MAX];
};

static const struct {
    const char *name, *description;
} interfaces[] = {
    {VARLINK_INTERFACE, DAEMON_DESCRIPTION},
    {VARLINK_SERVICE, SERVICE_DESCRIPTION},
};

static const char *interface_description(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(interfaces); i++)
        if (streq(interfaces[i].name, name))
            return interfaces[i].description;
    return NULL;
}

static int get_info(struct daemon *daemon, struct request *request, const char *name,
                    json_object *reply)
{
    json_object *names;

    (void)daemon;
    (void)request;
    (void)name;
    json_set_text(reply, "vendor", "perfcomp");
    json_set_text(reply, "product", "perfcompd");
    json_set_text(reply, "version", PERFCOMP_VERSION);
    json_set_text(reply, "url", "man:perfcompd(8)");
    names = json_set(reply, "interfaces", json_new_array());
    for (size_t i = 0; i < ARRAY_SIZE(interfaces); i++)
        json_append(names, json_new_text(interfaces[i].name));
    return METHOD_DONE;
}

static int get_description(struct daemon *daemon, struct request *request, const char *name,
                           json_object *reply)
{
    const char *interface = json_get_text(request->call.parameters, "interface");
    const char *description = interface ? interface_description(interface) : NULL;

    (void)daemon;
    (void)name;
    if (description) {
        json_set_text(reply, "description", description);
        return METHOD_DONE;
    }
    request_answer(
        request,
        interface ? varlink_new_service_error("InterfaceNotFound", "interface", interface)
                  : varlink_new_service_error("InvalidParameter", "parameter", "interface"));
    return METHOD_WAITS;
}

/* clang-format off */
static const struct method_entry methods[] = {
    {VARLINK_INTERFACE ".Start", method_start, ROLE_ADMIN,
     {{"name", json_type_string}, {"settings", json_type_object},
      {"replace", json_type_boolean}, {"wait", json_type_boolean}}},
    {VARLINK_INTERFACE ".Stop", method_stop, ROLE_ADMIN, {{"name", json_type_string}}},
    {VARLINK_INTERFACE ".Rotate", method_rotate, ROLE_ADMIN, {{"name", json_type_string}}},
    {VARLINK_INTERFACE ".Status", method_status, ROLE_READER, {{"name", json_type_string}}},
    {VARLINK_INTERFACE ".Snapshot", method_snapshot, ROLE_READER,
     {{"name", json_type_string}, {"since_us", json_type_int},
      {"until_us", json_type_int}, {"brief", json_type_boolean}}},
    {VARLINK_INTERFACE ".Remove", method_remove, ROLE_ADMIN, {{"name", json_type_string}}},
    {VARLINK_INTERFACE ".Reload", method_reload, ROLE_ADMIN, {{0}}},
    {VARLINK_INTERFACE ".Trigger", method_trigger, ROLE_ADMIN,
     {{"name", json_type_string}, {"reason", json_type_string},
      {"before_us", json_type_int}, {"after_us", json_type_int}}},
    {VARLINK_SERVICE ".GetInfo", get_info, ROLE_READER, {{0}}},
    {VARLINK_SERVICE ".GetInterfaceDescription", get_description, ROLE_READER,
     {{"interface", json_type_string}}},
};
/* clang-format on */

static const struct method_entry *find_method(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
        if (streq(methods[i].name, name))
            return &methods[i];
    return NULL;
}

static json_object *no_such_method(const char *name)
{
    const char *dot = strrchr(name, '.');
    _cleanup_free_ char *interface = xstrndup(name, dot ? (size_t)(dot - name) : 0);

    if (dot && !interface_description(interface))
        return varlink_new_service_error("InterfaceNotFound", "interface", interface);
    return varlink_new_service_error("MethodNotFound", "method", name);
}

static bool takes_parameter(const struct method_entry *entry, const json_object *parameters,
                            const char *key, const json_object *value)
{
    for (size_t i = 0; i < PARAMETERS_MAX && entry->parameters[i].name; i++) {
        json_type type = entry->parameters[i].type;

        if (!streq(entry->parameters[i].name, key))
            continue;
        if (type == json_type_string)
            return !value || json_get_text(parameters, key);
        return !value || json_object_is_type(value, type);
    }
    return false;
}

json_object *daemon_check_call(const struct varlink_call *call)
{
    const struct method_entry *entry = find_method(call->method);

    if (!entry)
        return no_such_method(call->method);
    json_object_object_foreach (call->parameters, key, value)
        if (!takes_parameter(entry, call->parameters, key, value))
            return varlink_new_service_error("InvalidParameter", "parameter", key);
    return NULL;
}

static int call_method(struct daemon *daemon, struct request *request, json_object *reply)
{
    const struct method_entry *entry = find_method(request->call.method);
    const char *name = json_get_text(request->call.parameters, "name");
    int r = name ? session_name_check(name) : 0;

    if (access_role(&daemon->policy, request->peer) < entry->role) {
        const char *verb = strrchr(entry->name, '.') + 1;

        server_log_refusal(daemon->server, request->peer, verb);
        return fail(-EACCES,
                    "permission denied: uid %u may not call %s; run as root, or as a member of "
                    "the configuration's admin-group",
                    request->peer->uid, verb);
    }
    return r < 0 ? r : entry->run(daemon, request, name ? name : SESSION_DEFAULT, reply);
}

static void dispatch_request(void *context, struct request *request)
{
    _cleanup_json_ json_object *reply = NULL;
    json_object *error = daemon_check_call(&request->call);
    int r;

    if (error) {
        request_answer(request, error);
        return;
    }
    reply = json_new_object();
    r = call_method(context, request, reply);
    if (r < 0)
        request_answer(request, varlink_new_failure(r));
    else if (r == METHOD_DONE)
        request_answer(request, varlink_new_reply(take_ptr(&reply)));
}

static void on_hangup(void *daemon)
{
    daemon_reload(daemon);
}

static void on_termination(void *argument)
{
    const struct daemon *daemon = argument;

    event_base_loopbreak(daemon->base);
}

static int open_loop(struct daemon *daemon)
{
    daemon->base = event_base_new();
    if (!daemon->base)
        return fail_errno("cannot make the event loop");
    daemon->signals[0] = loop_on_signal(daemon->base, SIGTERM, on_termination, daemon);
    daemon->signals[1] = loop_on_signal(daemon->base, SIGINT, on_termination, daemon);
    daemon->signals[2] = loop_on_signal(daemon->base, SIGHUP, on_hangup, daemon);
    daemon->retry = loop_timer(daemon->base, take_turn, daemon);
    return 0;
}

static void finish_work(void *queue)
{
    work_queue_finish(queue);
}

static int open_store(struct daemon *daemon)
{
    /* No bound of its own: it holds one reload, and two pieces of work for each session. */
    const struct work_queue_options options = {
        .name = "slow-calls", .max = SIZE_MAX, .has_doorbell = true};
    struct registry *registry = &daemon->registry;
    int r = disk_manager_open(daemon->paths.store, &daemon->configuration.limits,
                              &registry->disk_manager);
    _cleanup_free_ char *loader = loader_find_program();

    if (r >= 0)
        r = packer_start(registry->disk_manager, loader, &daemon->packer);
    if (r >= 0)
        r = recorder_new(registry->disk_manager, &registry->recorder);
    if (r >= 0)
        r = work_queue_new(&options, &registry->queue);
    if (r < 0)
        return r;
    registry->configuration = &daemon->configuration;

    daemon->doorbell =
        loop_on_readable(daemon->base, recorder_doorbell(registry->recorder), take_turn, daemon);
    daemon->work_done = loop_on_readable(daemon->base, work_queue_doorbell(registry->queue),
                                         finish_work, registry->queue);
    const struct trigger_host trigger_host = {
        .base = daemon->base,
        .disk_manager = registry->disk_manager,
        .context = daemon,
        .is_recording = is_recording,
        .sync = sync_for_trigger,
    };
    return triggers_new(&trigger_host, &daemon->triggers);
}

static int daemon_open(struct daemon *daemon)
{
    int r = configuration_load(daemon->paths.configuration, &daemon->configuration);

    if (r < 0)
        return r;
    daemon->policy = (struct access_policy){geteuid(), group_named(READER_GROUP), NO_GROUP};
    privileges_join(daemon->policy.reader_group);
    names_list_bpf_programs();
    privileges_drop_admin();
    privileges_raise_file_limit();
    daemon->may_sample = event_kind_probe(event_kind_default()) == 0;

    r = open_loop(daemon);
    /* The socket first: a second daemon must not touch the store, and clients queue meanwhile. */
    if (r >= 0)
        r = listener_open(daemon->paths.socket, &daemon->listener);
    if (r < 0)
        return r;
    r = open_store(daemon);
    if (r < 0)
        return r;

    apply_configuration(daemon);
    daemon->server =
        server_new(daemon->base, daemon->listener, &daemon->policy, dispatch_request, daemon);
    return 0;
}

static void daemon_done(struct daemon *daemon)
{
    struct registry *registry = &daemon->registry;

    daemon->is_stopping = true;
    service_free(daemon->service);
    triggers_freep(&daemon->triggers);
    server_free(daemon->server);
    registry_done(&daemon->registry);
    loop_event_free(daemon->work_done);
    work_queue_free(registry->queue);
    loop_event_free(daemon->doorbell);
    recorder_freep(&registry->recorder);
    packer_freep(&daemon->packer);
    disk_manager_freep(&registry->disk_manager);
    /* Last: whoever sees the socket gone may start the next daemon. */
    listener_free(daemon->listener);

    loop_event_free(daemon->retry);
    for (size_t i = 0; i < ARRAY_SIZE(daemon->signals); i++)
        loop_event_free(daemon->signals[i]);
    if (daemon->base)
        event_base_free(daemon->base);
    array_free(&daemon->syncs);
    free(daemon->reloads.failure);
    json_object_put(daemon->reloads.changes);
    configuration_done(&daemon->configuration);
}

int daemon_run(const struct daemon_paths *paths)
{
    _cleanup_(daemon_done) struct daemon daemon = {.paths = *paths, .started_ns = monotonic_ns()};
    int r = daemon_open(&daemon);

    if (r < 0)
        return r;
    log_info("version %s is listening at %s, with the store %s", PERFCOMP_VERSION, paths->socket,
             disk_manager_store(daemon.registry.disk_manager));
    if (!daemon.may_sample)
        log_warning("the kernel does not let this process sample; 'perfctl doctor' says why");
    registry_load(&daemon.registry);
    (void)registry_resume(&daemon.registry);
    daemon.service = service_ready(daemon.base, &daemon.registry);
    daemon_wake(&daemon);
    if (event_base_dispatch(daemon.base) < 0)
        return fail_errno("the event loop has failed");
    log_info("shutting down");
    return 0;
}
