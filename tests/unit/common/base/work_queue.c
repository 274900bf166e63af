#include "base/work_queue.h"

#include "base/clock.h"

#include <poll.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

struct step {
    struct work work;
    sem_t *gate; /* run() waits for it */
    int code;    /* run() fails with it */
    unsigned rank;
    pid_t ran_on, finished_on;
    int result;
    bool has_message;
    struct work_queue *queue;
    struct step *then; /* finish() adds it to the queue */
};

static int run_step(struct work *work)
{
    static unsigned ranks;
    struct step *step = (struct step *)work;

    if (step->gate)
        sem_wait(step->gate);
    step->rank = ++ranks;
    step->ran_on = gettid();
    if (step->code)
        error_record(step->code, "the disk is on fire");
    return step->code;
}

static void finish_step(struct work *work, int result)
{
    struct step *step = (struct step *)work;

    step->finished_on = gettid();
    step->result = result;
    step->has_message = result < 0 && strstr(error_text(result), "on fire");
    if (step->then)
        work_queue_add(step->queue, &step->then->work);
}

#define STEP(...) ((struct step){.work = {.run = run_step, .finish = finish_step}, __VA_ARGS__})

static struct work_queue *start(struct work_queue_options options)
{
    struct work_queue *queue = NULL;

    options.name = "test";
    assert_int_equal(work_queue_new(&options, &queue), 0);
    return queue;
}

static void work_runs_in_order_and_the_queue_is_bounded(void **state)
{
    sem_t gate;
    struct step a = STEP(.gate = &gate), b = STEP(), c = STEP();
    _cleanup_(work_queue_freep) struct work_queue *queue =
        start((struct work_queue_options){.max = 2});

    (void)state;
    sem_init(&gate, 0, 0);
    assert_true(work_queue_add(queue, &a.work) && work_queue_add(queue, &b.work));
    assert_false(work_queue_add(queue, &c.work));
    assert_false(work_queue_wait(queue, NS_PER_MS, UINT64_MAX));
    assert_false(work_queue_wait(queue, UINT64_MAX, monotonic_ns() + NS_PER_MS));
    sem_post(&gate);
    assert_true(work_queue_wait(queue, UINT64_MAX, UINT64_MAX));
    assert_int_equal(b.rank, a.rank + 1);
    assert_true(b.finished_on == b.ran_on && b.ran_on != gettid());
    assert_true(work_queue_add(queue, &c.work));
}

static void a_doorbell_brings_the_result_and_its_message_back(void **state)
{
    _cleanup_(work_queue_freep) struct work_queue *queue =
        start((struct work_queue_options){.max = 1, .has_doorbell = true});
    struct step b = STEP(), a = STEP(.code = -EIO, .queue = queue, .then = &b);
    struct pollfd doorbell = {.fd = work_queue_doorbell(queue), .events = POLLIN};

    (void)state;
    assert_true(work_queue_add(queue, &a.work));
    assert_int_equal(poll(&doorbell, 1, -1), 1);
    assert_int_equal(a.finished_on, 0);
    work_queue_drain(queue);
    assert_true(a.result == -EIO && a.has_message);
    assert_true(a.finished_on == gettid() && b.finished_on == gettid());
}

static uint64_t tick_twice(void *ticked)
{
    static unsigned ticks;

    sem_post(ticked);
    return ++ticks == 1 ? monotonic_ns() + NS_PER_MS : UINT64_MAX;
}

static void ticks_come_on_time_and_on_request(void **state)
{
    struct work_queue *queue;
    sem_t ticked;

    (void)state;
    sem_init(&ticked, 0, 0);
    queue = start((struct work_queue_options){.tick = tick_twice, .context = &ticked});
    sem_wait(&ticked);
    sem_wait(&ticked);
    work_queue_wake(queue);
    sem_wait(&ticked);
    work_queue_free(queue);
    assert_int_equal(sem_trywait(&ticked), -1);
}

/* Keeps the thread busy until the queue refuses work, as it does once it is being freed. */
static uint64_t tick_until_freed(void *queue)
{
    static struct step steps[10000];

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        steps[i] = STEP();
        if (!work_queue_add(*(struct work_queue **)queue, &steps[i].work))
            break;
        usleep(10000);
    }
    return UINT64_MAX;
}

static void freeing_cancels_what_has_not_begun(void **state)
{
    struct work_queue *queue = NULL;
    struct work_queue_options options = {"test", SIZE_MAX, false, tick_until_freed, &queue};
    struct step a = STEP();

    (void)state;
    assert_int_equal(work_queue_new(&options, &queue), 0);
    assert_true(work_queue_add(queue, &a.work));
    work_queue_free(queue);
    assert_true(a.result == -ECANCELED && !a.ran_on);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_runs_in_order_and_the_queue_is_bounded),
        cmocka_unit_test(a_doorbell_brings_the_result_and_its_message_back),
        cmocka_unit_test(ticks_come_on_time_and_on_request),
        cmocka_unit_test(freeing_cancels_what_has_not_begun),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
