/* perfcomp-ship: reads its configuration, and runs an uploader for each destination. */
#include "base/file.h"
#include "base/log.h"
#include "ipc/client.h"
#include "ipc/shipping.h"
#include "otlp.h"
#include "pyroscope.h"
#include "s3.h"
#include "uploader.h"

#include <curl/curl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>

struct command_line {
    const char *config, *state, *store, *socket;
    bool once, check_config;
};

/* In the order of shipping_destinations. */
static struct destination *(*const constructors[SHIPPING_DESTINATIONS])(const struct shipper *) = {
    s3_new,
    pyroscope_new,
    otlp_new,
};

#define FIELD(name) offsetof(struct command_line, name)

static const struct flag flags[] = {
    {"config", 0, "FILE", "the configuration (" DEFAULT_SHIP_CONFIG ")", flag_text, FIELD(config)},
    {"once", 0, NULL, "catch up and exit; status 1 if anything is left", flag_switch, FIELD(once)},
    {"check-config", 0, NULL, "check the configuration and exit", flag_switch, FIELD(check_config)},
    {"state", 0, "DIR", "where to keep progress (" DEFAULT_SHIP_STATE ")", flag_text, FIELD(state)},
    {"store", 0, "DIR", "the store (the running daemon's, or " DEFAULT_STORE ")", flag_text,
     FIELD(store)},
    {"socket", 0, "PATH", "the daemon's socket (" DEFAULT_SOCKET ")", flag_text, FIELD(socket)},
    {0},
};

static const struct usage usage = {
    .program = "perfcomp-ship",
    .synopsis = "[--config FILE] [--once]",
    .summary = "send perfcomp's recordings to S3, Pyroscope and OTLP",
    .details = "Keys come from systemd credentials, or from AWS_ACCESS_KEY_ID,\n"
               "AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, PYROSCOPE_USER, PYROSCOPE_PASSWORD\n"
               "and OTEL_EXPORTER_OTLP_HEADERS.\n",
};

/* Static for the signal handler. */
static struct rate_limit rate_limit;

static void on_signal(__attribute__((unused)) int number)
{
    int saved = errno;

    rate_limit_stop(&rate_limit);
    errno = saved;
}

/* 1 if something was left behind. */
static int run_uploaders(const struct shipper *shipper)
{
    struct uploader *uploaders[SHIPPING_DESTINATIONS];
    size_t count = 0;
    int r = 0;

    for (size_t i = 0; i < SHIPPING_DESTINATIONS && r >= 0; i++) {
        struct destination *destination = constructors[i](shipper);

        if (destination)
            r = uploader_new(destination, &uploaders[count++]);
        else
            shipping_status_remove(shipper->state_fd, shipping_destinations[i]);
    }
    for (size_t i = 0; i < count && r >= 0; i++)
        r = uploader_start(uploaders[i]);
    if (r < 0)
        rate_limit_stop(&rate_limit);
    for (size_t i = 0; i < count; i++)
        if (!uploader_finish(uploaders[i]) && r == 0)
            r = 1;
    return r;
}

static int open_state(const char *path, int *ret_fd)
{
    int r = make_directories_at(AT_FDCWD, path, 0750);

    if (r < 0)
        return fail_context(r, "no place for progress (name one with --state)");
    *ret_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*ret_fd < 0)
        return fail_errno("cannot open %s", path);
    if (flock(*ret_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return fail(-EBUSY, "another perfcomp-ship is using %s; stop it, or give another --state",
                    path);
    return 0;
}

static int find_store(const struct command_line *line, char **ret)
{
    _cleanup_(client_freep) struct client *owner = NULL;

    if (!flags_store(line->store))
        return client_find_store(flags_socket(line->socket), NULL, ret, &owner);
    *ret = xstrdup(flags_store(line->store));
    return 0;
}

static int prepare_process(const struct ship_options *options)
{
    const struct sigaction stop = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    struct rlimit files;
    int r = rate_limit_init(&rate_limit, options->bytes_per_second);

    if (r < 0)
        return r;
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    /* A core file would hold the keys. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    /* The resolver holds a descriptor for each binary. */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* The threads take turns at the work that needs memory, so they can share it. */
    mallopt(M_ARENA_MAX, 1);
    return 0;
}

static int ship(const struct command_line *line, const struct ship_options *options)
{
    _cleanup_free_ char *store = NULL;
    _cleanup_(query_context_freep) struct query_context *query_context = NULL;
    const char *state = shipping_state_folder(line->state);
    _cleanup_close_ int state_fd = -1;
    int r = find_store(line, &store);

    if (r >= 0)
        r = open_state(state, &state_fd);
    if (r >= 0)
        r = prepare_process(options);
    if (r < 0)
        return r;
    query_context = query_context_new(store);
    return run_uploaders(
        &(struct shipper){options, &rate_limit, query_context, store, state, state_fd, line->once});
}

static int run(int argc, char **argv)
{
    _cleanup_(ship_options_done) struct ship_options options = {0};
    struct command_line line = {0};
    const struct flag_group groups[] = {{.flags = flags, .target = &line}, {0}};
    int r = flags_parse(&usage, groups, argc, argv, NULL);

    if (r != FLAGS_PARSED)
        return r;
    r = ship_options_read(&options, line.config);
    if (r < 0 || line.check_config)
        return r;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return fail(-EIO, "libcurl cannot start; check OpenSSL's configuration");
    r = ship(&line, &options);
    curl_global_cleanup();
    return r;
}

int main(int argc, char **argv)
{
    int r = run(argc, argv);

    if (r >= 0)
        return r;
    log_error("%s", error_text(r));
    return error_exit_status(r);
}
