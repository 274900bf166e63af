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

void log_line(int priority, const char *format, ...) _printf_(2, 3);

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_notice(...) log_line(LOG_NOTICE, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
