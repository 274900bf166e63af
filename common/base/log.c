#include "base/log.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#define LINE_MAX_BYTES (2 * ERROR_TEXT_MAX)

static void to_standard_error(int priority, const char *line)
{
    (void)fprintf(stderr, "%s: %s%s\n", program_invocation_short_name,
                  priority == LOG_WARNING ? "warning: " : "", line);
}

static log_sink *current_sink = to_standard_error;
static _Thread_local const struct log_redirect *current_redirect;

void log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

const struct log_redirect *log_redirect(const struct log_redirect *to)
{
    const struct log_redirect *previous = current_redirect;

    current_redirect = to;
    return previous;
}

void log_restore(const struct log_redirect *const *previous)
{
    current_redirect = *previous;
}

void log_line(int priority, const char *format, ...)
{
    _cleanup_free_ char *printable = NULL;
    char line[LINE_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    if (current_redirect) {
        SCOPED_LOG_REDIRECT(NULL);

        if (previous_log_->take)
            previous_log_->take(previous_log_->context, line);
        return;
    }
    printable = text_printable(line);
    current_sink(priority, printable);
}
