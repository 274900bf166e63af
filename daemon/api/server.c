#include "api/server.h"

#include "base/clock.h"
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

#define CONNECTIONS_MAX 128
#define READER_CONNECTIONS_MAX 96 /* the rest are kept for those who may stop a session */
#define CONNECTIONS_OF_ONE_READER_MAX 32
#define UNSENT_BYTES_MAX (32 * MiB) /* of all replies together */

#define ACCEPT_PAUSE_NS (200 * NS_PER_MS)
#define REFUSALS_LOGGED_A_MINUTE 10
#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

/* The listening socket */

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

/* Its clients */

struct server {
    struct connection_host host;
    const struct access_policy *policy;
    server_handler *serve;
    void *context;
    struct event *acceptable, *accept_pause;
    struct connection *connections[CONNECTIONS_MAX];
    size_t count;
    uint64_t refusals_since_ns;
    unsigned refusals;
};

void server_log_refusal(struct server *server, const struct peer *peer, const char *what)
{
    uint64_t now_ns = monotonic_ns();

    if (now_ns - server->refusals_since_ns >= NS_PER_MIN) {
        server->refusals_since_ns = now_ns;
        server->refusals = 0;
    }
    if (server->refusals == REFUSALS_LOGGED_A_MINUTE)
        return;
    server->refusals++;
    log_warning("refused %s to uid %u (pid %d)%s", what, peer->uid, peer->pid,
                server->refusals == REFUSALS_LOGGED_A_MINUTE ? "; no more of these for a minute"
                                                             : "");
}

static void forget_connection(void *context, struct connection *connection)
{
    struct server *server = context;
    size_t kept = 0;

    for (size_t i = 0; i < server->count; i++)
        if (server->connections[i] != connection)
            server->connections[kept++] = server->connections[i];
    server->count = kept;
    connection_free(connection);
}

/* A set of connections that has a limit. */
struct connection_group {
    size_t count;
    struct connection *longest_idle; /* or NULL */
};

static void group_add(struct connection_group *group, struct connection *connection)
{
    uint64_t best = group->longest_idle ? connection_idle_since(group->longest_idle) : UINT64_MAX;

    group->count++;
    if (connection_idle_since(connection) < best)
        group->longest_idle = connection;
}

/* The connection that has been idle longest is closed, so that leaked connections lock nobody out.
 */
static int close_longest_idle(const struct connection_group *group, size_t limit)
{
    int r = fail(-ENOBUFS, "perfcompd is at its limit of %zu connections; close some and try again",
                 limit);

    if (!group->longest_idle)
        return r;
    connection_dismiss(group->longest_idle, r);
    return 0;
}

static int make_room(struct server *server, const struct peer *new_peer, enum role role)
{
    struct connection_group all = {0}, readers = {0}, same_user = {0};

    for (size_t i = 0; i < server->count; i++) {
        const struct peer *peer = connection_peer(server->connections[i]);

        group_add(&all, server->connections[i]);
        if (access_role(server->policy, peer) != ROLE_ADMIN)
            group_add(&readers, server->connections[i]);
        if (peer->uid == new_peer->uid)
            group_add(&same_user, server->connections[i]);
    }
    if (role == ROLE_READER && same_user.count >= CONNECTIONS_OF_ONE_READER_MAX)
        return close_longest_idle(&same_user, CONNECTIONS_OF_ONE_READER_MAX);
    if (role == ROLE_READER && readers.count >= READER_CONNECTIONS_MAX)
        return close_longest_idle(&readers, READER_CONNECTIONS_MAX);
    return all.count == CONNECTIONS_MAX ? close_longest_idle(&all, CONNECTIONS_MAX) : 0;
}

static int admit(struct server *server, int fd, struct peer *peer)
{
    int r = peer_of_socket(fd, peer);
    enum role role;

    if (r < 0)
        return r;
    role = access_role(server->policy, peer);
    if (role == ROLE_STRANGER)
        r = fail(-EACCES,
                 "permission denied: uid %u may not use perfcompd; run as root, or join the "
                 "group " READER_GROUP " and log in again",
                 peer->uid);
    else
        r = make_room(server, peer, role);
    if (r < 0)
        server_log_refusal(server, peer, "a connection");
    return r;
}

static void accept_client(void *argument)
{
    struct server *server = argument;
    _cleanup_(peer_done) struct peer peer = {0};
    _cleanup_close_ int fd =
        accept4(event_get_fd(server->acceptable), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    int r;

    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
        /* Out of descriptors, the socket stays readable and the loop would spin. */
        event_del(server->acceptable);
        loop_timer_set(server->accept_pause, ACCEPT_PAUSE_NS);
    }
    if (fd < 0)
        return;
    r = admit(server, fd, &peer);
    if (r < 0)
        connection_refuse(fd, r);
    else
        server->connections[server->count++] = connection_new(&server->host, take_fd(&fd), &peer);
}

static void resume_accepting(void *argument)
{
    const struct server *server = argument;

    event_add(server->acceptable, NULL);
}

/* Among clients that do not read their replies, the one that holds most memory goes first. */
static void limit_unsent_bytes(struct server *server)
{
    struct connection *largest = NULL;
    size_t total = 0, most = 0;

    for (size_t i = 0; i < server->count; i++) {
        size_t unsent = connection_unsent_bytes(server->connections[i]);

        total += unsent;
        if (unsent > most) {
            most = unsent;
            largest = server->connections[i];
        }
    }
    if (total > UNSENT_BYTES_MAX)
        connection_drop_replies(largest);
}

static void serve_within_bounds(void *context, struct request *request)
{
    struct server *server = context;

    limit_unsent_bytes(server);
    server->serve(server->context, request);
}

struct server *server_new(struct event_base *base, const struct listener *listener,
                          const struct access_policy *policy, server_handler *serve, void *context)
{
    struct server *server = xnew(struct server);

    server->host = (struct connection_host){base, server, serve_within_bounds, forget_connection};
    server->policy = policy;
    server->serve = serve;
    server->context = context;
    server->acceptable = loop_on_readable(base, listener->fd, accept_client, server);
    server->accept_pause = loop_timer(base, resume_accepting, server);
    return server;
}

void server_free(struct server *server)
{
    if (!server)
        return;
    for (size_t i = 0; i < server->count; i++)
        connection_free(server->connections[i]);
    loop_event_free(server->acceptable);
    loop_event_free(server->accept_pause);
    free(server);
}

void server_poke(struct server *server)
{
    for (size_t i = 0; i < server->count; i++)
        connection_poke(server->connections[i]);
}
