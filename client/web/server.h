/*
 * An HTTP server that only answers GET, and only to those who have its token. The main thread
 * handles connections. Answers are made on a few threads, its lanes, one at a time in each.
 */
#pragma once

#include "base/buffer.h"
#include "base/labels.h"
#include "base/progress.h"
#include "base/string_list.h"

#include <stdio.h>

#define SERVER_LANES 4
#define SERVER_REPLY_MAX (128 * MiB)

/* One request, while it is answered. */
struct exchange {
    struct labels parameters;
    unsigned lane;
    bool is_memory_short; /* so caches should be dropped */
    /* Cancels work that the browser has given up, or that takes too much memory. */
    struct observer observer;
    struct string_list warnings; /* what the observer heard; read them when the work has ended */
    FILE *out;
};

struct route {
    const char *path; /* NULL ends a table */
    const char *type;
    unsigned lane;
    /* A failure's message is sent in place of what was written. */
    int (*answer)(void *context, struct exchange *exchange);
};

struct server;

/* ADDRESS is "HOST:PORT" or a port; NULL is a free one on loopback. A bad one is -EUSAGE. */
int server_new(const char *address, const struct route *routes, void *context, struct server **ret);
void server_free(struct server *server);
DEFINE_CLEANUP(struct server *, server_free)

/* From now on it asks for no token, and goes by any name. */
void server_make_public(struct server *server);

/* With the token. */
const char *server_url(const struct server *server);
unsigned server_port(const struct server *server);
bool server_is_on_loopback(const struct server *server);

/* Until SIGINT or SIGTERM. */
int server_run(struct server *server);
