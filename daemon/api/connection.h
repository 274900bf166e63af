/*
 * One client. It has one call in hand at a time, and the next is not looked at until the reply has
 * been written, so a client holds at most one call's and one reply's worth of memory. Control
 * thread only.
 */
#pragma once

#include "base/array.h"
#include "ipc/varlink.h"
#include "kernel/loop.h"

#include <sys/types.h>

/* Who may do what, by the credentials that the kernel vouches for. */

#define READER_GROUP "perfcomp"

/* Each may do all that the one before may. */
enum role {
    ROLE_STRANGER,
    ROLE_READER,
    ROLE_ADMIN,
};

/* As it was when it connected. It owns `groups`. */
struct peer {
    uid_t uid;
    pid_t pid;
    ARRAY(gid_t) groups;
};

/* A group that does not exist is (gid_t)-1. */
struct access_policy {
    uid_t own_user;
    gid_t reader_group, admin_group;
};

int peer_of_socket(int fd, struct peer *ret);
void peer_done(struct peer *peer);

enum role access_role(const struct access_policy *policy, const struct peer *peer);

struct connection;

/* The call in hand. It lives in its connection until it is answered or the client has gone. */
struct request {
    struct varlink_call call;
    const struct peer *peer;

    /* Set while somebody keeps a pointer to the request: it then outlives a client that goes. */
    bool is_held;

    /* The handler's own, all zeros at first. */
    unsigned phase;
    bool changed;
    uint64_t run, ticket;
    int64_t flush_wall_ns;
};

struct connection_host {
    struct event_base *base;
    void *context;
    /* Called for a new request, and again at each connection_poke() until it is answered. */
    void (*serve)(void *context, struct request *request);
    /* The connection has ended; this must free it. */
    void (*ended)(void *context, struct connection *connection);
};

/* Takes over FD and PEER. HOST is borrowed. */
struct connection *connection_new(const struct connection_host *host, int fd, struct peer *peer);
void connection_free(struct connection *connection);

/* Serves the request in hand again, if there is one. It never ends the connection. */
void connection_poke(struct connection *connection);

const struct peer *connection_peer(const struct connection *connection);
size_t connection_unsent_bytes(const struct connection *connection);

/* Since when it has had nothing in hand or attached; UINT64_MAX if it has. */
uint64_t connection_idle_since(const struct connection *connection);

/* Sends the failure CODE if the socket will take it at once, and ends the connection. */
void connection_dismiss(struct connection *connection, int code);

/* Hangs up on a client that has unsent bytes. The connection ends at the loop's next turn. */
void connection_drop_replies(struct connection *connection);

/* As connection_dismiss(), for a socket that never became a connection. It stays the caller's. */
void connection_refuse(int fd, int code);

/* Takes over MESSAGE. The request must not be used afterwards. */
void request_answer(struct request *request, json_object *message);

/* Has the request served again after DELAY_NS, whatever else happens. */
void request_poke_after(struct request *request, uint64_t delay_ns);

/* RELEASE(RESOURCE) is called when the connection ends, or something else is attached. */
void request_attach(struct request *request, void *resource, void (*release)(void *));
