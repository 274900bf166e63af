#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "commands/command.h"

#include <stdio.h>
#include <unistd.h>

#define UNSET UINT64_MAX
#define POLL_US 50000
#define STATUS_INTERVAL_NS (500 * NS_PER_MS)
#define SAVE_PATIENCE_NS (2 * NS_PER_MIN)

struct options {
    const char *reason;
    uint64_t before_ns, after_ns;
    bool wait;
};

/* Unlike flag_duration, this takes 0. */
static int set_duration(void *field, const char *value)
{
    return parse_duration(value, field);
}

static const struct flag flags[] = {
    {"reason", 0, "TEXT", "why; it is kept with the incident", flag_text,
     offsetof(struct options, reason)},
    {"before", 0, "DURATION", "how much of the past to save (5m)", set_duration,
     offsetof(struct options, before_ns)},
    {"after", 0, "DURATION", "how much of what follows to save (10s)", set_duration,
     offsetof(struct options, after_ns)},
    {"wait", 0, NULL, "return only when the file has been written", flag_switch,
     offsetof(struct options, wait)},
    {0},
};

static json_object *parameters_of(const struct invocation *call, const struct options *options)
{
    json_object *parameters = json_new_object();

    json_set_text(parameters, "name", call->session);
    if (options->reason)
        json_set_text(parameters, "reason", options->reason);
    if (options->before_ns != UNSET)
        json_set_uint(parameters, "before_us", options->before_ns / NS_PER_US);
    if (options->after_ns != UNSET)
        json_set_uint(parameters, "after_us", options->after_ns / NS_PER_US);
    return parameters;
}

static uint64_t time_left_ns(const json_object *reply)
{
    int64_t left_us = json_get_int(reply, "end_us") - wall_ns() / (int64_t)NS_PER_US;

    return left_us > 0 ? (uint64_t)left_us * NS_PER_US : 0;
}

enum incident_state {
    INCIDENT_PENDING, /* or the daemon does not say */
    INCIDENT_FAILED,
    INCIDENT_SAVED,
};

static enum incident_state ask_for_state(const struct invocation *call, const char *path)
{
    _cleanup_json_ json_object *status = NULL;
    json_object *unsaved;

    if (command_get_status(call, NULL, &status) < 0)
        return INCIDENT_PENDING;
    unsaved = json_get(status, "unsaved_incidents", json_type_array);
    for (size_t i = 0; i < json_count(unsaved); i++) {
        const json_object *incident = json_object_array_get_idx(unsaved, i);

        if (streq(json_get_text(incident, "path") ?: "", path))
            return json_get_bool(incident, "pending") ? INCIDENT_PENDING : INCIDENT_FAILED;
    }
    return unsaved ? INCIDENT_SAVED : INCIDENT_PENDING;
}

/*
 * The file is the quickest sign, but only the daemon knows of one that failed, or that is in a
 * store which this process cannot see. No connection is held, so the daemon may restart meanwhile.
 */
static int wait_until_saved(const struct invocation *call, const char *path, uint64_t left_ns)
{
    uint64_t ask_ns = monotonic_ns() + left_ns, deadline_ns = ask_ns + SAVE_PATIENCE_NS;
    enum incident_state state = INCIDENT_PENDING;

    while (access(path, F_OK) < 0) {
        if (state == INCIDENT_SAVED) {
            log_warning("the incident was saved, but its file is not to be seen here (%s); the "
                        "daemon has other mounts or rights, or the file has expired",
                        strerror(errno));
            return 0;
        }
        if (state == INCIDENT_FAILED || monotonic_ns() > deadline_ns)
            return fail(-EIO, "%s was not written; see the daemon's log", path);
        usleep(POLL_US);
        if (monotonic_ns() >= ask_ns) {
            state = ask_for_state(call, path);
            ask_ns = monotonic_ns() + STATUS_INTERVAL_NS;
        }
    }
    return 0;
}

static void print_reply(const json_object *reply, const char *path, bool waited)
{
    _cleanup_free_ char *printable = text_printable(path);
    uint64_t left_ns = time_left_ns(reply);

    if (!json_get_bool(reply, "changed"))
        log_notice("no new incident during the cool-down of this one");
    else if (!waited)
        log_notice("the incident is on record, and will be written in %s",
                   format_duration(ALIGN_UP(left_ns + 1, NS_PER_SEC)).text);
    (void)puts(printable);
}

static int run_trigger(struct invocation *call)
{
    struct options options = {.before_ns = UNSET, .after_ns = UNSET};
    _cleanup_json_ json_object *reply = NULL;
    const char *path;
    int r =
        command_parse(call, (const struct flag_group[]){{.flags = flags, .target = &options}, {0}});

    if (r <= 0)
        return r;
    r = command_check_store(call);
    if (r >= 0)
        r = client_call_once(call->socket, "Trigger", parameters_of(call, &options), &reply);
    if (r < 0)
        return r;
    path = json_get_text(reply, "path");
    if (!path)
        return fail(-EPROTO, "the daemon's reply has no path; use a perfctl of its version");
    r = options.wait ? wait_until_saved(call, path, time_left_ns(reply)) : 0;
    if (r < 0)
        return r;
    if (call->json)
        json_print(reply);
    else
        print_reply(reply, path, options.wait);
    return 0;
}

const struct command trigger_command = {
    .name = "trigger",
    .synopsis = "[NAME] [--reason TEXT]",
    .summary = "save the time around now as an incident",
    .details = "NAME is a [trigger NAME] of the configuration, or else a session. An incident\n"
               "outlives ordinary retention. Within a minute of the last one (or the trigger's\n"
               "cool-down) nothing new is saved, and the path of that one is printed.\n",
    .takes = COMMAND_TAKES_SESSION,
    .has_json = true,
    .run = run_trigger,
};
