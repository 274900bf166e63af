#include "api/access.h"

#include "base/error.h"

#include <sys/socket.h>

int peer_of_socket(int fd, struct peer *ret)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return fail_errno("cannot tell who is calling");
    *ret = (struct peer){.uid = credentials.uid, .pid = credentials.pid};
    array_push(&ret->groups, credentials.gid);

    /* With no room for them, the kernel tells how much it needs. */
    size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return 0;
    array_reserve(&ret->groups, 1 + size / sizeof(gid_t));
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, ret->groups.items + 1, &size) == 0)
        ret->groups.count += size / sizeof(gid_t);
    return 0;
}

void peer_done(struct peer *peer)
{
    array_free(&peer->groups);
}

static bool is_member(const struct peer *peer, gid_t wanted)
{
    array_for_each (group, &peer->groups)
        if (*group == wanted)
            return true;
    return false;
}

enum role access_role(const struct access_policy *policy, const struct peer *peer)
{
    if (peer->uid == 0 || peer->uid == policy->own_user || is_member(peer, policy->admin_group))
        return ROLE_ADMIN;
    return is_member(peer, policy->reader_group) ? ROLE_READER : ROLE_STRANGER;
}
