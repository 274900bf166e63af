/* The messages on the control socket: Varlink, one JSON object and a NUL each. Any thread. */
#pragma once

#include "base/json.h"

#include <sys/un.h>

#define VARLINK_INTERFACE "io.perfcomp.Daemon"
#define VARLINK_SERVICE "org.varlink.service"

#define VARLINK_CALL_MAX (64 * KiB) /* with its NUL */
#define VARLINK_DEPTH_MAX 16

struct varlink_call {
    json_object *message;    /* owns the rest */
    const char *method;      /* with its interface */
    json_object *parameters; /* never NULL */
    bool oneway;
};

void varlink_call_done(struct varlink_call *call);

/* SIZE is without the NUL. Anything but a well-formed call is -EBADMSG. */
int varlink_call_parse(const char *text, size_t size, struct varlink_call *ret);

/* These take over PARAMETERS, which may be NULL, and return a message that the caller owns. */
json_object *varlink_new_call(const char *method, json_object *parameters);
json_object *varlink_new_reply(json_object *parameters);

/* An error of org.varlink.service, such as "MethodNotFound", with its one parameter. */
json_object *varlink_new_service_error(const char *name, const char *key, const char *value);

/* The error of our interface that stands for CODE, with the thread's message for it. */
json_object *varlink_new_failure(int code);

/* The reverse: 0 for a reply that is no error, otherwise its code, with its message recorded. */
int varlink_reply_result(const json_object *reply);

int varlink_address(const char *path, struct sockaddr_un *ret);
