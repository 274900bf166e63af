#include "kernel/timed_call.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/map.h"
#include "base/thread.h"

struct trip {
    struct timed_call timed_call;
    bool finished, abandoned;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t some_finished = PTHREAD_COND_INITIALIZER;
static struct map stranded; /* trips, by target */

/* Returns whether the caller has stopped waiting. */
static bool finish(struct trip *trip)
{
    SCOPED_LOCK(&lock);

    trip->finished = true;
    pthread_cond_broadcast(&some_finished);
    if (trip->abandoned)
        map_remove(&stranded, trip->timed_call.target);
    return trip->abandoned;
}

static void *run(void *argument)
{
    struct trip *trip = argument;

    trip->timed_call.run(trip->timed_call.data);
    if (finish(trip)) {
        trip->timed_call.discard(trip->timed_call.data);
        free(trip);
    }
    return NULL;
}

static bool is_hopeless(uint64_t target)
{
    SCOPED_LOCK(&lock);

    return map_get(&stranded, target) || stranded.count >= TIMED_CALLS_STRANDED_MAX;
}

/* False if the trip is now its thread's to free. */
static bool await_trip(struct trip *trip)
{
    uint64_t deadline_ns = monotonic_ns() + trip->timed_call.patience_ns;
    SCOPED_LOCK(&lock);

    while (!trip->finished && cond_wait_until(&some_finished, &lock, deadline_ns))
        ;
    trip->abandoned = !trip->finished;
    if (trip->abandoned)
        map_put(&stranded, trip->timed_call.target, trip);
    return trip->finished;
}

int timed_call_run(const struct timed_call *timed_call)
{
    _cleanup_free_ struct trip *trip = xnew(struct trip);
    pthread_t thread;
    int r;

    trip->timed_call = *timed_call;
    r = is_hopeless(timed_call->target) ? fail(-ETIMEDOUT, "it still does not answer")
                                        : thread_start(&thread, "errand", run, trip);
    if (r < 0) {
        timed_call->discard(timed_call->data);
        return r;
    }
    if (await_trip(trip)) {
        pthread_join(thread, NULL);
        return 0;
    }
    take_ptr(&trip);
    pthread_detach(thread);
    return fail(-ETIMEDOUT, "it does not answer");
}
