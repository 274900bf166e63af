/*
 * The failures that the uploader tells apart. Any other code, a server's "not now" or a local
 * fault, is worth another try soon.
 */
#pragma once

#include "base/error.h"

/* Negated like errnos, but above the last one, so that no failing system call is taken for one. */
enum send_failure {
    /* This object will never be accepted as it is. Others may be. */
    EOBJECT_REFUSED = 4096,
    /* Nothing will be accepted until someone mends the keys, the address, the clock or the like. */
    ENEEDS_OPERATOR,
    /* The server says that too much is being sent. */
    ERATE_LIMITED,
};

/* When this many objects in a row are refused, the fault is not theirs. */
#define REFUSALS_IN_A_ROW_MAX 5

static inline int fail_all_refused(void)
{
    return fail(-ENEEDS_OPERATOR, "one object after another is refused: %s",
                error_text(-EOBJECT_REFUSED));
}
