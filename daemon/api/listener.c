#include "api/listener.h"

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "ipc/varlink.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

struct listener {
    int fd;
    struct sockaddr_un address;
    struct stat file; /* all zeros until bound */
};

/* A killed daemon's socket lives on for a moment in a child that has not reached exec. */
static bool listener_is_dead(int connected_fd)
{
    _cleanup_(peer_done) struct peer peer = {0};

    return peer_of_socket(connected_fd, &peer) >= 0 && peer.pid > 0 && kill(peer.pid, 0) < 0 &&
           errno == ESRCH;
}

static int remove_stale_socket(const struct sockaddr_un *address)
{
    _cleanup_close_ int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    const char *path = address->sun_path;
    struct stat file;
    int error;

    if (lstat(path, &file) < 0)
        return 0;
    if (!S_ISSOCK(file.st_mode))
        return fail(-EEXIST, "%s exists and is not a socket; remove it, or give another --socket",
                    path);
    error = connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0 ? errno : 0;
    if (error == EAGAIN || (error == 0 && !listener_is_dead(fd)))
        return fail(-EADDRINUSE,
                    "another perfcompd is already listening at %s; stop it, or give another "
                    "--socket and --store",
                    path);
    if (error == 0 || error == ECONNREFUSED)
        error = unlink(path) < 0 ? errno : 0;
    if (error)
        return fail(-error, "cannot take over %s: %s; give another --socket", path,
                    strerror(error));
    return 0;
}

/* The umask is the whole process's, so this must run before there are threads. */
static int bind_privately(const struct listener *listener)
{
    _cleanup_free_ char *copy = xstrdup(listener->address.sun_path);
    mode_t before = umask(0);
    int r = make_directories_at(AT_FDCWD, dirname(copy), 0755);

    umask(0177);
    if (r >= 0 && bind(listener->fd, (const struct sockaddr *)&listener->address,
                       sizeof(listener->address)) < 0)
        r = -errno;
    umask(before);
    if (r < 0)
        return fail(r, "cannot listen at %s: %s; give --socket a path that this user can write",
                    listener->address.sun_path, strerror(-r));
    return 0;
}

int listener_open(const char *path, struct listener **ret)
{
    _cleanup_(listener_freep) struct listener *listener = xnew(struct listener);
    int r;

    listener->fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (listener->fd < 0)
        return fail_errno("cannot make a socket");
    r = varlink_address(path, &listener->address);
    if (r >= 0)
        r = remove_stale_socket(&listener->address);
    if (r >= 0)
        r = bind_privately(listener);
    if (r < 0)
        return r;
    if (listen(listener->fd, SOMAXCONN) < 0 || lstat(path, &listener->file) < 0)
        return fail_errno("cannot listen at %s", path);
    *ret = take_ptr(&listener);
    return 0;
}

static bool name_is_ours(const struct listener *listener)
{
    struct stat file;

    return lstat(listener->address.sun_path, &file) == 0 && file.st_dev == listener->file.st_dev &&
           file.st_ino == listener->file.st_ino;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    if (name_is_ours(listener))
        (void)unlink(listener->address.sun_path);
    close_fd(&listener->fd);
    free(listener);
}

int listener_fd(const struct listener *listener)
{
    return listener->fd;
}

void listener_admit(const struct listener *listener, const struct access_policy *policy)
{
    const char *path = listener->address.sun_path;
    mode_t mode = 0600;

    if (!name_is_ours(listener))
        return;
    if (policy->reader_group == listener->file.st_gid)
        mode = 0660;
    /* A file has one group. With two, the check of credentials alone turns strangers away. */
    if (policy->admin_group != (gid_t)-1)
        mode = 0666;
    if (chmod(path, mode) < 0)
        log_warning("cannot set the mode of %s: %m; only its owner can connect", path);
}
