#include "rate_limit.h"

#include "base/file.h"
#include "base/map.h"
#include "base/thread.h"

#include <poll.h>
#include <sys/random.h>

/* Bytes leave in pieces of this much time, which is the longest burst. */
#define PIECES_PER_SECOND 10

int rate_limit_init(struct rate_limit *rate_limit, uint64_t bytes_per_second)
{
    *rate_limit = (struct rate_limit){.bytes_per_second = bytes_per_second,
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
    return doorbell_open(&rate_limit->stop_fd);
}

void rate_limit_stop(const struct rate_limit *rate_limit)
{
    doorbell_ring(rate_limit->stop_fd);
}

bool rate_limit_stopped(const struct rate_limit *rate_limit)
{
    return !rate_limit_sleep(rate_limit, 0);
}

bool rate_limit_sleep(const struct rate_limit *rate_limit, uint64_t ns)
{
    struct pollfd stop = {.fd = rate_limit->stop_fd, .events = POLLIN};
    struct timespec timeout = timespec_from_ns(ns);

    return ppoll(&stop, 1, &timeout, NULL) <= 0;
}

/* Reserves the time that BYTES take at the limit, and returns how long until that has passed. */
static uint64_t reserve(struct rate_limit *rate_limit, size_t bytes)
{
    SCOPED_LOCK(&rate_limit->lock);
    uint64_t now = monotonic_ns();

    rate_limit->paid_until_ns =
        MAX(rate_limit->paid_until_ns, now) + bytes * NS_PER_SEC / rate_limit->bytes_per_second;
    return rate_limit->paid_until_ns - now;
}

size_t rate_limit_allow(struct rate_limit *rate_limit, size_t wanted)
{
    uint64_t piece = CLAMP(rate_limit->bytes_per_second / PIECES_PER_SECOND, 1, MiB);
    size_t allowed = rate_limit->bytes_per_second ? MIN(wanted, (size_t)piece) : wanted;

    return rate_limit_sleep(rate_limit,
                            rate_limit->bytes_per_second ? reserve(rate_limit, allowed) : 0)
               ? allowed
               : 0;
}

uint64_t backoff_ns(uint64_t first_ns, unsigned failures)
{
    uint64_t ceiling = first_ns, random;

    for (unsigned i = 1; i < failures && ceiling < BACKOFF_MAX_NS; i++)
        ceiling *= 2;
    ceiling = MIN(ceiling, BACKOFF_MAX_NS);
    if (getrandom(&random, sizeof(random), GRND_NONBLOCK) != sizeof(random))
        random = hash_u64(monotonic_ns());
    return ceiling - random % (ceiling / 2 + 1);
}
