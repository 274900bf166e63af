/* The selection of the served page, as a file for other tools. Any thread. */
#pragma once

#include "web/site.h"

/* FORMAT is "pprof", "folded" or "perf". */
int download_write(const struct selection *selection, const char *format, FILE *out);
