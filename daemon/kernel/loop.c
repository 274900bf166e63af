#include "kernel/loop.h"

#include "base/alloc.h"
#include "base/clock.h"

struct closure {
    loop_callback *call;
    void *argument;
};

static void dispatch(evutil_socket_t fd, short what, void *argument)
{
    const struct closure *closure = argument;

    (void)fd;
    (void)what;
    closure->call(closure->argument);
}

static struct event *new_event(struct event_base *base, int fd, short what, struct closure closure)
{
    struct event *event = event_new(base, fd, what, dispatch, xmemdup(&closure, sizeof(closure)));

    if (!event || (fd >= 0 && event_add(event, NULL) < 0))
        out_of_memory();
    return event;
}

struct event *loop_on_readable(struct event_base *base, int fd, loop_callback *call, void *argument)
{
    return new_event(base, fd, EV_READ | EV_PERSIST, (struct closure){call, argument});
}

struct event *loop_on_signal(struct event_base *base, int signal, loop_callback *call,
                             void *argument)
{
    return new_event(base, signal, EV_SIGNAL | EV_PERSIST, (struct closure){call, argument});
}

struct event *loop_timer(struct event_base *base, loop_callback *call, void *argument)
{
    return new_event(base, -1, 0, (struct closure){call, argument});
}

void loop_timer_set(struct event *timer, uint64_t delay_ns)
{
    struct timeval delay = {(time_t)(delay_ns / NS_PER_SEC),
                            (suseconds_t)(delay_ns % NS_PER_SEC / NS_PER_US)};

    if (event_add(timer, &delay) < 0)
        out_of_memory();
}

struct event *loop_every(struct event_base *base, uint64_t period_ns, loop_callback *call,
                         void *argument)
{
    struct event *timer = new_event(base, -1, EV_PERSIST, (struct closure){call, argument});

    loop_timer_set(timer, period_ns);
    return timer;
}

void loop_event_free(struct event *event)
{
    if (!event)
        return;
    free(event_get_callback_arg(event));
    event_free(event);
}
