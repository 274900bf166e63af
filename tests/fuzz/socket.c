/*
 * Any bytes from a client, through a real connection and all the checks that come before a method
 * acts. The connection must end once the client has finished, and send nothing but JSON objects.
 */
#include "api/connection.h"
#include "api/daemon.h"
#include "base/file.h"
#include "config/settings.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define INPUT_MAX (96 * KiB) /* over the limit on a call, and within the socket's buffer */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static json_object *echo_settings(const json_object *parameters)
{
    json_object *given = json_get(parameters, "settings", json_type_object);
    const char *name = json_get_text(parameters, "name");
    struct settings settings;
    int r = name ? session_name_check(name) : 0;

    settings_init(&settings);
    if (r >= 0 && given)
        r = settings_from_json(given, &settings);
    return r < 0 ? varlink_new_failure(r) : varlink_new_reply(settings_to_json(&settings));
}

static void serve(void *context, struct request *request)
{
    json_object *error = daemon_check_call(&request->call);

    (void)context;
    request_answer(request, error ? error : echo_settings(request->call.parameters));
}

static void ended(void *has_ended, struct connection *connection)
{
    *(bool *)has_ended = true;
    connection_free(connection);
}

static void read_replies(int fd, struct buffer *replies)
{
    for (ssize_t size; (size = read(fd, buffer_reserve(replies, 4 * KiB), 4 * KiB)) > 0;)
        replies->size += (size_t)size;
}

static void check_replies(struct buffer *replies)
{
    const char *at = buffer_text(replies), *end = at + replies->size;

    for (; at < end; at += strlen(at) + 1) {
        _cleanup_json_ json_object *reply = NULL;

        if (json_parse_object(at, strlen(at), VARLINK_DEPTH_MAX, &reply) < 0)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(buffer_done) struct buffer replies = {0};
    bool has_ended = false;
    struct connection_host host = {event_base_new(), &has_ended, serve, ended};
    int fds[2];

    signal(SIGPIPE, SIG_IGN);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) < 0 ||
        write_all(fds[0], data, MIN(size, INPUT_MAX)) < 0 || shutdown(fds[0], SHUT_WR) < 0)
        abort();
    connection_new(&host, fds[1], &(struct peer){0});
    while (!has_ended) {
        event_base_loop(host.base, EVLOOP_ONCE);
        read_replies(fds[0], &replies);
    }
    check_replies(&replies);
    event_base_free(host.base);
    close(fds[0]);
    return 0;
}
