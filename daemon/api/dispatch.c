#include "api/dispatch.h"

#include "api/built_in.h"
#include "api/methods.h"
#include "base/text.h"
#include "config.h"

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

json_object *dispatch_check(const struct varlink_call *call)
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

void dispatch_request(void *context, struct request *request)
{
    _cleanup_json_ json_object *reply = NULL;
    json_object *error = dispatch_check(&request->call);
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
