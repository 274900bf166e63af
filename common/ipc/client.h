/* A blocking connection to perfcompd. One thread. Error messages are ready to show. */
#pragma once

#include "base/json.h"

struct client;

/* -ENOENT or -ECONNREFUSED if no daemon listens there. */
int client_connect(const char *socket_path, struct client **ret);
void client_free(struct client *client);
DEFINE_CLEANUP(struct client *, client_free)

/*
 * Calls METHOD ("Status") of io.perfcomp.Daemon. It takes over PARAMETERS, which may be NULL. The
 * caller owns *RET, the reply's parameters. The daemon's errors come back as -EUSAGE (bad settings
 * or configuration), -ESRCH (no such session), -EACCES, or another code.
 */
int client_call(struct client *client, const char *method, json_object *parameters,
                json_object **ret);

/* How long a call waits for its reply; 0 is for ever. It begins as CLIENT_TIMEOUT_NS. */
#define CLIENT_TIMEOUT_NS (60 * 1000000000ULL)
void client_set_timeout(struct client *client, uint64_t timeout_ns);

/* Connects, calls and disconnects. */
int client_call_once(const char *socket_path, const char *method, json_object *parameters,
                     json_object **ret);

/*
 * If the daemon records into the store NAMED, or NAMED is NULL, gives the store's path and the
 * connection, which the caller frees. Otherwise it sets neither.
 */
int client_ask_for_store(const char *socket_path, const char *named, char **ret_path,
                         struct client **ret_owner);

/*
 * The same for a reader, who can do without the daemon: the path is NAMED, else the daemon's, else
 * the default. A daemon that is down is no failure, and one that does not answer gives a warning.
 */
int client_find_store(const char *socket_path, const char *named, char **ret_path,
                      struct client **ret_owner);

/* That warning, for a call that failed with CODE. */
void client_warn_reading_alone(int code);
