/*
 * What a size limit has deleted before its time: saved in the store for `perfctl list`, and summed
 * up in the log. It has its own lock, which is never held over I/O. Any thread.
 */
#pragma once

#include "store/trims.h"

struct trim_log;

/* Blocks. STORE is borrowed. A file that cannot be read is logged. */
struct trim_log *trim_log_load(const char *store);
void trim_log_free(struct trim_log *log);

void trim_log_add(struct trim_log *log, const struct trim *trim);
void trim_log_forget(struct trim_log *log, const char *session, bool of_incidents);

/* Blocks; one thread at a time. Saves any change, and logs the sums if they are due or IS_LAST. */
void trim_log_flush(struct trim_log *log, bool is_last);

/* Logs the result R if it is a failure other than *LAST, so that one that recurs is told once. */
void log_new_failure(int *last, int r);
