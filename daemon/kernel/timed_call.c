#include "kernel/timed_call.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/map.h"
#include "base/thread.h"

struct running_call {
    struct timed_call timed_call;
    bool finished, abandoned;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t some_finished = PTHREAD_COND_INITIALIZER;
static struct map abandoned_calls; /* calls, by target */

/* Returns whether the caller has stopped waiting. */
static bool finish(struct running_call *call)
{
    SCOPED_LOCK(&lock);

    call->finished = true;
    pthread_cond_broadcast(&some_finished);
    if (call->abandoned)
        map_remove(&abandoned_calls, call->timed_call.target);
    return call->abandoned;
}

static void *run(void *argument)
{
    struct running_call *call = argument;

    call->timed_call.run(call->timed_call.data);
    if (finish(call)) {
        call->timed_call.discard(call->timed_call.data);
        free(call);
    }
    return NULL;
}

static bool would_hang(uint64_t target)
{
    SCOPED_LOCK(&lock);

    return map_get(&abandoned_calls, target) || abandoned_calls.count >= TIMED_CALLS_ABANDONED_MAX;
}

/* False if the call is now its thread's to free. */
static bool await_call(struct running_call *call)
{
    uint64_t deadline_ns = monotonic_ns() + call->timed_call.patience_ns;
    SCOPED_LOCK(&lock);

    while (!call->finished && cond_wait_until(&some_finished, &lock, deadline_ns))
        ;
    call->abandoned = !call->finished;
    if (call->abandoned)
        map_put(&abandoned_calls, call->timed_call.target, call);
    return call->finished;
}

int timed_call_run(const struct timed_call *timed_call)
{
    _cleanup_free_ struct running_call *call = xnew(struct running_call);
    pthread_t thread;
    int r;

    call->timed_call = *timed_call;
    r = would_hang(timed_call->target) ? fail(-ETIMEDOUT, "it still does not answer")
                                       : thread_start(&thread, "timed-call", run, call);
    if (r < 0) {
        timed_call->discard(timed_call->data);
        return r;
    }
    if (await_call(call)) {
        pthread_join(thread, NULL);
        return 0;
    }
    take_ptr(&call);
    pthread_detach(thread);
    return fail(-ETIMEDOUT, "it does not answer");
}
