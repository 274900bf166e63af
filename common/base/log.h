/*
 * Messages for people, one line each, from any thread. Control characters and invalid UTF-8 are
 * escaped here, so outside text may be passed as it is.
 */
#pragma once

#include "base/macros.h"

#include <syslog.h>

typedef void log_sink(int priority, const char *line);

/* Replaces the default, "PROGRAM: line" on standard error. Call it before starting threads. */
void log_set_sink(log_sink *sink);

/* Takes the lines of one thread in place of the sink. They are not escaped. */
struct log_redirect {
    void (*take)(void *context, const char *line); /* NULL drops them; it may log */
    void *context;
};

/* For the calling thread; NULL ends it. Returns the one before, for log_restore(). */
const struct log_redirect *log_redirect(const struct log_redirect *to);
void log_restore(const struct log_redirect *const *previous);

/* To the end of the enclosing block. */
#define SCOPED_LOG_REDIRECT(to)                                                               \
    __attribute__((unused)) _cleanup_(log_restore) const struct log_redirect *previous_log_ = \
        log_redirect(to)

void log_line(int priority, const char *format, ...) _printf_(2, 3);

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_notice(...) log_line(LOG_NOTICE, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
