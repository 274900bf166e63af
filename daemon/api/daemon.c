#include "api/daemon.h"

#include "api/dispatch.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "config.h"
#include "kernel/privileges.h"
#include "names/names.h"

#include <signal.h>
#include <unistd.h>

struct reload_chore {
    struct chore chore;
    struct daemon *daemon;
    struct configuration configuration;
};

/* Has the loop take a turn soon. */
static void daemon_wake(struct daemon *daemon)
{
    doorbell_ring(recorder_doorbell(daemon->registry.host.recorder));
}

static bool is_recording(void *context, const char *name)
{
    const struct daemon *daemon = context;
    const struct managed_session *managed_session = registry_find(&daemon->registry, name);

    return managed_session && managed_session->session;
}

static void sync_for_trigger(void *context, const char *name, void (*done)(void *), void *argument)
{
    struct daemon *daemon = context;
    const struct managed_session *managed_session = registry_find(&daemon->registry, name);
    struct pending_sync sync = {.done = done, .argument = argument};

    if (!managed_session || !managed_session->session) {
        done(argument);
        return;
    }
    text_copy(sync.name, sizeof(sync.name), name);
    sync.run = managed_session->run;
    sync.ticket = session_request(managed_session->session, SESSION_FLUSH);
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

    doorbell_clear(recorder_doorbell(daemon->registry.host.recorder));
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

static void on_progress(void *daemon)
{
    daemon_wake(daemon);
}

/* All but the sessions, which the registry follows. */
static void apply_configuration(struct daemon *daemon)
{
    const struct configuration *configuration = &daemon->configuration;

    daemon->policy.admin_group = configuration->admin_group;
    listener_admit(daemon->listener, &daemon->policy);
    disk_manager_set_limits(daemon->registry.host.disk_manager, &configuration->limits);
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

static int run_reload(struct chore *chore)
{
    struct reload_chore *reload = (struct reload_chore *)chore;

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

static void finish_reload(struct chore *chore, int result)
{
    _cleanup_free_ struct reload_chore *reload = (struct reload_chore *)chore;

    if (!reload->daemon->is_stopping)
        conclude_reload(reload->daemon, &reload->configuration, result);
    configuration_done(&reload->configuration);
}

static void begin_reload(struct daemon *daemon)
{
    struct reloads *reloads = &daemon->reloads;
    struct reload_chore *reload;

    if (reloads->begun != reloads->finished || reloads->begun == reloads->asked)
        return;
    reloads->begun = reloads->asked;
    reload = xnew(struct reload_chore);
    reload->chore = (struct chore){.run = run_reload, .finish = finish_reload};
    reload->daemon = daemon;
    chores_add(daemon->registry.host.chores, &reload->chore);
}

uint64_t daemon_reload(struct daemon *daemon)
{
    daemon->reloads.asked++;
    begin_reload(daemon);
    return daemon->reloads.asked;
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

static int open_store(struct daemon *daemon)
{
    struct managed_session_host *host = &daemon->registry.host;
    int r =
        disk_manager_open(daemon->paths.store, &daemon->configuration.limits, &host->disk_manager);

    if (r >= 0)
        r = recorder_new(host->disk_manager, &host->recorder);
    if (r >= 0)
        r = chores_new(daemon->base, &host->chores);
    if (r < 0)
        return r;
    host->configuration = &daemon->configuration;
    host->progressed = on_progress;
    host->context = daemon;
    daemon->doorbell =
        loop_on_readable(daemon->base, recorder_doorbell(host->recorder), take_turn, daemon);
    daemon->trigger_host = (struct trigger_host){
        .base = daemon->base,
        .disk_manager = host->disk_manager,
        .context = daemon,
        .is_recording = is_recording,
        .sync = sync_for_trigger,
    };
    return triggers_new(&daemon->trigger_host, &daemon->triggers);
}

static int daemon_open(struct daemon *daemon)
{
    int r = configuration_load(daemon->paths.configuration, &daemon->configuration);

    if (r < 0)
        return r;
    daemon->policy = (struct access_policy){geteuid(), group_named(READER_GROUP), NO_GROUP};
    privileges_join(daemon->policy.reader_group);
    names_list_bpf_programs();
    privileges_shed();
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
    daemon->server = server_new(daemon->base, listener_fd(daemon->listener), &daemon->policy,
                                dispatch_request, daemon);
    return 0;
}

static void daemon_done(struct daemon *daemon)
{
    struct managed_session_host *host = &daemon->registry.host;

    daemon->is_stopping = true;
    service_free(daemon->service);
    triggers_freep(&daemon->triggers);
    server_free(daemon->server);
    registry_done(&daemon->registry);
    chores_free(host->chores);
    loop_event_free(daemon->doorbell);
    recorder_freep(&host->recorder);
    disk_manager_freep(&host->disk_manager);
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
             disk_manager_store(daemon.registry.host.disk_manager));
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
