/* The listening socket, and its name in the file system. Control thread only. */
#pragma once

#include "api/access.h"

struct listener;

/* Replaces a socket that a dead daemon left. A live daemon's, or any other file, is a failure. */
int listener_open(const char *path, struct listener **ret);

/* Also removes the name, unless it has come to mean something else. */
void listener_free(struct listener *listener);
DEFINE_CLEANUP(struct listener *, listener_free)

/* Non-blocking; borrowed. */
int listener_fd(const struct listener *listener);

/* Sets the file's group and mode so that all who have a role can connect. */
void listener_admit(const struct listener *listener, const struct access_policy *policy);
