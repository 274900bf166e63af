/* The software and hardware events, by perf's names. Any thread. */
#pragma once

#include "base/macros.h"

struct event_kind {
    const char *name;
    const char *alias; /* or NULL */
    uint32_t type;     /* for perf_event_attr */
    uint64_t config;
};

/* An unknown name is -EUSAGE. */
int event_kind_find(const char *name, const struct event_kind **ret);

const struct event_kind *event_kind_default(void);

/* The name of a generic software or hardware event, or NULL. */
const char *event_generic_name(uint32_t type, uint64_t config);

/* cpu-clock and task-clock, whose period is in nanoseconds. */
bool event_kind_is_clock(const struct event_kind *event);

/* Whether this thread may sample the event on a whole CPU: 0, or the negative errno of a trial. */
int event_kind_probe(const struct event_kind *event);
