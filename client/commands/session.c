/* start, stop, rotate and remove. */
#include "base/alloc.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "commands/status.h"
#include "config/settings.h"
#include "unwind/arch.h"

#include <stdio.h>

struct start_options {
    bool replace, wait;
};

static const struct flag start_flags[] = {
    {"replace", 0, NULL, "restart the session if it runs with other settings", flag_switch,
     offsetof(struct start_options, replace)},
    {"wait", 0, NULL, "return only once --duration or --pid has ended it", flag_switch,
     offsetof(struct start_options, wait)},
    {0},
};

static json_object *session_of(const json_object *reply)
{
    return json_get(reply, "session", json_type_object);
}

static void print_totals(const char *name, const char *verb, const json_object *session)
{
    uint64_t lost = json_get_uint(session, "lost");

    printf("Session %s %s: %s samples", name, verb,
           format_count(json_get_uint(session, "samples")).text);
    if (lost > 0)
        printf(", %s lost", format_count(lost).text);
    printf(", %s stored.\n", format_size(json_get_uint(session, "bytes_stored")).text);
}

static void print_start(const char *name, const json_object *reply, bool waited)
{
    const json_object *session = session_of(reply);
    _cleanup_free_ char *description = status_describe_session(session);
    const char *reason = json_get_text(session, "reason");

    if (waited)
        print_totals(name, "has ended", session);
    else
        printf("Session %s is %srecording: %s.\n", name,
               json_get_bool(reply, "changed") ? "" : "already ", description);
    if (!waited && reason && reason[0])
        log_warning("%s", reason);
}

/* The daemon runs on this machine, so it has an unwinder only if this program has. */
static void warn_without_unwinder(const json_object *session)
{
    const char *stacks = json_get_text(json_get(session, "settings", json_type_object), "stacks");

    if (!UNWIND_REGISTER_MASK && stacks && streq(stacks, stacks_name(STACKS_UNWIND)))
        log_warning("this architecture has no unwinder yet, so --stacks unwind uses frame "
                    "pointers; for whole stacks, build programs with -fno-omit-frame-pointer");
}

static int call_start(const struct invocation *call, const struct settings *settings,
                      const struct start_options *options, json_object **ret)
{
    _cleanup_(client_freep) struct client *client = NULL;
    json_object *parameters;
    int r = settings_check(settings);

    if (r >= 0)
        r = command_check_store(call);
    if (r >= 0)
        r = client_connect(call->socket, &client);
    if (r < 0)
        return r;
    parameters = json_new_object();
    json_set_text(parameters, "name", call->session);
    if (settings->given)
        json_set(parameters, "settings", settings_to_request(settings));
    json_set_bool(parameters, "replace", options->replace);
    json_set_bool(parameters, "wait", options->wait);
    if (options->wait)
        client_set_timeout(client, 0);
    return client_call(client, "Start", parameters, ret);
}

static int run_start(struct invocation *call)
{
    _cleanup_json_ json_object *reply = NULL;
    struct start_options options = {0};
    struct settings settings;
    const struct flag_group groups[] = {
        settings_flags(&settings), {.flags = start_flags, .target = &options}, {0}};
    int r;

    settings_init(&settings);
    r = command_parse(call, groups);
    if (r <= 0)
        return r;
    r = call_start(call, &settings, &options, &reply);
    if (r < 0)
        return r;
    if (call->json)
        json_print(reply);
    else
        print_start(call->session, reply, options.wait);
    warn_without_unwinder(session_of(reply));
    return 0;
}

/* For the commands that take only a name. */
static int call_method(const struct invocation *call, const char *method,
                       void (*print)(const char *name, const json_object *reply))
{
    _cleanup_json_ json_object *reply = NULL;
    json_object *parameters;
    int r = command_check_store(call);

    if (r < 0)
        return r;
    parameters = json_new_object();
    json_set_text(parameters, "name", call->session);
    r = client_call_once(call->socket, method, parameters, &reply);
    if (r < 0)
        return r;
    if (call->json)
        json_print(reply);
    else
        print(call->session, reply);
    return 0;
}

static void print_stop(const char *name, const json_object *reply)
{
    if (json_get_bool(reply, "changed"))
        print_totals(name, "has stopped", session_of(reply));
    else if (session_of(reply))
        printf("Session %s is already stopped.\n", name);
    else
        printf("There is no session %s to stop; 'perfctl status' lists the sessions.\n", name);
}

static void print_rotate(const char *name, const json_object *reply)
{
    print_totals(name, "has sealed a segment. In all", session_of(reply));
}

static void print_remove(const char *name, const json_object *reply)
{
    if (json_get_bool(reply, "changed"))
        printf("Session %s and its data are removed.\n", name);
    else
        printf("There is no session %s to remove; 'perfctl status' lists the sessions.\n", name);
}

static int run_stop(struct invocation *call)
{
    int r = command_parse(call, NULL);

    return r <= 0 ? r : call_method(call, "Stop", print_stop);
}

static int run_rotate(struct invocation *call)
{
    int r = command_parse(call, NULL);

    return r <= 0 ? r : call_method(call, "Rotate", print_rotate);
}

static int run_remove(struct invocation *call)
{
    int r = command_parse(call, NULL);

    return r <= 0 ? r : call_method(call, "Remove", print_remove);
}

const struct command start_command = {
    .name = "start",
    .synopsis = "[NAME] [SETTINGS] [--replace] [--wait]",
    .summary = "begin recording, until stopped, across restarts and reboots",
    .details = "With no settings, the session's last ones are used. With any, the rest have\n"
               "their defaults, but a higher keep-time or keep-size stays.\n"
               "\n"
               "Examples:\n"
               "  perfctl start\n"
               "  perfctl start burst -F 999 --unit nginx --duration 30s --wait\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_start,
};

const struct command stop_command = {
    .name = "stop",
    .synopsis = "[NAME]",
    .summary = "end a recording, and keep its data",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_stop,
};

const struct command rotate_command = {
    .name = "rotate",
    .synopsis = "[NAME]",
    .summary = "seal the open segment, and record on into the next",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_rotate,
};

const struct command remove_command = {
    .name = "remove",
    .synopsis = "NAME",
    .summary = "delete a stopped session and its data",
    .takes = COMMAND_NEEDS_SESSION,
    .has_json = true,
    .run = run_remove,
};
