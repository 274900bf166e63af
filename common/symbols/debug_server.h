/* Fetches files from the debuginfod servers that DEBUGINFOD_URLS names. One thread at a time. */
#pragma once

#include "base/build_id.h"

struct debug_server;

/* NULL if no server is named, or, with a warning, if libdebuginfod is not installed. */
struct debug_server *debug_server_new(void);
void debug_server_free(struct debug_server *server);

/* These give a descriptor or a negative number. What comes back is not yet checked. */
int debug_server_debug_file(struct debug_server *server, const struct build_id *id);
int debug_server_binary(struct debug_server *server, const struct build_id *id);
