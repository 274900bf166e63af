/*
 * The events of a recording. An event's attr says how its records are laid out, and the id in a
 * record says which event it belongs to. All zeros is empty. Any number of threads may read while
 * none adds.
 */
#pragma once

#include "base/array.h"
#include "base/map.h"

#include <linux/perf_event.h>

#define EVENTS_MAX 16384
#define EVENT_IDS_MAX (1024 * 1024) /* of all events together */

struct event {
    struct perf_event_attr attr; /* in this machine's byte order; zero where the file's is short */
    char *name;
    ARRAY(uint64_t) ids;
    uint32_t index; /* in the list */
};

struct events {
    ARRAY(struct event *) list;
    struct map by_id;
};

void events_done(struct events *events);

/* The event gets perf's usual name for its type and config. RET is borrowed. */
int events_add(struct events *events, const struct perf_event_attr *attr, struct event **ret);
int events_add_id(struct events *events, struct event *event, uint64_t id);
void event_set_name(struct event *event, const char *name);

/* Whether every record has a time. If not, only the order in the file says what came first. */
bool events_are_timed(const struct events *events);
