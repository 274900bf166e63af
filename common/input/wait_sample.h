/* Waits in any recording: those of our wait stream, and of `perf record --off-cpu`. Any thread. */
#pragma once

#include "perfdata/parse.h"
#include "perfdata/wait.h"
#include "segment/window.h"

enum wait_form {
    WAIT_FORM_NONE, /* the event is not about waits */
    WAIT_FORM_STORED,
    WAIT_FORM_PERF,
};

enum wait_form event_wait_form(const struct event *event);

/*
 * SAMPLE is RECORD, parsed, and gets what perf keeps in its RAW field. perf's waits have no kind
 * and no waker. Most are sums with no time, and those are spread over SPAN. 1, or 0 for a wait of
 * no length, or -EBADMSG.
 */
int wait_sample_read(enum wait_form form, const struct raw_record *record, const struct span *span,
                     struct parsed_sample *sample, struct wait *ret);
