#include "kernel/timed_call.h"

#include "base/clock.h"

#include <errno.h>
#include <semaphore.h>

#include "check.h"

static sem_t may_return, discarded;

static void hang(void *data)
{
    (void)data;
    sem_wait(&may_return);
}

static void count(void *data)
{
    ++*(int *)data;
}

static void discard(void *data)
{
    (void)data;
    sem_post(&discarded);
}

static void a_hung_target_strands_one_thread_and_holds_up_no_other(void **state)
{
    int runs = 0;
    struct timed_call same = {1, NS_PER_MIN, count, discard, &runs}, other = same;

    (void)state;
    other.target = 2;
    sem_init(&may_return, 0, 0);
    sem_init(&discarded, 0, 0);
    assert_int_equal(timed_call_run(&(struct timed_call){1, NS_PER_MS, hang, discard, NULL}),
                     -ETIMEDOUT);
    assert_int_equal(timed_call_run(&same), -ETIMEDOUT);
    assert_int_equal(sem_trywait(&discarded), 0);
    assert_int_equal(timed_call_run(&other), 0);
    assert_int_equal(runs, 1);

    sem_post(&may_return);
    sem_wait(&discarded);
    assert_int_equal(timed_call_run(&same), 0);
    assert_int_equal(runs, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hung_target_strands_one_thread_and_holds_up_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
