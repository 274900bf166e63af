/* All of the shipper's waiting: for time, for bandwidth, and for the order to stop. Any thread. */
#pragma once

#include "base/clock.h"

#include <pthread.h>

#define BACKOFF_MAX_NS (5 * NS_PER_MIN)

struct pace {
    int stop_fd;
    uint64_t bytes_per_second; /* of all threads together; 0 is no limit */
    pthread_mutex_t lock;
    uint64_t paid_until_ns;
};

int pace_init(struct pace *pace, uint64_t bytes_per_second);
void pace_done(struct pace *pace);

/* Ends every wait, now and later. Safe in a signal handler. */
void pace_stop(const struct pace *pace);
bool pace_stopped(const struct pace *pace);

/* False if the wait was ended by pace_stop(). */
bool pace_sleep(const struct pace *pace, uint64_t ns);

/* Waits until some of WANTED bytes may be sent, and returns how many; 0 after pace_stop(). */
size_t pace_allow(struct pace *pace, size_t wanted);

/*
 * The delay after FAILURES (1 or more) failures in a row. Its ceiling doubles from FIRST_NS to
 * BACKOFF_MAX_NS, and it lies at random in the upper half, so that a fleet does not return at once.
 */
uint64_t backoff_ns(uint64_t first_ns, unsigned failures);
