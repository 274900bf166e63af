/* Who may do what on the socket, by the credentials that the kernel vouches for. Any thread. */
#pragma once

#include "base/array.h"

#include <sys/types.h>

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
