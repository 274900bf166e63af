/*
 * The one way to report errors: return a negative errno, and leave a sentence for the user in a
 * slot that belongs to the calling thread. The layer that knows what the user was doing prints it,
 * once. Expected outcomes ("not found", "end of file") are results of 0 or more, not errors.
 */
#pragma once

#include "base/macros.h"

#include <errno.h>

#define ERROR_TEXT_MAX 1024

/* Wrong usage or configuration, for which programs exit with status 2. It is above every errno. */
#define EUSAGE 4096

void error_record(int code, const char *format, ...) _printf_(2, 3);
int error_record_errno(const char *format, ...) _printf_(1, 2);
void error_record_context(int code, const char *format, ...) _printf_(2, 3);

/* Spelled out here so that compilers and analysers see that a failure is never 0 or more. */
static inline int error_code(int code)
{
    return code < 0 ? code : -EIO;
}

/* return fail(-EINVAL, "what failed: why; what to do"); CODE is evaluated twice. */
#define fail(code, ...) (error_record(code, __VA_ARGS__), error_code(code))

/* return fail_errno("cannot open %s", path); appends ": " and the text of errno. */
#define fail_errno(...) error_code(error_record_errno(__VA_ARGS__))

/* return fail_context(r, "cannot start %s", name); puts that and ": " before the message. */
#define fail_context(code, ...) (error_record_context(code, __VA_ARGS__), error_code(code))

/*
 * The message that this thread last recorded if it was for CODE, or else the text of the errno.
 * Valid until the thread's next failure.
 */
const char *error_text(int code);

/* 0 for success, 2 for -EUSAGE, otherwise 1. */
int error_exit_status(int code);
