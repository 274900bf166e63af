/* libevent's events, with callbacks that take only their argument. Control thread only. */
#pragma once

#include "base/macros.h"

#include <event2/event.h>

typedef void loop_callback(void *argument);

/* The caller frees each with loop_event_free(), which takes NULL and may be called by the event. */
struct event *loop_on_readable(struct event_base *base, int fd, loop_callback *call,
                               void *argument);
struct event *loop_on_signal(struct event_base *base, int signal, loop_callback *call,
                             void *argument);

struct event *loop_every(struct event_base *base, uint64_t period_ns, loop_callback *call,
                         void *argument);

/* It does nothing until it is set. */
struct event *loop_timer(struct event_base *base, loop_callback *call, void *argument);

/* Once, in place of any earlier setting. With 0 it fires after the loop has looked for input. */
void loop_timer_set(struct event *timer, uint64_t delay_ns);

void loop_event_free(struct event *event);
