/* All of the shipper's waiting: for time, for bandwidth, and for the order to stop. Any thread. */
#pragma once

#include "base/clock.h"

#include <pthread.h>

#define BACKOFF_MAX_NS (5 * NS_PER_MIN)

struct rate_limit {
    int stop_fd;
    uint64_t bytes_per_second; /* of all threads together; 0 is no limit */
    pthread_mutex_t lock;
    uint64_t paid_until_ns;
};

int rate_limit_init(struct rate_limit *rate_limit, uint64_t bytes_per_second);

/* Ends every wait, now and later. Safe in a signal handler. */
void rate_limit_stop(const struct rate_limit *rate_limit);
bool rate_limit_stopped(const struct rate_limit *rate_limit);

/* False if the wait was ended by rate_limit_stop(). */
bool rate_limit_sleep(const struct rate_limit *rate_limit, uint64_t ns);

/* Waits until some of WANTED bytes may be sent, and returns how many; 0 after rate_limit_stop(). */
size_t rate_limit_allow(struct rate_limit *rate_limit, size_t wanted);

/*
 * The delay after FAILURES (1 or more) failures in a row. Its ceiling doubles from FIRST_NS to
 * BACKOFF_MAX_NS, and it lies at random in the upper half, so that a fleet does not return at once.
 */
uint64_t backoff_ns(uint64_t first_ns, unsigned failures);
