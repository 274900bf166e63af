#include "commands/control.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"

#include <inttypes.h>

/* The daemon answers from memory, and a monitor should hear soon that it does not. */
#define STATUS_TIMEOUT_NS (10 * NS_PER_SEC)

const struct command *const control_commands[] = {
    &start_command,  &stop_command,   &rotate_command, &status_command,
    &remove_command, &reload_command, &doctor_command, NULL,
};

int control_get_status(const struct invocation *call, const char *name, json_object **ret)
{
    _cleanup_(client_freep) struct client *client = NULL;
    json_object *parameters;
    int r = client_connect(call->socket, &client);

    if (r < 0)
        return r;
    client_set_timeout(client, STATUS_TIMEOUT_NS);
    parameters = json_new_object();
    json_set_text(parameters, "name", name);
    return client_call(client, "Status", parameters, ret);
}

static void describe_scope(struct buffer *out, const struct settings *settings, uint64_t cpus)
{
    if (cpuset_count(&settings->cpus) > 0) {
        _cleanup_free_ char *list = cpuset_format(&settings->cpus);

        buffer_printf(out, " on CPU %s", list);
    } else if (cpus > 0) {
        buffer_printf(out, " on %" PRIu64 " CPU%s", cpus, cpus == 1 ? "" : "s");
    }
    if (settings->pid)
        buffer_printf(out, ", only pid %" PRIu64, settings->pid);
    if (settings->unit[0])
        buffer_printf(out, ", only %s", settings->unit);
    if (settings->cgroup[0])
        buffer_printf(out, ", only cgroup %s", settings->cgroup);
}

char *control_describe_session(const json_object *session)
{
    json_object *object = json_get(session, "settings", json_type_object);
    struct buffer out = {0};
    struct settings settings;

    if (!json_get_text(object, "event") || settings_from_json(object, &settings) < 0)
        return xstrdup("unknown");
    if (settings.frequency)
        buffer_printf(&out, "%s at %" PRIu64 " Hz", settings.event->name, settings.frequency);
    else
        buffer_printf(&out, "%s, period %" PRIu64, settings.event->name, settings.period);
    describe_scope(&out, &settings, json_get_uint(session, "cpus"));
    buffer_printf(&out, ", stacks %s, level %" PRIu64, stacks_name(settings.stacks),
                  settings.level);
    if (settings.duration_ns)
        buffer_printf(&out, ", for %s", format_duration_exact(settings.duration_ns).text);
    return buffer_take_text(&out);
}
