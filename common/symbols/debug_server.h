/* Fetches files from the debuginfod servers that DEBUGINFOD_URLS names. One thread at a time. */
#pragma once

#include "symbols/recorded_file.h"

struct debug_server;

/* NULL if no server is named, or, with a warning, if libdebuginfod is not installed. */
struct debug_server *debug_server_new(void);
void debug_server_free(struct debug_server *server);

/*
 * The binary or else its debug file, not yet checked: a descriptor or a negative number. Servers
 * that cannot be reached are asked only once, with a warning.
 */
int debug_server_fetch(struct debug_server *server, const struct recorded_file *file, bool binary);
