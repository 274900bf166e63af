/* Takes the place of debug_server.c in a build without debuginfod. */
#include "symbols/debug_server.h"

#include "base/log.h"

#include <errno.h>
#include <stdlib.h>

struct debug_server *debug_server_new(void)
{
    const char *servers = getenv("DEBUGINFOD_URLS");

    if (servers && servers[0])
        log_warning("DEBUGINFOD_URLS is ignored; build with -Ddebuginfod=enabled to use it");
    return NULL;
}

void debug_server_free(struct debug_server *server)
{
    (void)server;
}

int debug_server_fetch(struct debug_server *server, const struct recorded_file *file, bool binary)
{
    (void)server;
    (void)file;
    (void)binary;
    return -ENOSYS;
}
