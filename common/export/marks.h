/* What every output calls the things that are not functions. */
#pragma once

#include "query/profile.h"

#define MARK_NONE "[none]"
#define MARK_TRUNCATED "[truncated]"
#define MARK_UNKNOWN "[unknown]"
#define MARK_KERNEL_SUFFIX "_[k]"

/* MARK_NONE is a timer or an interrupt, or a wait that has not ended. */
static inline const char *mark_waker(const struct profile_context *context)
{
    if (!context->is_wait)
        return "[" PROFILE_RUNNING "]";
    return *context->waker ? context->waker : MARK_NONE;
}
