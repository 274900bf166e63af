/* libdebuginfod is loaded on demand: linking it would load curl and TLS for every command. */
#include "symbols/debug_server.h"

#include "base/alloc.h"
#include "base/log.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>

#define LIBRARY "libdebuginfod.so.1"

struct debug_server {
    debuginfod_client *client;
    __typeof__(debuginfod_end) *end;
    __typeof__(debuginfod_find_debuginfo) *find_debug_file, *find_binary;
};

struct debug_server *debug_server_new(void)
{
    const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);
    _cleanup_free_ struct debug_server *server = xnew(struct debug_server);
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
    if (begin && server->end && server->find_debug_file && server->find_binary)
        server->client = begin();
    return server->client ? take_ptr(&server) : NULL;
}

void debug_server_free(struct debug_server *server)
{
    if (server)
        server->end(server->client);
    free(server);
}

int debug_server_fetch(struct debug_server *server, const struct build_id *id, bool binary)
{
    return (binary ? server->find_binary : server->find_debug_file)(server->client, id->bytes,
                                                                    id->size, NULL);
}
