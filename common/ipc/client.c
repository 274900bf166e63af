#include "ipc/client.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "config/flags.h"
#include "ipc/varlink.h"

#include <sys/socket.h>
#include <sys/stat.h>

#define REPLY_MAX (256 * MiB)
#define READ_SIZE (64 * KiB)
#define CONNECT_TIMEOUT_NS (5 * NS_PER_SEC)

/* The store can be read without the daemon, so a reader does not wait long for it. */
#define STATUS_TIMEOUT_NS (5 * NS_PER_SEC)

struct client {
    int fd;
    char *path;
    uint64_t timeout_ns;
};

static void set_socket_timeout(int fd, int option, uint64_t ns)
{
    struct timeval timeout = {(time_t)(ns / NS_PER_SEC),
                              (suseconds_t)(ns % NS_PER_SEC / NS_PER_US)};

    (void)setsockopt(fd, SOL_SOCKET, option, &timeout, sizeof(timeout));
}

void client_set_timeout(struct client *client, uint64_t timeout_ns)
{
    client->timeout_ns = timeout_ns;
    set_socket_timeout(client->fd, SO_RCVTIMEO, timeout_ns);
}

static bool daemon_is_down(int connect_result)
{
    return connect_result == -ENOENT || connect_result == -ECONNREFUSED;
}

static int fail_timeout(const char *path, uint64_t timeout_ns)
{
    return fail(-ETIMEDOUT,
                "perfcompd at %s did not answer within %s; see 'systemctl status perfcompd'", path,
                format_duration(timeout_ns).text);
}

static int fail_connect(const char *path, int code)
{
    if (daemon_is_down(code))
        return fail(code,
                    "perfcompd is not running: nothing listens at %s; start it with 'systemctl "
                    "start perfcompd', or give --socket",
                    path);
    if (code == -EACCES)
        return fail(code,
                    "cannot connect to %s: permission denied; run as root, or join the group "
                    "perfcomp and log in again",
                    path);
    if (code == -EAGAIN)
        return fail_timeout(path, CONNECT_TIMEOUT_NS);
    return fail(code, "cannot connect to %s: %s; check --socket", path, strerror(-code));
}

int client_connect(const char *socket_path, struct client **ret)
{
    _cleanup_close_ int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;
    struct client *client;
    int r;

    if (fd < 0)
        return fail_errno("cannot make a socket");
    r = varlink_address(socket_path, &address);
    if (r < 0)
        return r;
    set_socket_timeout(fd, SO_SNDTIMEO, CONNECT_TIMEOUT_NS);
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return error_code(fail_connect(socket_path, -errno));

    client = xnew(struct client);
    client->fd = take_fd(&fd);
    client->path = xstrdup(socket_path);
    client_set_timeout(client, CLIENT_TIMEOUT_NS);
    *ret = client;
    return 0;
}

void client_free(struct client *client)
{
    if (!client)
        return;
    close_fd(&client->fd);
    free(client->path);
    free(client);
}

/* A failure shows when reading: a daemon that turns us away says why before it hangs up. */
static void send_text(const struct client *client, const char *text)
{
    for (size_t left = strlen(text) + 1; left > 0;) {
        ssize_t sent = send(client->fd, text, left, MSG_NOSIGNAL);

        if (sent < 0 && errno == EINTR)
            continue;
        if (sent < 0)
            return;
        text += sent;
        left -= (size_t)sent;
    }
}

static int receive_text(const struct client *client, struct buffer *out)
{
    while (out->size == 0 || out->data[out->size - 1] != 0) {
        ssize_t size = recv(client->fd, buffer_reserve(out, READ_SIZE), READ_SIZE, 0);

        if (size < 0 && errno == EINTR)
            continue;
        if (size < 0 && errno == EAGAIN)
            return fail_timeout(client->path, client->timeout_ns);
        if (size <= 0)
            return fail(-ECONNRESET,
                        "perfcompd at %s hung up before it answered; see 'journalctl -u perfcompd'",
                        client->path);
        out->size += (size_t)size;
        if (out->size > REPLY_MAX)
            return fail(-EPROTO, "the reply from %s has no end; check --socket", client->path);
    }
    out->size--;
    return 0;
}

int client_call(struct client *client, const char *method, json_object *parameters,
                json_object **ret)
{
    _cleanup_json_ json_object *call = varlink_new_call(method, parameters);
    _cleanup_json_ json_object *reply = NULL;
    _cleanup_(buffer_done) struct buffer text = {0};
    int r;

    send_text(client, json_format(call));
    r = receive_text(client, &text);
    if (r < 0)
        return r;
    if (json_parse_object(buffer_text(&text), text.size, VARLINK_DEPTH_MAX, &reply) < 0)
        return fail(-EPROTO, "what listens at %s is not perfcompd; check --socket", client->path);
    r = varlink_reply_result(reply);
    if (r < 0)
        return r;
    *ret = json_object_get(json_get(reply, "parameters", json_type_object));
    return 0;
}

int client_call_once(const char *socket_path, const char *method, json_object *parameters,
                     json_object **ret)
{
    _cleanup_json_ json_object *owned = parameters;
    _cleanup_(client_freep) struct client *client = NULL;
    int r = client_connect(socket_path, &client);

    return r < 0 ? r : client_call(client, method, take_ptr(&owned), ret);
}

static bool is_same_folder(const char *a, const char *b)
{
    struct stat of_a, of_b;

    if (strcmp(a, b) == 0)
        return true;
    return stat(a, &of_a) == 0 && stat(b, &of_b) == 0 && of_a.st_dev == of_b.st_dev &&
           of_a.st_ino == of_b.st_ino;
}

int client_ask_for_store(const char *socket_path, const char *named, char **ret_path,
                         struct client **ret_owner)
{
    _cleanup_(client_freep) struct client *client = NULL;
    _cleanup_json_ json_object *status = NULL;
    const char *store;
    int r = client_connect(socket_path, &client);

    if (r < 0)
        return r;
    client_set_timeout(client, STATUS_TIMEOUT_NS);
    r = client_call(client, "Status", NULL, &status);
    if (r < 0)
        return r;

    store = json_get_text(status, "store");
    if (store && (!named || is_same_folder(named, store))) {
        *ret_path = xstrdup(named ? named : store);
        *ret_owner = take_ptr(&client);
    }
    return 0;
}

void client_warn_reading_alone(int code)
{
    log_warning("reading the store as it is, without the newest samples: %s", error_text(code));
}

int client_find_store(const char *socket_path, const char *named, char **ret_path,
                      struct client **ret_owner)
{
    char *path = NULL;
    int r = client_ask_for_store(socket_path, named, &path, ret_owner);

    if (path) {
        *ret_path = path;
        return 0;
    }
    /* Someone with a copy of a store need not be allowed near this machine's daemon. */
    if (r == -EUSAGE || (r == -EACCES && !named))
        return r;
    if (r < 0 && r != -EACCES && !daemon_is_down(r))
        client_warn_reading_alone(r);
    *ret_path = xstrdup(named ? named : DEFAULT_STORE);
    return 0;
}
