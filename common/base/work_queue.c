#include "base/work_queue.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"

struct work_list {
    struct work *first, *last;
};

struct work_queue {
    struct work_queue_options options;
    pthread_t thread;
    int doorbell;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    struct work_list to_run, to_finish;
    uint64_t added, ran, finished;
    bool is_woken, is_stopping;
};

static void list_push(struct work_list *list, struct work *work)
{
    work->next = NULL;
    *(list->first ? &list->last->next : &list->first) = work;
    list->last = work;
}

static struct work *list_pop(struct work_list *list)
{
    struct work *work = list->first;

    if (work)
        list->first = work->next;
    return work;
}

/* False when the thread is to end. *RET is NULL when only a tick is due. */
static bool wait_for_work(struct work_queue *queue, uint64_t tick_ns, struct work **ret)
{
    SCOPED_LOCK(&queue->lock);

    while (!queue->is_stopping && !queue->is_woken && !queue->to_run.first &&
           cond_wait_until(&queue->changed, &queue->lock, tick_ns))
        ;
    if (queue->is_stopping)
        return false;
    queue->is_woken = false;
    *ret = list_pop(&queue->to_run);
    return true;
}

static void run_work(struct work_queue *queue, struct work *work)
{
    int result = work->run(work);

    if (!queue->options.has_doorbell)
        work->finish(work, result);

    SCOPED_LOCK(&queue->lock);
    if (queue->options.has_doorbell) {
        work->result = result;
        work->message = result < 0 ? xstrdup(error_text(result)) : NULL;
        list_push(&queue->to_finish, work);
        doorbell_ring(queue->doorbell);
    } else {
        queue->finished++;
    }
    queue->ran++;
    pthread_cond_broadcast(&queue->changed);
}

static void *run_queue(void *argument)
{
    struct work_queue *queue = argument;
    const struct work_queue_options *options = &queue->options;

    for (;;) {
        uint64_t tick_ns = options->tick ? options->tick(options->context) : UINT64_MAX;
        struct work *work;

        if (!wait_for_work(queue, tick_ns, &work))
            return NULL;
        if (work)
            run_work(queue, work);
    }
}

int work_queue_new(const struct work_queue_options *options, struct work_queue **ret)
{
    struct work_queue *queue = xnew(struct work_queue);
    int r;

    *queue = (struct work_queue){
        .options = *options,
        .doorbell = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    *ret = queue;
    r = options->has_doorbell ? doorbell_open(&queue->doorbell) : 0;
    if (r >= 0)
        r = thread_start(&queue->thread, options->name, run_queue, queue);
    if (r < 0) {
        close_fd(&queue->doorbell);
        free(take_ptr(ret));
    }
    return r;
}

static void ask_to_stop(struct work_queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    queue->is_stopping = true;
    pthread_cond_broadcast(&queue->changed);
}

void work_queue_free(struct work_queue *queue)
{
    if (!queue)
        return;
    ask_to_stop(queue);
    pthread_join(queue->thread, NULL);
    work_queue_finish(queue);
    for (struct work *work; (work = list_pop(&queue->to_run));)
        work->finish(work, -ECANCELED);
    close_fd(&queue->doorbell);
    free(queue);
}

bool work_queue_add(struct work_queue *queue, struct work *work)
{
    SCOPED_LOCK(&queue->lock);

    if (queue->is_stopping || queue->added - queue->finished >= queue->options.max)
        return false;
    list_push(&queue->to_run, work);
    queue->added++;
    pthread_cond_broadcast(&queue->changed);
    return true;
}

void work_queue_wake(struct work_queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    queue->is_woken = true;
    pthread_cond_broadcast(&queue->changed);
}

bool work_queue_wait(struct work_queue *queue, uint64_t step_ns, uint64_t deadline_ns)
{
    SCOPED_LOCK(&queue->lock);
    uint64_t wanted = queue->added, seen = UINT64_MAX, until_ns = deadline_ns;

    while (queue->ran < wanted) {
        if (queue->ran != seen && step_ns != UINT64_MAX)
            until_ns = MIN(monotonic_ns() + step_ns, deadline_ns);
        seen = queue->ran;
        if (!cond_wait_until(&queue->changed, &queue->lock, until_ns))
            break;
    }
    return queue->ran >= wanted;
}

int work_queue_doorbell(const struct work_queue *queue)
{
    return queue->doorbell;
}

static struct work *take_work_to_finish(struct work_queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    queue->finished += queue->to_finish.first != NULL;
    return list_pop(&queue->to_finish);
}

void work_queue_finish(struct work_queue *queue)
{
    if (queue->options.has_doorbell)
        doorbell_clear(queue->doorbell);
    for (struct work *work; (work = take_work_to_finish(queue));) {
        if (work->message)
            error_record(work->result, "%s", work->message);
        free(work->message);
        work->finish(work, work->result);
    }
}

static bool is_empty(struct work_queue *queue)
{
    SCOPED_LOCK(&queue->lock);

    return queue->finished == queue->added;
}

void work_queue_drain(struct work_queue *queue)
{
    while (!is_empty(queue)) {
        work_queue_wait(queue, UINT64_MAX, UINT64_MAX);
        work_queue_finish(queue);
    }
}
