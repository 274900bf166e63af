#include "api/connection.h"

#include "base/clock.h"
#include "base/error.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define IDLE_LIMIT_NS (10 * NS_PER_MIN)
/* To finish sending a call or reading a reply, and to get an answer after closing one direction. */
#define STALL_LIMIT_NS (60 * NS_PER_SEC)

struct connection {
    struct request request; /* first, so that each leads to the other */
    const struct connection_host *host;
    struct peer peer;
    struct bufferevent *stream; /* NULL once the client has gone from a held request */
    struct event *turn;         /* to go on after the other clients have had theirs */
    struct event *time_limit;
    bool has_request, input_ended;
    uint64_t idle_since_ns;
    void *resource;
    void (*release)(void *);
};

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

static struct connection *connection_of(struct request *request)
{
    return (struct connection *)request;
}

static void close_stream(struct connection *connection)
{
    request_attach(&connection->request, NULL, NULL);
    if (connection->stream)
        bufferevent_free(take_ptr(&connection->stream));
}

static void end_connection(struct connection *connection)
{
    close_stream(connection);
    if (!connection->request.is_held)
        connection->host->ended(connection->host->context, connection);
}

void connection_refuse(int fd, int code)
{
    _cleanup_json_ json_object *message = varlink_new_failure(code);
    const char *text = json_format(message);

    (void)send(fd, text, strlen(text) + 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void connection_dismiss(struct connection *connection, int code)
{
    if (connection->stream && connection_unsent_bytes(connection) == 0)
        connection_refuse(bufferevent_getfd(connection->stream), code);
    end_connection(connection);
}

void connection_drop_replies(struct connection *connection)
{
    close_stream(connection);
    loop_timer_set(connection->turn, 0);
}

static int take_call(struct connection *connection, struct evbuffer *input, size_t size)
{
    const char *text = (const char *)evbuffer_pullup(input, (ssize_t)size + 1);
    struct request *request = &connection->request;
    int r;

    if (!text)
        out_of_memory();
    *request = (struct request){.peer = &connection->peer};
    r = varlink_call_parse(text, size, &request->call);
    evbuffer_drain(input, size + 1);
    connection->has_request = r >= 0;
    return r;
}

/* 1 if there is now a call in hand, 0 if it has not all come. */
static int receive_call(struct connection *connection)
{
    struct evbuffer *input = bufferevent_get_input(connection->stream);
    ssize_t end = evbuffer_search_eol(input, NULL, NULL, EVBUFFER_EOL_NUL).pos;
    int r;

    if ((end < 0 ? evbuffer_get_length(input) : (size_t)end) >= VARLINK_CALL_MAX)
        return fail(-ENOBUFS, "the call is over the limit of %llu bytes; send a shorter one",
                    VARLINK_CALL_MAX);
    if (end < 0)
        return 0;
    r = take_call(connection, input, (size_t)end);
    return r < 0 ? r : 1;
}

static void arm(struct connection *connection)
{
    size_t unread = evbuffer_get_length(bufferevent_get_input(connection->stream));

    if (connection->input_ended)
        return;
    if (unread < VARLINK_CALL_MAX)
        bufferevent_enable(connection->stream, EV_READ);
    else
        bufferevent_disable(connection->stream, EV_READ);

    if (connection->has_request)
        event_del(connection->time_limit);
    else if (unread > 0 || connection_unsent_bytes(connection) > 0)
        loop_timer_set(connection->time_limit, STALL_LIMIT_NS);
    else
        loop_timer_set(connection->time_limit, IDLE_LIMIT_NS);
}

/* Whatever has happened, this takes the one next step. */
static void advance(void *argument)
{
    struct connection *connection = argument;

    if (!connection->stream) {
        end_connection(connection);
        return;
    }
    if (!connection->has_request && connection_unsent_bytes(connection) == 0) {
        int r = receive_call(connection);

        if (r < 0) {
            connection_dismiss(connection, r);
            return;
        }
        if (r == 0 && connection->input_ended) {
            end_connection(connection);
            return;
        }
    }
    connection_poke(connection);
    arm(connection);
}

static void on_transfer(struct bufferevent *stream, void *connection)
{
    (void)stream;
    advance(connection);
}

static bool client_has_gone(const struct connection *connection)
{
    struct pollfd socket = {.fd = bufferevent_getfd(connection->stream)};

    return poll(&socket, 1, 0) > 0;
}

/* A client may close its side and still read; and one that wants no reply need not stay at all. */
static void on_end_of_input(struct bufferevent *stream, short what, void *argument)
{
    struct connection *connection = argument;
    bool awaits_reply = connection->has_request && !connection->request.call.oneway;

    (void)stream;
    if (!(what & BEV_EVENT_EOF) || (awaits_reply && client_has_gone(connection))) {
        end_connection(connection);
        return;
    }
    connection->input_ended = true;
    loop_timer_set(connection->time_limit, STALL_LIMIT_NS);
    advance(connection);
}

static void on_time_limit(void *connection)
{
    connection_dismiss(connection,
                       fail(-ENOBUFS, "the connection was idle too long; connect again"));
}

struct connection *connection_new(const struct connection_host *host, int fd, struct peer *peer)
{
    struct connection *connection = xnew(struct connection);

    connection->host = host;
    connection->peer = *peer;
    *peer = (struct peer){0};
    connection->idle_since_ns = monotonic_ns();
    connection->turn = loop_timer(host->base, advance, connection);
    connection->time_limit = loop_timer(host->base, on_time_limit, connection);
    connection->stream = bufferevent_socket_new(host->base, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!connection->stream)
        out_of_memory();
    bufferevent_setcb(connection->stream, on_transfer, on_transfer, on_end_of_input, connection);
    arm(connection);
    return connection;
}

void connection_free(struct connection *connection)
{
    close_stream(connection);
    varlink_call_done(&connection->request.call);
    loop_event_free(connection->turn);
    loop_event_free(connection->time_limit);
    peer_done(&connection->peer);
    free(connection);
}

void connection_poke(struct connection *connection)
{
    if (connection->has_request && !connection->request.is_held)
        connection->host->serve(connection->host->context, &connection->request);
}

const struct peer *connection_peer(const struct connection *connection)
{
    return &connection->peer;
}

size_t connection_unsent_bytes(const struct connection *connection)
{
    return connection->stream ? evbuffer_get_length(bufferevent_get_output(connection->stream)) : 0;
}

uint64_t connection_idle_since(const struct connection *connection)
{
    return connection->has_request || connection->resource ? UINT64_MAX : connection->idle_since_ns;
}

void request_answer(struct request *request, json_object *message)
{
    struct connection *connection = connection_of(request);
    const char *text = json_format(message);

    if (connection->stream && !request->call.oneway &&
        bufferevent_write(connection->stream, text, strlen(text) + 1) < 0)
        out_of_memory();
    json_object_put(message);
    varlink_call_done(&request->call);
    request->is_held = false;
    connection->has_request = false;
    connection->idle_since_ns = monotonic_ns();
    loop_timer_set(connection->turn, 0);
}

void request_poke_after(struct request *request, uint64_t delay_ns)
{
    loop_timer_set(connection_of(request)->turn, delay_ns);
}

void request_attach(struct request *request, void *resource, void (*release)(void *))
{
    struct connection *connection = connection_of(request);

    if (connection->resource)
        connection->release(connection->resource);
    connection->resource = resource;
    connection->release = release;
}
