#include "binaries/job_thread.h"

#include "base/file.h"
#include "base/thread.h"

struct job_thread {
    struct job_handler handler;
    struct loader *loader;
    pthread_t thread;
    bool started;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job jobs[JOBS_MAX];
    uint64_t added, finished;
    bool stopping;
};
DEFINE_CLEANUP(struct job_thread *, job_thread_free)

static void job_done(struct job *job)
{
    mapped_file_unref(job->file);
    close_fd(&job->fd);
}

enum wait_result {
    WAIT_JOB,
    WAIT_IDLE,
    WAIT_STOP
};

static enum wait_result await_job(struct job_thread *thread, uint64_t patience_ns)
{
    uint64_t deadline_ns = monotonic_ns() + patience_ns;
    SCOPED_LOCK(&thread->lock);

    while (!thread->stopping && thread->finished == thread->added)
        if (!cond_wait_until(&thread->changed, &thread->lock, deadline_ns))
            return WAIT_IDLE;
    return thread->stopping ? WAIT_STOP : WAIT_JOB;
}

static void run_next_job(struct job_thread *thread)
{
    struct job *job = &thread->jobs[thread->finished % JOBS_MAX];

    thread->handler.run(thread->handler.context, thread->loader, job);
    job_done(job);

    SCOPED_LOCK(&thread->lock);
    thread->finished++;
    pthread_cond_broadcast(&thread->changed);
}

static void *run(void *argument)
{
    struct job_thread *thread = argument;
    enum wait_result last = WAIT_IDLE;

    for (;;) {
        last = await_job(thread, last == WAIT_JOB ? LOADER_IDLE_NS : NS_PER_MIN);
        if (last == WAIT_STOP)
            return NULL;
        if (last == WAIT_JOB) {
            run_next_job(thread);
            continue;
        }
        loader_rest(thread->loader);
        if (thread->handler.rest)
            thread->handler.rest(thread->handler.context);
    }
}

int job_thread_start(const struct job_handler *handler, const char *store, struct job_thread **ret)
{
    _cleanup_(job_thread_freep) struct job_thread *thread = xnew(struct job_thread);
    int r;

    thread->handler = *handler;
    thread->loader = loader_new(&(struct loader_options){.store = store});
    pthread_mutex_init(&thread->lock, NULL);
    pthread_cond_init(&thread->changed, NULL);
    r = thread_start(&thread->thread, handler->name, run, thread);
    if (r < 0)
        return r;
    thread->started = true;
    *ret = take_ptr(&thread);
    return 0;
}

static void ask_to_stop(struct job_thread *thread)
{
    SCOPED_LOCK(&thread->lock);

    thread->stopping = true;
    pthread_cond_broadcast(&thread->changed);
}

void job_thread_free(struct job_thread *thread)
{
    if (!thread)
        return;
    ask_to_stop(thread);
    loader_cancel(thread->loader);
    if (thread->started)
        pthread_join(thread->thread, NULL);
    for (; thread->finished < thread->added; thread->finished++)
        job_done(&thread->jobs[thread->finished % JOBS_MAX]);
    loader_free(thread->loader);
    free(thread);
}

bool job_thread_add(struct job_thread *thread, struct job job)
{
    SCOPED_LOCK(&thread->lock);

    if (thread->added - thread->finished == JOBS_MAX) {
        job_done(&job);
        return false;
    }
    thread->jobs[thread->added++ % JOBS_MAX] = job;
    pthread_cond_broadcast(&thread->changed);
    return true;
}

bool job_thread_wait(struct job_thread *thread, uint64_t deadline_ns)
{
    SCOPED_LOCK(&thread->lock);
    uint64_t wanted = thread->added;

    while (thread->finished < wanted &&
           cond_wait_until(&thread->changed, &thread->lock, deadline_ns))
        ;
    return thread->finished >= wanted;
}

void job_thread_drain(struct job_thread *thread, uint64_t step_ns, uint64_t deadline_ns)
{
    SCOPED_LOCK(&thread->lock);
    uint64_t wanted = thread->added, seen = UINT64_MAX, until_ns = 0;

    loader_lift_budget(thread->loader, true);
    while (thread->finished < wanted) {
        if (thread->finished != seen)
            until_ns = MIN(monotonic_ns() + step_ns, deadline_ns);
        seen = thread->finished;
        if (!cond_wait_until(&thread->changed, &thread->lock, until_ns))
            break;
    }
    loader_lift_budget(thread->loader, false);
}
