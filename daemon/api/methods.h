/*
 * The methods of io.perfcomp.Daemon. Each is called with parameters of the right types from a
 * caller who may, and again after any progress for as long as it returns METHOD_WAITS. A failure
 * is a negative code. Control thread only.
 */
#pragma once

#include "api/daemon.h"

enum {
    METHOD_WAITS = 0, /* or has answered the request itself */
    METHOD_DONE = 1,  /* REPLY is filled in */
};

/* NAME is the session that the call names, or the default. */
typedef int method(struct daemon *daemon, struct request *request, const char *name,
                   json_object *reply);

method method_start, method_stop, method_rotate, method_remove, method_reload, method_trigger;
method method_status, method_snapshot;
