/*
 * Any bytes as a server's answer, over loopback and through libcurl. No message may hold a key, and
 * no server may bring about a longer delay than the longest.
 */
#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "otlp.h"
#include "pyroscope.h"
#include "s3.h"

#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#define SECRET "made-up-secret"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct {
    int listener;
    pthread_mutex_t lock; /* guards the answer */
    struct buffer answer;
} server = {.listener = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

static struct ship_options options;
static struct rate_limit rate_limit;

static bool is_whole(struct buffer *request)
{
    const char *text = buffer_text(request), *end = strstr(text, "\r\n\r\n");
    const char *length = strstr(text, "Content-Length:");

    return end && request->size - (size_t)(end + 4 - text) >=
                      (length ? strtoul(strchr(length, ':') + 1, NULL, 10) : 0);
}

static void answer(int fd)
{
    _cleanup_(buffer_done) struct buffer request = {0};
    SCOPED_LOCK(&server.lock);

    while (!is_whole(&request)) {
        ssize_t size = read(fd, buffer_reserve(&request, 4 * KiB), 4 * KiB);

        if (size <= 0)
            return;
        request.size += (size_t)size;
    }
    (void)send(fd, server.answer.data, server.answer.size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void *serve(void *argument)
{
    for (int fd; (fd = accept4(server.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd))
        answer(fd);
    return argument;
}

static void start_server(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    static char url[32];
    pthread_t thread;

    server.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(server.listener, (struct sockaddr *)&address, size) < 0 ||
        listen(server.listener, SOMAXCONN) < 0 ||
        getsockname(server.listener, (struct sockaddr *)&address, &size) < 0 ||
        thread_start(&thread, "server", serve, NULL) < 0 || rate_limit_init(&rate_limit, 0) < 0)
        abort();
    text_format(url, sizeof(url), "http://127.0.0.1:%u", ntohs(address.sin_port));
    options = (struct ship_options){
        .timeout_ns = 10 * NS_PER_SEC,
        .s3 = {.endpoint = url, .bucket = "profiles", .region = "here", .prefix = ""},
        .pyroscope = {.url = url},
        .otlp = {.url = url},
    };
}

/* Nothing of the caller's may be used: no proxy, and no real key. */
static void set_environment(void)
{
    static const char *const variables[][2] = {
        {"AWS_ACCESS_KEY_ID", "MADEUP"},
        {"AWS_SECRET_ACCESS_KEY", SECRET},
        {"PYROSCOPE_USER", "MADEUP"},
        {"PYROSCOPE_PASSWORD", SECRET},
        {"OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer " SECRET},
    };

    clearenv();
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        setenv(variables[i][0], variables[i][1], 1);
    (void)signal(SIGPIPE, SIG_IGN);
}

static void set_answer(const uint8_t *data, size_t size)
{
    SCOPED_LOCK(&server.lock);

    server.answer.size = 0;
    buffer_append(&server.answer, data, size);
}

static void check(int result, uint64_t retry_after_ns)
{
    if (retry_after_ns > BACKOFF_MAX_NS || (result < 0 && strstr(error_text(result), SECRET)))
        abort();
}

static void push(struct destination *destination)
{
    const struct part part = {.body = {(uint8_t[]){1}, 1, 1}};
    struct pusher *pusher = (struct pusher *)destination;
    struct batch batch = {.parts = {&part, &part}, .count = MIN(2, pusher->protocol->parts_max)};
    int r = pusher->protocol->push(pusher, &batch);

    check(r, http_take_retry_after(destination->http));
    destination_free(destination);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct s3_object object = {
        "key", "text/plain", -1, {.sha256_hex = "0"}, .keep_existing = size % 2};
    const struct shipper shipper = {.options = &options, .rate_limit = &rate_limit};
    _cleanup_(destination_freep) struct destination *s3 = NULL;
    int r;

    if (server.listener < 0) {
        set_environment();
        start_server();
    }
    set_answer(data, size);
    s3 = s3_new(&shipper);
    if (http_load_credentials(s3->http) < 0)
        abort();
    r = s3_put(s3, &object);
    check(r, http_take_retry_after(s3->http));
    r = s3_exists(s3, object.key, object.content_type);
    check(r, http_take_retry_after(s3->http));
    push(pyroscope_new(&shipper));
    push(otlp_new(&shipper));
    return 0;
}
