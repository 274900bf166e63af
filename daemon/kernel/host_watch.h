/* Notices, at almost no cost, that CPUs or the wall clock may have changed. */
#pragma once

#include "base/clock.h"

struct host_watch {
    int devices_fd;
    char devices[64];
    int clock_fd; /* readable when the wall clock is set, or the host resumes */
    struct clock_anchor anchor;
};

int host_watch_init(struct host_watch *watch);
void host_watch_done(struct host_watch *watch);

/* Each is true once for each change, and is called by one thread at a time. */
bool host_watch_devices_changed(struct host_watch *watch);
bool host_watch_clock_changed(struct host_watch *watch);

/* Whether the clocks differ by more than the error of reading them. Any thread. */
bool clock_has_stepped(const struct clock_anchor *before, const struct clock_anchor *now);
bool clock_has_slept(const struct clock_anchor *before, const struct clock_anchor *now);
