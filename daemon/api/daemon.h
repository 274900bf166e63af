/*
 * The daemon's parts, and the loop that joins them. Control thread only.
 *
 * The loop never waits for the disk. A method that must wait begins its work and is served again
 * whenever something has progressed, until it can answer. Each such turn first frees the sessions
 * that have ended, then serves the waiting requests, and last starts the sessions that should be
 * recording and are not. So `start --replace` has the first claim on the name that it freed, and
 * if it fails, or its client has gone, the old session comes back by itself.
 */
#pragma once

#include "api/listener.h"
#include "api/server.h"
#include "manager/service.h"

struct daemon_paths {
    const char *configuration; /* NULL for the default */
    const char *socket, *store;
};

/* Reloads are numbered. All that are asked for while one is under way are met by the next. */
struct reloads {
    uint64_t asked, begun, finished;
    char *failure;        /* of the last that finished, or NULL */
    json_object *changes; /* likewise, from registry_configure() */
};

/* A trigger that waits for a round to reach the disk. */
struct pending_sync {
    char name[SESSION_NAME_MAX + 1];
    uint64_t run, ticket;
    void (*done)(void *);
    void *argument;
};

/* The methods use the fields. */
struct daemon {
    struct daemon_paths paths;
    uint64_t started_ns;
    struct configuration configuration;
    struct access_policy policy;
    bool may_sample; /* as tried at the start */
    struct reloads reloads;

    struct event_base *base;
    struct event *signals[3], *doorbell, *retry;
    struct listener *listener;
    struct server *server;
    struct registry registry; /* its host has the disk manager, the recorder and the chores */
    struct trigger_host trigger_host;
    struct triggers *triggers;
    ARRAY(struct pending_sync) syncs;
    struct service *service;
    bool is_stopping;
};

/* Runs until SIGTERM or SIGINT. Call it before there are threads. */
int daemon_run(const struct daemon_paths *paths);

/* Begins to reread the configuration. It is done when `reloads.finished` reaches the result. */
uint64_t daemon_reload(struct daemon *daemon);
