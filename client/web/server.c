#include "web/server.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "base/work_queue.h"
#include "export/gzip.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <inttypes.h>
#include <malloc.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdio_ext.h>
#include <sys/random.h>
#include <unistd.h>

#define REQUEST_MAX (32 * KiB)
#define IDLE_SECONDS 30
#define WAITING_MAX 8 /* in each lane */
/* libevent does not count connections, but each is one or two of its events. */
#define EVENTS_MAX 256
#define WARNINGS_MAX 10
#define MEMORY_MAX GiB
#define LOOK_INTERVAL_NS (20 * NS_PER_MS)
#define GZIP_FROM (16 * KiB)

#define HTTP_FORBIDDEN 403
#define HTTP_UNPROCESSABLE 422
#define TEXT_TYPE "text/plain; charset=utf-8"

struct lane {
    struct work_queue *queue;
    struct event *doorbell;
};

struct server {
    const struct route *routes;
    void *context;
    struct event_base *base;
    struct evhttp *http;
    struct evconnlistener *listener; /* owned by `http` */
    struct event *resume, *signals[2];
    struct lane lanes[SERVER_LANES];
    atomic_bool is_stopping;
    bool is_on_loopback, is_public;
    unsigned port;
    char token[33];
    char *name, *url;
};

struct job {
    struct work work;
    struct server *server;
    const struct route *route;
    struct evhttp_request *request; /* main thread only */
    struct exchange exchange;
    pthread_mutex_t lock; /* for the warnings */
    int peer_fd;          /* a duplicate */
    uint64_t next_look_ns;
    bool is_too_large, takes_gzip, is_gzipped;
    struct buffer body;
};

static void send_reply(struct evhttp_request *request, int status, const char *type)
{
    /* The page's own policy, which names its scripts, adds to this one. */
    static const char *const fixed[][2] = {
        {"Content-Security-Policy", "frame-ancestors 'none'"},
        {"Cache-Control", "no-store"},
        {"Cross-Origin-Opener-Policy", "same-origin"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Referrer-Policy", "no-referrer"},
        {"X-Content-Type-Options", "nosniff"},
    };
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

    for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
        evhttp_add_header(headers, fixed[i][0], fixed[i][1]);
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_send_reply(request, status, NULL, NULL);
}

static void refuse(struct evhttp_request *request, int status, const char *why)
{
    _cleanup_free_ char *printable = text_printable(why);

    evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", printable);
    send_reply(request, status, TEXT_TYPE);
}

/* What is not backed by files. */
static uint64_t memory_in_use(void)
{
    _cleanup_(buffer_done) struct buffer text = {0};
    const char *field = read_file_at(AT_FDCWD, "/proc/self/status", 64 * KiB, &text) < 0
                            ? NULL
                            : strstr(buffer_text(&text), "RssAnon:");

    return field ? strtoull(field + strlen("RssAnon:"), NULL, 10) * KiB : 0;
}

static bool is_abandoned(const struct job *job)
{
    return job->server->is_stopping ||
           poll(&(struct pollfd){.fd = job->peer_fd, .events = POLLRDHUP}, 1, 0) > 0;
}

static bool may_go_on(void *context, const char *stage, double done)
{
    struct job *job = context;

    (void)stage;
    (void)done;
    if (monotonic_ns() < job->next_look_ns)
        return true;
    job->is_too_large |= memory_in_use() > MEMORY_MAX;
    if (job->is_too_large || is_abandoned(job))
        return false;
    job->next_look_ns = monotonic_ns() + LOOK_INTERVAL_NS;
    return true;
}

static void take_warning(void *context, const char *line)
{
    struct job *job = context;
    struct string_list *warnings = &job->exchange.warnings;
    SCOPED_LOCK(&job->lock);

    if (warnings->count < WARNINGS_MAX && !string_list_contains(warnings, line))
        string_list_add(warnings, line);
}

static ssize_t write_body(void *context, const char *data, size_t size)
{
    struct job *job = context;

    job->is_too_large |= job->body.size + size > SERVER_REPLY_MAX;
    if (!job->is_too_large)
        buffer_append(&job->body, data, size);
    return (ssize_t)size;
}

/* A port forward may be slow. */
static int compress_body(struct job *job)
{
    _cleanup_(gzip_freep) struct gzip *gzip = gzip_new();
    _cleanup_(buffer_done) struct buffer plain = job->body;
    int r;

    job->body = (struct buffer){0};
    job->is_gzipped = true;
    r = gzip_add(gzip, plain.data, plain.size, &job->body);
    return r < 0 ? r : gzip_finish(gzip, &job->body);
}

static int run_job(struct work *work)
{
    struct job *job = (struct job *)work;
    int r;

    if (is_abandoned(job))
        return -ECANCELED;
    job->exchange.is_memory_short = memory_in_use() > MEMORY_MAX / 4;
    job->exchange.out = fopencookie(job, "w", (cookie_io_functions_t){.write = write_body});
    if (!job->exchange.out)
        return fail_errno("cannot answer");
    __fsetlocking(job->exchange.out, FSETLOCKING_BYCALLER);
    r = job->route->answer(job->server->context, &job->exchange);
    (void)fclose(job->exchange.out);
    if (job->is_too_large)
        r = fail(-EFBIG, "that takes more memory than the server allows itself; select less time, "
                         "or add a filter");
    if (r >= 0 && job->takes_gzip && job->body.size >= GZIP_FROM)
        r = compress_body(job);
    /* The server runs for hours on a host that has other work. */
    malloc_trim(0);
    return r;
}

static void job_free(struct job *job)
{
    labels_done(&job->exchange.parameters);
    string_list_done(&job->exchange.warnings);
    buffer_done(&job->body);
    close_fd(&job->peer_fd);
    free(job);
}
DEFINE_CLEANUP(struct job *, job_free)

static void finish_job(struct work *work, int result)
{
    _cleanup_(job_freep) struct job *job = (struct job *)work;

    if (result < 0) {
        refuse(job->request, result == -EUSAGE ? HTTP_BADREQUEST : HTTP_UNPROCESSABLE,
               error_text(result));
        return;
    }
    if (job->is_gzipped)
        evhttp_add_header(evhttp_request_get_output_headers(job->request), "Content-Encoding",
                          "gzip");
    if (job->body.size)
        evbuffer_add(evhttp_request_get_output_buffer(job->request), job->body.data,
                     job->body.size);
    send_reply(job->request, HTTP_OK, job->route->type);
}

static const char *header_of(struct evhttp_request *request, const char *name)
{
    return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

/* Splits "HOST:PORT", "[HOST]:PORT" or either without the port, in place. */
static char *split_port(char *text, const char **ret_port)
{
    char *colon = strrchr(text, ':'), *bracket = strrchr(text, ']');

    *ret_port = "";
    if (colon && (!bracket || colon > bracket)) {
        *colon = '\0';
        *ret_port = colon + 1;
    }
    if (text[0] != '[' || !bracket || bracket[1])
        return text;
    *bracket = '\0';
    return text + 1;
}

/* Another name may be a stranger's that now points here. A forwarded port may have any number. */
static bool is_own_host(const struct server *server, const char *header)
{
    _cleanup_free_ char *copy = xstrdup(header);
    const char *port, *name = split_port(copy, &port);
    struct in6_addr six;
    struct in_addr four;

    if (port[strspn(port, "0123456789")])
        return false;
    if (inet_pton(AF_INET, name, &four) == 1)
        return !server->is_on_loopback || ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, name, &six) == 1)
        return !server->is_on_loopback || IN6_IS_ADDR_LOOPBACK(&six);
    return strcasecmp(name, "localhost") == 0 || strcasecmp(name, server->name) == 0;
}

/* Takes the same time wherever they differ. */
static bool is_token(const struct server *server, const char *text)
{
    volatile int difference = 0;

    if (!text || strlen(text) != strlen(server->token))
        return false;
    for (size_t i = 0; text[i]; i++)
        difference |= text[i] ^ server->token[i];
    return difference == 0;
}

/* NULL if the request may be answered. */
static const char *objection_to(const struct server *server, struct evhttp_request *request,
                                const struct labels *parameters)
{
    const char *host = header_of(request, "Host"), *origin = header_of(request, "Origin");

    if (server->is_public)
        return NULL;
    if (!host || !is_own_host(server, host))
        return "this server does not go by that name; use localhost, or the URL that perfctl serve "
               "printed";
    if (origin && strcasecmp(text_after_prefix(origin, "http://") ?: "", host) != 0)
        return "requests from other sites are refused";
    if (!is_token(server, labels_get(parameters, "token")))
        return "the token is missing or out of date; open the whole URL that perfctl serve printed";
    return NULL;
}

static void read_parameters(const char *query, struct labels *parameters)
{
    struct evkeyvalq pairs;

    if (evhttp_parse_query_str(query ?: "", &pairs) < 0)
        return;
    for (const struct evkeyval *pair = pairs.tqh_first; pair; pair = pair->next.tqe_next)
        if (*pair->key && *pair->value)
            labels_set(parameters, pair->key, pair->value);
    evhttp_clear_headers(&pairs);
}

static struct job *job_new(struct server *server, struct evhttp_request *request)
{
    struct job *job = xnew(struct job);

    *job = (struct job){
        .work = {.run = run_job, .finish = finish_job},
        .server = server,
        .request = request,
        .exchange.observer = {{take_warning, job}, may_go_on, job},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .peer_fd = -1,
        .takes_gzip = strstr(header_of(request, "Accept-Encoding") ?: "", "gzip") != NULL,
    };
    return job;
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct server *server = context;
    _cleanup_(job_freep) struct job *job = job_new(server, request);
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    const struct route *route = server->routes;
    const char *objection;

    read_parameters(evhttp_uri_get_query(uri), &job->exchange.parameters);
    objection = objection_to(server, request, &job->exchange.parameters);
    while (route->path && !streq(route->path, evhttp_uri_get_path(uri) ?: ""))
        route++;
    if (objection || !route->path) {
        refuse(request, objection ? HTTP_FORBIDDEN : HTTP_NOTFOUND, objection ?: "no such page");
        return;
    }
    job->route = route;
    job->exchange.lane = route->lane;
    /* libevent does not watch a connection while its request is answered. */
    job->peer_fd =
        fcntl(bufferevent_getfd(evhttp_connection_get_bufferevent(connection)), F_DUPFD_CLOEXEC, 0);
    if (job->peer_fd >= 0 && work_queue_add(server->lanes[route->lane].queue, &job->work))
        job = NULL;
    else
        refuse(request, HTTP_SERVUNAVAIL, "the server is busy with other requests; try again");
}

static bool is_crowded(struct server *server)
{
    return event_base_get_num_events(server->base, EVENT_BASE_COUNT_ADDED) > EVENTS_MAX;
}

/* Further connections wait in the kernel's backlog. */
static void limit_connections(evutil_socket_t fd, short what, void *context)
{
    struct server *server = context;

    (void)fd;
    (void)what;
    if (is_crowded(server)) {
        evconnlistener_disable(server->listener);
        evtimer_add(server->resume, &(struct timeval){.tv_usec = 200000});
    } else {
        evconnlistener_enable(server->listener);
    }
}

static struct bufferevent *on_connection(struct event_base *base, void *context)
{
    struct bufferevent *connection = bufferevent_socket_new(base, -1, 0);

    limit_connections(-1, 0, context);
    /* Or libevent reads pipelined requests faster than it answers them, and keeps them all. */
    if (connection)
        bufferevent_setwatermark(connection, EV_READ, 0, 2 * REQUEST_MAX);
    return connection;
}

static void on_doorbell(evutil_socket_t fd, short what, void *queue)
{
    (void)fd;
    (void)what;
    work_queue_finish(queue);
}

static void on_signal(evutil_socket_t number, short what, void *base)
{
    (void)number;
    (void)what;
    event_base_loopbreak(base);
}

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

static int resolve(const char *address, char **ret_name, struct addrinfo **ret)
{
    bool is_port = !address[strspn(address, "0123456789")];
    _cleanup_free_ char *copy = xasprintf("%s%s", is_port ? ":" : "", address);
    const char *port, *name = split_port(copy, &port);
    uint64_t number;
    int r;

    if (parse_number(port, 0, UINT16_MAX, &number) < 0)
        return fail(-EUSAGE, "'%s' is not ADDRESS:PORT; write 127.0.0.1:8080 or [::1]:8080",
                    address);
    *ret_name = xstrdup(*name ? name : "127.0.0.1");
    r = getaddrinfo(*ret_name, port,
                    &(struct addrinfo){.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV},
                    ret);
    return r ? fail(-EUSAGE, "cannot listen on %s: %s", address, gai_strerror(r)) : 0;
}

/* Sets the port, the name and the URL. */
static int describe_listener(struct server *server)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof(bound);
    char host[NI_MAXHOST], port[NI_MAXSERV];
    bool is_six;

    if (getsockname(evconnlistener_get_fd(server->listener), (struct sockaddr *)&bound, &size) <
            0 ||
        getnameinfo((struct sockaddr *)&bound, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return fail_errno("cannot tell the server's address");
    server->port = (unsigned)strtoul(port, NULL, 10);
    server->is_on_loopback = text_after_prefix(host, "127.") || streq(host, "::1");
    if ((streq(host, "0.0.0.0") || streq(host, "::")) && gethostname(host, sizeof(host)) == 0) {
        free(server->name);
        server->name = xstrdup(host);
    }
    is_six = strchr(host, ':');
    server->url = xasprintf("http://%s%s%s:%s/?token=%s", is_six ? "[" : "", host,
                            is_six ? "]" : "", port, server->token);
    return 0;
}

static int listen_on(struct server *server, const char *address)
{
    _cleanup_(freeaddrinfop) struct addrinfo *found = NULL;
    int r = resolve(address, &server->name, &found);

    if (r < 0)
        return r;
    server->listener = evconnlistener_new_bind(
        server->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        -1, found->ai_addr, (int)found->ai_addrlen);
    if (!server->listener || !evhttp_bind_listener(server->http, server->listener))
        return fail(-EIO, "cannot listen on %s: %s; choose another address or port with --listen",
                    address, strerror(errno));
    return describe_listener(server);
}

static int start_lane(struct event_base *base, struct lane *lane)
{
    int r = work_queue_new(
        &(struct work_queue_options){.name = "serve", .max = WAITING_MAX, .has_doorbell = true},
        &lane->queue);

    if (r < 0)
        return r;
    lane->doorbell = event_new(base, work_queue_doorbell(lane->queue), EV_READ | EV_PERSIST,
                               on_doorbell, lane->queue);
    return event_add(lane->doorbell, NULL) < 0 ? fail_errno("cannot start the server") : 0;
}

int server_new(const char *address, const struct route *routes, void *context, struct server **ret)
{
    _cleanup_(server_freep) struct server *server = xnew(struct server);
    uint64_t secret[2];
    int r;

    server->routes = routes;
    server->context = context;
    server->base = event_base_new();
    server->http = server->base ? evhttp_new(server->base) : NULL;
    if (!server->http || getrandom(secret, sizeof(secret), 0) != sizeof(secret))
        return fail_errno("cannot start the server");
    text_format(server->token, sizeof(server->token), "%016" PRIx64 "%016" PRIx64, secret[0],
                secret[1]);
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET);
    evhttp_set_max_headers_size(server->http, REQUEST_MAX);
    evhttp_set_max_body_size(server->http, 0);
    evhttp_set_timeout(server->http, IDLE_SECONDS);
    evhttp_set_gencb(server->http, on_request, server);
    evhttp_set_bevcb(server->http, on_connection, server);
    server->resume = evtimer_new(server->base, limit_connections, server);
    (void)signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < ARRAY_SIZE(server->signals); i++) {
        server->signals[i] =
            evsignal_new(server->base, i ? SIGTERM : SIGINT, on_signal, server->base);
        evsignal_add(server->signals[i], NULL);
    }
    r = listen_on(server, address ?: "0");
    for (size_t i = 0; r >= 0 && i < SERVER_LANES; i++)
        r = start_lane(server->base, &server->lanes[i]);
    if (r >= 0)
        *ret = take_ptr(&server);
    return r;
}

DEFINE_CLEANUP(struct event *, event_free)

void server_free(struct server *server)
{
    if (!server)
        return;
    server->is_stopping = true;
    /* First, so that a second Ctrl-C ends a query that cannot be cancelled. */
    for (size_t i = 0; i < ARRAY_SIZE(server->signals); i++)
        event_freep(&server->signals[i]);
    for (size_t i = 0; i < SERVER_LANES; i++) {
        event_freep(&server->lanes[i].doorbell);
        work_queue_free(server->lanes[i].queue);
    }
    event_freep(&server->resume);
    if (server->http)
        evhttp_free(server->http);
    if (server->base)
        event_base_free(server->base);
    free(server->name);
    free(server->url);
    free(server);
}

void server_make_public(struct server *server)
{
    server->is_public = true;
}

const char *server_url(const struct server *server)
{
    return server->url;
}

unsigned server_port(const struct server *server)
{
    return server->port;
}

bool server_is_on_loopback(const struct server *server)
{
    return server->is_on_loopback;
}

int server_run(struct server *server)
{
    return event_base_dispatch(server->base) < 0 ? fail_errno("the server has failed") : 0;
}
