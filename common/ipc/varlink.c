#include "ipc/varlink.h"

#include "base/error.h"
#include "base/text.h"

#include <sys/socket.h>

/* The last one stands for every other code. */
static const struct {
    const char *name;
    int code;
} errors[] = {
    {VARLINK_INTERFACE ".BadMessage", -EBADMSG},
    {VARLINK_INTERFACE ".InvalidSettings", -EUSAGE},
    {VARLINK_INTERFACE ".NoSuchSession", -ESRCH},
    {VARLINK_INTERFACE ".Conflict", -EBUSY},
    {VARLINK_INTERFACE ".PermissionDenied", -EACCES},
    {VARLINK_INTERFACE ".LimitReached", -ENOBUFS},
    {VARLINK_INTERFACE ".Failed", -EIO},
};

void varlink_call_done(struct varlink_call *call)
{
    json_object_put(call->message);
    *call = (struct varlink_call){0};
}

static bool is_valid_field(const char *key, json_object *value)
{
    if (streq(key, "method"))
        return json_object_is_type(value, json_type_string);
    if (streq(key, "parameters"))
        return !value || json_object_is_type(value, json_type_object);
    if (streq(key, "oneway") || streq(key, "more") || streq(key, "upgrade"))
        return !value || json_object_is_type(value, json_type_boolean);
    return false;
}

int varlink_call_parse(const char *text, size_t size, struct varlink_call *ret)
{
    _cleanup_json_ json_object *message = NULL;
    json_object *parameters;
    const char *method;
    int r = json_parse_object(text, size, VARLINK_DEPTH_MAX, &message);

    if (r < 0)
        return fail_context(r, "a call is one JSON object, nested at most %d deep",
                            VARLINK_DEPTH_MAX);
    json_object_object_foreach (message, key, value)
        if (!is_valid_field(key, value))
            return fail(-EBADMSG, "the call's field '%.80s' is unknown or of the wrong type", key);
    method = json_get_text(message, "method");
    if (!method)
        return fail(-EBADMSG, "the call names no method; add one such as \"%s.Status\"",
                    VARLINK_INTERFACE);

    parameters = json_get(message, "parameters", json_type_object);
    ret->parameters = parameters ? parameters : json_set(message, "parameters", json_new_object());
    ret->method = method;
    ret->oneway = json_get_bool(message, "oneway");
    ret->message = take_ptr(&message);
    return 0;
}

static json_object *new_message(const char *key, const char *text, json_object *parameters)
{
    json_object *message = json_new_object();

    if (key)
        json_set_text(message, key, text);
    json_set(message, "parameters", parameters ? parameters : json_new_object());
    return message;
}

json_object *varlink_new_call(const char *method, json_object *parameters)
{
    char name[128];

    text_format(name, sizeof(name), VARLINK_INTERFACE ".%s", method);
    return new_message("method", name, parameters);
}

json_object *varlink_new_reply(json_object *parameters)
{
    return new_message(NULL, NULL, parameters);
}

static json_object *new_error(const char *error, const char *key, const char *value)
{
    json_object *parameters = json_new_object();

    json_set_text(parameters, key, value);
    return new_message("error", error, parameters);
}

json_object *varlink_new_service_error(const char *name, const char *key, const char *value)
{
    char error[128];

    return new_error(text_format(error, sizeof(error), VARLINK_SERVICE ".%s", name), key, value);
}

json_object *varlink_new_failure(int code)
{
    size_t i = 0;

    while (i < ARRAY_SIZE(errors) - 1 && errors[i].code != code)
        i++;
    return new_error(errors[i].name, "message", error_text(code));
}

int varlink_reply_result(const json_object *reply)
{
    json_object *parameters = json_get(reply, "parameters", json_type_object);
    const char *error = json_get_text(reply, "error");
    const char *message = json_get_text(parameters, "message");

    if (!error && parameters)
        return 0;
    for (size_t i = 0; error && message && i < ARRAY_SIZE(errors); i++)
        if (streq(errors[i].name, error))
            return fail(errors[i].code, "%s", message);
    return fail(-EPROTO,
                "perfcompd did not understand the call (%s); restart it if it was just upgraded",
                error ? error : "empty reply");
}

int varlink_address(const char *path, struct sockaddr_un *ret)
{
    *ret = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof(ret->sun_path))
        return fail(-EUSAGE, "the socket's path %s has over %zu bytes; choose a shorter one", path,
                    sizeof(ret->sun_path) - 1);
    text_copy(ret->sun_path, sizeof(ret->sun_path), path);
    return 0;
}
