/* Accepts clients, and keeps their number and their memory within bounds. Control thread only. */
#pragma once

#include "api/connection.h"

/* The listening socket, and its name in the file system. It outlives the server. */

struct listener;

/* Replaces a socket that a dead daemon left. A live daemon's, or any other file, is a failure. */
int listener_open(const char *path, struct listener **ret);

/* Also removes the name, unless it has come to mean something else. */
void listener_free(struct listener *listener);
DEFINE_CLEANUP(struct listener *, listener_free)

/* Sets the file's group and mode so that all who have a role can connect. */
void listener_admit(const struct listener *listener, const struct access_policy *policy);

struct server;

/* As in struct connection_host. */
typedef void server_handler(void *context, struct request *request);

/* LISTENER and POLICY are borrowed. The policy may change at any time. */
struct server *server_new(struct event_base *base, const struct listener *listener,
                          const struct access_policy *policy, server_handler *serve, void *context);

/* Ends every connection, held requests too. */
void server_free(struct server *server);

/* Serves every request in hand again, oldest connection first. */
void server_poke(struct server *server);

/* Logs that PEER was refused WHAT, unless there have been many such lines of late. */
void server_log_refusal(struct server *server, const struct peer *peer, const char *what);
