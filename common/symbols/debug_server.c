/* libdebuginfod is loaded on demand: linking it would load curl and TLS for every command. */
#include "symbols/debug_server.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>
#include <string.h>

#define LIBRARY "libdebuginfod.so.1"

/* Distributions set the variable for everyone, also behind firewalls. The library waits minutes. */
#define ANSWER_MAX_NS (10 * NS_PER_SEC)
#define SILENT_MAX_NS NS_PER_SEC

struct debug_server {
    debuginfod_client *client;
    __typeof__(debuginfod_end) *end;
    __typeof__(debuginfod_find_debuginfo) *find_debug_file, *find_binary;
    __typeof__(debuginfod_get_url) *answering_url;
    bool is_unreachable;

    /* Of the request in progress. */
    const char *path; /* NULL once the user has been told */
    uint64_t asked_ns;
};

/* The library calls back on the asking thread. */
static _Thread_local struct debug_server *asking;

/* Not 0 ends the request. */
static int watch_request(debuginfod_client *client, long done, long total)
{
    uint64_t waited_ns = monotonic_ns() - asking->asked_ns;
    bool is_answered = asking->answering_url(client);

    (void)done;
    (void)total;
    if (is_answered && asking->path && waited_ns > SILENT_MAX_NS)
        log_info("fetching the debug file of %s", take_ptr(&asking->path));
    if (!is_answered && waited_ns > ANSWER_MAX_NS && !getenv(DEBUGINFOD_TIMEOUT_ENV_VAR))
        asking->is_unreachable = true;
    return asking->is_unreachable;
}

static bool is_network_error(int error)
{
    return error == ECONNREFUSED || error == ECONNRESET || error == EHOSTUNREACH || error == ETIME;
}

struct debug_server *debug_server_new(void)
{
    const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);
    _cleanup_free_ struct debug_server *server = xnew(struct debug_server);
    __typeof__(debuginfod_set_progressfn) *set_watcher;
    __typeof__(debuginfod_begin) *begin;
    void *library;

    if (!urls || !*urls)
        return NULL;
    library = dlopen(LIBRARY, RTLD_NOW);
    if (!library) {
        log_warning("cannot use " DEBUGINFOD_URLS_ENV_VAR ": %s; install libdebuginfod", dlerror());
        return NULL;
    }
    begin = dlsym(library, "debuginfod_begin");
    server->end = dlsym(library, "debuginfod_end");
    server->find_debug_file = dlsym(library, "debuginfod_find_debuginfo");
    server->find_binary = dlsym(library, "debuginfod_find_executable");
    server->answering_url = dlsym(library, "debuginfod_get_url");
    set_watcher = dlsym(library, "debuginfod_set_progressfn");
    if (begin && server->end && server->find_debug_file && server->find_binary &&
        server->answering_url && set_watcher) {
        server->client = begin();
        if (server->client)
            set_watcher(server->client, watch_request);
    }
    return server->client ? take_ptr(&server) : NULL;
}

void debug_server_free(struct debug_server *server)
{
    if (server)
        server->end(server->client);
    free(server);
}

int debug_server_fetch(struct debug_server *server, const struct recorded_file *file, bool binary)
{
    int fd;

    if (server->is_unreachable)
        return -EHOSTUNREACH;
    asking = server;
    server->path = file->path;
    server->asked_ns = monotonic_ns();
    fd = (binary ? server->find_binary : server->find_debug_file)(server->client, file->id.bytes,
                                                                  file->id.size, NULL);
    if (fd >= 0 || (!server->is_unreachable && !is_network_error(-fd)))
        return fd;
    log_warning("the servers in " DEBUGINFOD_URLS_ENV_VAR " are left out, so names may be "
                "missing: %s",
                server->is_unreachable ? "no answer in time; set " DEBUGINFOD_TIMEOUT_ENV_VAR
                                         " to wait longer"
                                       : strerror(-fd));
    server->is_unreachable = true;
    return fd;
}
