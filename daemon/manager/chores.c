#include "manager/chores.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/thread.h"
#include "manager/loop.h"

#include <poll.h>

struct chores {
    pthread_t thread;
    bool has_thread;
    int doorbell;
    struct event *rung;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct chore *first; /* the oldest that has not been finished */
    struct chore *due;   /* the oldest that has not run */
    bool is_closing;
};

static struct chore *wait_for_chore(struct chores *chores)
{
    SCOPED_LOCK(&chores->mutex);

    while (!chores->due && !chores->is_closing)
        pthread_cond_wait(&chores->changed, &chores->mutex);
    return chores->due;
}

static void *run_chores(void *argument)
{
    struct chores *chores = argument;

    for (struct chore *chore; (chore = wait_for_chore(chores));) {
        int result = chore->run(chore);
        SCOPED_LOCK(&chores->mutex);

        chore->result = result;
        chore->message = result < 0 ? xstrdup(error_text(result)) : NULL;
        chores->due = chore->next;
        doorbell_ring(chores->doorbell);
    }
    return NULL;
}

static struct chore *take_chore_that_ran(struct chores *chores)
{
    SCOPED_LOCK(&chores->mutex);
    struct chore *chore = chores->first;

    if (chore == chores->due)
        return NULL;
    chores->first = chore->next;
    return chore;
}

static void finish_chores(void *argument)
{
    struct chores *chores = argument;

    doorbell_clear(chores->doorbell);
    for (struct chore *chore; (chore = take_chore_that_ran(chores));) {
        if (chore->message)
            error_record(chore->result, "%s", chore->message);
        free(chore->message);
        chore->finish(chore, chore->result);
    }
}

int chores_new(struct event_base *base, struct chores **ret)
{
    _cleanup_(chores_freep) struct chores *chores = xnew(struct chores);
    int r;

    pthread_mutex_init(&chores->mutex, NULL);
    pthread_cond_init(&chores->changed, NULL);
    r = doorbell_open(&chores->doorbell);
    if (r >= 0)
        r = thread_start(&chores->thread, "chores", run_chores, chores);
    if (r < 0)
        return r;
    chores->has_thread = true;
    chores->rung = loop_on_readable(base, chores->doorbell, finish_chores, chores);
    *ret = take_ptr(&chores);
    return 0;
}

static void ask_to_close(struct chores *chores)
{
    SCOPED_LOCK(&chores->mutex);

    chores->is_closing = true;
    pthread_cond_signal(&chores->changed);
}

void chores_free(struct chores *chores)
{
    if (!chores)
        return;
    ask_to_close(chores);
    if (chores->has_thread)
        pthread_join(chores->thread, NULL);
    loop_event_free(chores->rung);
    close_fd(&chores->doorbell);
    pthread_cond_destroy(&chores->changed);
    pthread_mutex_destroy(&chores->mutex);
    free(chores);
}

void chores_add(struct chores *chores, struct chore *chore)
{
    SCOPED_LOCK(&chores->mutex);
    struct chore **end = &chores->first;

    while (*end)
        end = &(*end)->next;
    chore->next = NULL;
    *end = chore;
    if (!chores->due)
        chores->due = chore;
    pthread_cond_signal(&chores->changed);
}

void chores_drain(struct chores *chores)
{
    /* Only this thread changes `first`. */
    while (chores->first) {
        (void)poll(&(struct pollfd){.fd = chores->doorbell, .events = POLLIN}, 1, -1);
        finish_chores(chores);
    }
}
