#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local int last_code;
static _Thread_local char last_text[ERROR_TEXT_MAX];

/* Formats through a copy, because an argument may be error_text() itself. */
_printf_(3, 0) static void record(int code, const char *cause, const char *format,
                                  va_list arguments)
{
    char text[ERROR_TEXT_MAX];
    size_t length;

    (void)vsnprintf(text, sizeof(text), format, arguments);
    length = strlen(text);
    if (cause)
        text_format(text + length, sizeof(text) - length, ": %s", cause);
    text_copy(last_text, sizeof(last_text), text);
    last_code = error_code(code);
}

void error_record(int code, const char *format, ...)
{
    int saved = errno;
    va_list arguments;

    va_start(arguments, format);
    record(code, NULL, format, arguments);
    va_end(arguments);
    errno = saved;
}

int error_record_errno(const char *format, ...)
{
    int saved = errno;
    va_list arguments;

    va_start(arguments, format);
    record(-saved, strerror(saved), format, arguments);
    va_end(arguments);
    errno = saved;
    return -saved;
}

void error_record_context(int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    record(code, error_text(code), format, arguments);
    va_end(arguments);
}

const char *error_text(int code)
{
    if (code == last_code)
        return last_text;
    return code == -EUSAGE ? "wrong usage" : strerror(-code);
}

int error_exit_status(int code)
{
    if (code >= 0)
        return 0;
    return code == -EUSAGE ? 2 : 1;
}
