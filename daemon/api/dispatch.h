/* From a call to its method: names, parameters, permission, introspection. Control thread only. */
#pragma once

#include "api/connection.h"

/* A server_handler, whose context is the struct daemon. */
void dispatch_request(void *context, struct request *request);

/* The error for a call that no method takes as it stands, for the caller to free; or NULL. */
json_object *dispatch_check(const struct varlink_call *call);
