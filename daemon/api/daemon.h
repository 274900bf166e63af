/* The daemon: its loop, and the methods of its socket. */
#pragma once

#include "ipc/varlink.h"

struct daemon_paths {
    const char *configuration; /* NULL for the default */
    const char *socket, *store;
};

/* Runs until SIGTERM or SIGINT. Call it before there are threads. */
int daemon_run(const struct daemon_paths *paths);

/* The error for a call that no method takes as it stands, for the caller to free; or NULL. */
json_object *daemon_check_call(const struct varlink_call *call);
