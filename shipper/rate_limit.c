#include "rate_limit.h"

#include "base/file.h"
#include "base/map.h"
#include "base/thread.h"

#include <poll.h>
#include <sys/random.h>

/* Bytes leave in pieces of this much time, which is the longest burst. */
#define PIECES_PER_SECOND 10

int pace_init(struct pace *pace, uint64_t bytes_per_second)
{
    *pace = (struct pace){.bytes_per_second = bytes_per_second, .lock = PTHREAD_MUTEX_INITIALIZER};
    return doorbell_open(&pace->stop_fd);
}

void pace_done(struct pace *pace)
{
    close_fd(&pace->stop_fd);
}

void pace_stop(const struct pace *pace)
{
    doorbell_ring(pace->stop_fd);
}

bool pace_stopped(const struct pace *pace)
{
    return !pace_sleep(pace, 0);
}

bool pace_sleep(const struct pace *pace, uint64_t ns)
{
    struct pollfd stop = {.fd = pace->stop_fd, .events = POLLIN};
    struct timespec timeout = timespec_from_ns(ns);

    return ppoll(&stop, 1, &timeout, NULL) <= 0;
}

/* Books the next free stretch of the line, and returns how far away its end is. */
static uint64_t book(struct pace *pace, size_t bytes)
{
    SCOPED_LOCK(&pace->lock);
    uint64_t now = monotonic_ns();

    pace->paid_until_ns =
        MAX(pace->paid_until_ns, now) + bytes * NS_PER_SEC / pace->bytes_per_second;
    return pace->paid_until_ns - now;
}

size_t pace_allow(struct pace *pace, size_t wanted)
{
    uint64_t piece = CLAMP(pace->bytes_per_second / PIECES_PER_SECOND, 1, MiB);
    size_t allowed = pace->bytes_per_second ? MIN(wanted, (size_t)piece) : wanted;

    return pace_sleep(pace, pace->bytes_per_second ? book(pace, allowed) : 0) ? allowed : 0;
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
