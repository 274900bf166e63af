#include "api/server.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"

#include <sys/socket.h>

#define ACCEPT_PAUSE_NS (200 * NS_PER_MS)
#define REFUSALS_LOGGED_A_MINUTE 10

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
struct crowd {
    size_t count;
    struct connection *longest_idle; /* or NULL */
};

static void crowd_add(struct crowd *crowd, struct connection *connection)
{
    uint64_t best = crowd->longest_idle ? connection_idle_since(crowd->longest_idle) : UINT64_MAX;

    crowd->count++;
    if (connection_idle_since(connection) < best)
        crowd->longest_idle = connection;
}

/* Whoever has sat idle longest makes way, so that leaked connections lock nobody out. */
static int crowd_make_room(const struct crowd *crowd, size_t limit)
{
    int r = fail(-ENOBUFS, "perfcompd is at its limit of %zu connections; close some and try again",
                 limit);

    if (!crowd->longest_idle)
        return r;
    connection_dismiss(crowd->longest_idle, r);
    return 0;
}

static int make_room(struct server *server, const struct peer *newcomer, enum role role)
{
    struct crowd all = {0}, readers = {0}, same_user = {0};

    for (size_t i = 0; i < server->count; i++) {
        const struct peer *peer = connection_peer(server->connections[i]);

        crowd_add(&all, server->connections[i]);
        if (access_role(server->policy, peer) != ROLE_ADMIN)
            crowd_add(&readers, server->connections[i]);
        if (peer->uid == newcomer->uid)
            crowd_add(&same_user, server->connections[i]);
    }
    if (role == ROLE_READER && same_user.count >= CONNECTIONS_OF_ONE_READER_MAX)
        return crowd_make_room(&same_user, CONNECTIONS_OF_ONE_READER_MAX);
    if (role == ROLE_READER && readers.count >= READER_CONNECTIONS_MAX)
        return crowd_make_room(&readers, READER_CONNECTIONS_MAX);
    return all.count == CONNECTIONS_MAX ? crowd_make_room(&all, CONNECTIONS_MAX) : 0;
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

struct server *server_new(struct event_base *base, int listening_fd,
                          const struct access_policy *policy, server_handler *serve, void *context)
{
    struct server *server = xnew(struct server);

    server->host = (struct connection_host){base, server, serve_within_bounds, forget_connection};
    server->policy = policy;
    server->serve = serve;
    server->context = context;
    server->acceptable = loop_on_readable(base, listening_fd, accept_client, server);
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
