#include "runtimes/readers.h"

#include "base/alloc.h"
#include "base/thread.h"

#include <stdatomic.h>

#define IDLE_MAX_NS (30 * NS_PER_SEC)
#define STOP_WAIT_NS (500 * NS_PER_MS)

struct readers {
    pthread_mutex_t lock;
    pthread_cond_t has_work, thread_ended;
    struct reader_queue *first, *last; /* that wait for a thread */
    struct reader_queue *running[READERS_MAX];
    size_t running_count, threads, idle;
    atomic_size_t wakings_owed; /* one for each queue that has entered the line */
    uint64_t grown_ns;
    bool is_stopped, is_abandoned;
};

struct readers *readers_new(void)
{
    struct readers *readers = xnew(struct readers);

    *readers = (struct readers){.lock = PTHREAD_MUTEX_INITIALIZER,
                                .has_work = PTHREAD_COND_INITIALIZER,
                                .thread_ended = PTHREAD_COND_INITIALIZER};
    return readers;
}

static void enter_line(struct readers *readers, struct reader_queue *queue)
{
    queue->waiting_ns = monotonic_ns();
    queue->next = NULL;
    *(readers->last ? &readers->last->next : &readers->first) = queue;
    readers->last = queue;
}

static bool may_run(const struct readers *readers, const struct reader_queue *queue)
{
    size_t of_user = 0;

    for (size_t i = 0; i < readers->running_count; i++)
        of_user += readers->running[i]->user == queue->user;
    return of_user < READERS_PER_USER_MAX || readers->is_stopped;
}

/* The first queue in the line that may run, or NULL. */
static struct reader_queue *find_next(const struct readers *readers,
                                      struct reader_queue **ret_before)
{
    struct reader_queue *queue = readers->first;

    for (*ret_before = NULL; queue && !may_run(readers, queue); queue = queue->next)
        *ret_before = queue;
    return queue;
}

static struct reader_queue *take_next(struct readers *readers)
{
    struct reader_queue *before, *queue = find_next(readers, &before);

    if (!queue)
        return NULL;
    *(before ? &before->next : &readers->first) = queue->next;
    if (readers->last == queue)
        readers->last = before;
    queue->waiting_ns = 0;
    return queue;
}

/* One task only, so that the queues take turns. The lock is let go meanwhile. */
static void run_one(struct readers *readers, struct reader_queue *queue)
{
    struct reader_task *task = queue->first;
    size_t at = 0;

    queue->first = task->next;
    if (!readers->is_stopped) {
        queue->running_ns = monotonic_ns();
        readers->running[readers->running_count++] = queue;
        pthread_mutex_unlock(&readers->lock);
        task->run(task);
        pthread_mutex_lock(&readers->lock);
        while (readers->running[at] != queue)
            at++;
        readers->running[at] = readers->running[--readers->running_count];
        queue->running_ns = 0;
    }
    if (queue->first)
        enter_line(readers, queue);
    pthread_mutex_unlock(&readers->lock);
    task->finish(task);
    pthread_mutex_lock(&readers->lock);
}

static bool await_work(struct readers *readers)
{
    bool was_woken;

    if (readers->is_stopped)
        return false;
    readers->idle++;
    was_woken = cond_wait_until(&readers->has_work, &readers->lock, monotonic_ns() + IDLE_MAX_NS);
    readers->idle--;
    return was_woken || readers->first;
}

static void *run(void *argument)
{
    struct readers *readers = argument;
    struct reader_queue *queue;
    bool is_last;

    pthread_mutex_lock(&readers->lock);
    while ((queue = take_next(readers)) || await_work(readers))
        if (queue)
            run_one(readers, queue);
    is_last = !--readers->threads && readers->is_abandoned;
    pthread_cond_broadcast(&readers->thread_ended);
    pthread_mutex_unlock(&readers->lock);
    if (is_last)
        free(readers);
    return NULL;
}

/* If no thread can be started now, the next check tries again. */
static void grow_if_due(struct readers *readers)
{
    struct reader_queue *before, *queue;
    uint64_t now_ns = monotonic_ns();
    pthread_t thread;

    if (readers->idle || readers->is_stopped || readers->threads == READERS_MAX)
        return;
    queue = find_next(readers, &before);
    if (!queue || (readers->threads &&
                   now_ns < MAX(queue->waiting_ns, readers->grown_ns) + READERS_PATIENCE_NS))
        return;
    readers->grown_ns = now_ns;
    if (thread_start(&thread, "runtime-reader", run, readers) < 0)
        return;
    pthread_detach(thread);
    readers->threads++;
}

static bool add_unless_stopped(struct readers *readers, struct reader_queue *queue,
                               struct reader_task *task)
{
    SCOPED_LOCK(&readers->lock);

    if (readers->is_stopped)
        return false;
    task->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
    if (!queue->waiting_ns && !queue->running_ns) {
        enter_line(readers, queue);
        readers->wakings_owed++;
    }
    grow_if_due(readers);
    return true;
}

void readers_add_quietly(struct readers *readers, struct reader_queue *queue,
                         struct reader_task *task)
{
    if (!add_unless_stopped(readers, queue, task))
        task->finish(task);
}

/* Without the lock, which a thread that wakes on this CPU would at once have to wait for. */
void readers_wake(struct readers *readers)
{
    for (size_t owed = atomic_exchange(&readers->wakings_owed, 0); owed > 0; owed--)
        pthread_cond_signal(&readers->has_work);
}

void readers_add(struct readers *readers, struct reader_queue *queue, struct reader_task *task)
{
    readers_add_quietly(readers, queue, task);
    readers_wake(readers);
}

bool readers_check(struct readers *readers)
{
    SCOPED_LOCK(&readers->lock);
    struct reader_queue *before;

    grow_if_due(readers);
    return readers->threads < READERS_MAX && find_next(readers, &before);
}

bool reader_queue_is_stuck(const struct reader_queue *queue)
{
    uint64_t running_ns = queue->running_ns, since_ns = running_ns ? running_ns : queue->waiting_ns;

    return since_ns && monotonic_ns() > since_ns + READER_STUCK_NS;
}

void readers_stop(struct readers *readers)
{
    uint64_t deadline_ns = monotonic_ns() + STOP_WAIT_NS;
    struct reader_queue *queue;
    SCOPED_LOCK(&readers->lock);

    readers->is_stopped = true;
    pthread_cond_broadcast(&readers->has_work);
    while ((queue = take_next(readers)))
        run_one(readers, queue);
    while (readers->threads && cond_wait_until(&readers->thread_ended, &readers->lock, deadline_ns))
        ;
}

void readers_free(struct readers *readers)
{
    bool has_threads;

    pthread_mutex_lock(&readers->lock);
    readers->is_abandoned = true;
    has_threads = readers->threads;
    pthread_mutex_unlock(&readers->lock);
    if (!has_threads)
        free(readers);
}
