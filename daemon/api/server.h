/* Accepts clients, and keeps their number and their memory within bounds. Control thread only. */
#pragma once

#include "api/connection.h"

#define CONNECTIONS_MAX 128
#define READER_CONNECTIONS_MAX 96 /* the rest are kept for those who may stop a session */
#define CONNECTIONS_OF_ONE_READER_MAX 32
#define UNSENT_BYTES_MAX (32 * MiB) /* of all replies together */

struct server;

/* As in struct connection_host. */
typedef void server_handler(void *context, struct request *request);

/* LISTENING_FD and POLICY are borrowed. The policy may change at any time. */
struct server *server_new(struct event_base *base, int listening_fd,
                          const struct access_policy *policy, server_handler *serve, void *context);

/* Ends every connection, held requests too. */
void server_free(struct server *server);

/* Serves every request in hand again, oldest connection first. */
void server_poke(struct server *server);

/* Logs that PEER was refused WHAT, unless there have been many such lines of late. */
void server_log_refusal(struct server *server, const struct peer *peer, const char *what);
